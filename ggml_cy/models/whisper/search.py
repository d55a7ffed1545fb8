"""Finding the tokens of one window: greedily, by sampling, or with beams."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ggml_cy.generation.engine import Logits
from ggml_cy.generation.sampling import Sampling, largest_first
from ggml_cy.models.whisper.decoding import TextDecoder

SAMPLED_TOKENS = 100
NEGLIGIBLE = 30  # a logit this far below the largest adds nothing to the total, and a lower one is slow

Restrict = Callable[[Logits, Sequence[int]], None]


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...] = ()
    log_probabilities: tuple[float, ...] = ()  # of each token
    total: float = 0.0  # with that of the end
    has_ended: bool = False

    @property
    def mean(self) -> float:
        return self.total / (len(self.tokens) + 1)

    def then(self, token: int, log_probability: float, end: int) -> "Hypothesis":
        if token == end:
            return self._replace(total=self.total + log_probability, has_ended=True)
        return Hypothesis(
            (*self.tokens, token), (*self.log_probabilities, log_probability), self.total + log_probability
        )


def _log_total(logits: Logits, largest: float) -> float:
    return largest + float(np.log(np.exp(np.maximum(logits - largest, -NEGLIGIBLE)).sum()))


def _most_tokens(decoder: TextDecoder, prompt: Sequence[int]) -> int:
    """Room is left for aligning them, which adds a few."""
    length = decoder.network.text_length
    return max(min(length // 2, length - len(prompt) - 2), 1)


def sample(decoder: TextDecoder, prompt: Sequence[int], restrict: Restrict, end: int, temperature: float) -> Hypothesis:
    sampling, random = Sampling(temperature, SAMPLED_TOKENS, top_p=1, min_p=0), np.random.default_rng(0)
    result, (logits,) = Hypothesis(), decoder.start(prompt)
    while True:
        restrict(logits, result.tokens)
        if (largest := float(logits.max())) == -np.inf:
            return result
        token = sampling.choose(logits, (), random.random())
        result = result.then(token, float(logits[token]) - _log_total(logits, largest), end)
        if result.has_ended or len(result.tokens) == _most_tokens(decoder, prompt):
            return result
        (logits,) = decoder.step([token], [0])


def beam_search(decoder: TextDecoder, prompt: Sequence[int], restrict: Restrict, end: int) -> Hypothesis:
    """It goes on until as many hypotheses have ended as there are beams. The best mean log-probability wins."""
    n_beams, beams, ended = decoder.n_beams, [Hypothesis()], list[Hypothesis]()
    all_logits = decoder.start(prompt)
    while True:
        candidates = []  # (total, the beam, the token, its log-probability)
        for parent, (beam, logits) in enumerate(zip(beams, all_logits, strict=True)):
            restrict(logits, beam.tokens)
            tokens = largest_first(logits, n_beams + 1)  # one of them may be the end
            if (largest := float(logits[tokens[0]])) == -np.inf:
                continue
            scores = (logits[tokens] - _log_total(logits, largest)).tolist()
            for token, score in zip(tokens.tolist(), scores, strict=True):
                if score > -np.inf:
                    candidates.append((beam.total + score, parent, token, score))

        following, parents = list[Hypothesis](), list[int]()
        for _, parent, token, score in sorted(candidates, reverse=True):
            if token == end:
                ended.append(beams[parent].then(token, score, end))
                continue
            following.append(beams[parent].then(token, score, end))
            parents.append(parent)
            if len(following) == n_beams:
                break
        if len(ended) >= n_beams or not following or len(following[0].tokens) == _most_tokens(decoder, prompt):
            return max(ended or following or beams, key=lambda one: one.mean)
        beams, all_logits = following, decoder.step([one.tokens[-1] for one in following], parents)
