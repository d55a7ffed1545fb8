"""Finding the tokens of one window: greedily, by sampling, or with beams. Each way is made of the scheduler's requests.

Whichever thread runs a step calls `accept`. Ctrl-C may cut that short anywhere, and the step is then run again.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import Request, check_finite
from ggml_cy.generation.sampling import Sampling, largest_first
from ggml_cy.models.whisper.sharing import Turn

SAMPLED_TOKENS = 100
NEGLIGIBLE = 30  # a logit this far below the largest adds nothing to the total, and a lower one is slow


class Goal(NamedTuple):
    """What a search continues, and within which limits."""

    prompt: Sequence[int]
    restrict: Callable[[Logits, Sequence[int]], None]  # bans what cannot follow some tokens, in place
    end: int  # the token
    most_tokens: int


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...] = ()
    log_probabilities: tuple[float, ...] = ()  # of each token
    total: float = 0.0  # with that of the end
    has_ended: bool = False
    temperature: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / (len(self.tokens) + 1)

    def then(self, token: int, log_probability: float, end: int) -> "Hypothesis":
        total = self.total + log_probability
        if token == end:
            return self._replace(total=total, has_ended=True)
        return Hypothesis((*self.tokens, token), (*self.log_probabilities, log_probability), total)


def _log_total(logits: Logits, largest: float) -> float:
    weights = logits - largest
    np.maximum(weights, -NEGLIGIBLE, out=weights)
    np.exp(weights, out=weights)
    return largest + float(np.log(weights.sum()))


class WindowRequest(Request):
    """Tokens that attend to the window of a turn. Their keys depend on its sound, so no other window may use them."""

    is_kept = False

    def __init__(self, turn: Turn, tokens: Sequence[int]) -> None:
        super().__init__(tokens, scope=turn)
        self.cross_page = turn.page

    def requests(self) -> Sequence[Request]:
        return [self]


class Probe(WindowRequest):
    """The logits after some tokens."""

    result: Logits

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        check_finite(logits, kv_type)
        self.result = logits[0].copy()  # so as not to hold the rows of others
        self.is_over = True


class Sample(WindowRequest):
    """One token after another. At a temperature of 0, each is the likeliest."""

    result: Hypothesis

    def __init__(self, turn: Turn, goal: Goal, temperature: float) -> None:
        super().__init__(turn, goal.prompt)
        self.goal = goal
        self.sampling = Sampling(temperature, SAMPLED_TOKENS, top_p=1, min_p=0)
        self.draws = np.random.default_rng(0).random(goal.most_tokens)
        self.history = [Hypothesis()]  # by length

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        check_finite(logits, kv_type)
        length = end - self.n_prompt
        found, row = self.history[length], logits[0]
        self.goal.restrict(row, found.tokens)
        largest = float(row.max())
        if largest > -np.inf:
            token = self.sampling.choose(row, (), self.draws[length])
            found = found.then(token, float(row[token]) - _log_total(row, largest), self.goal.end)
            if not found.has_ended and len(found.tokens) < self.goal.most_tokens:
                self.history[length + 1 :] = [found]
                self.tokens.append(token)
                return
        self.result = found
        self.is_over = True


class Beam(WindowRequest):
    """When a beam branches, one child goes on as the same request. The others are new, and borrow its pages."""

    def __init__(self, search: "BeamSearch", tokens: Sequence[int]) -> None:
        self.search = search
        super().__init__(search.turn, [*search.goal.prompt, *tokens])
        self.n_prompt = len(search.goal.prompt)
        self.n_answered = 0  # it waits for the other beams while it has this many tokens

    @property
    def is_over(self) -> bool:
        return self.is_dropped or self.search.is_over

    @is_over.setter
    def is_over(self, value: bool) -> None:
        self.is_dropped = value

    def wants_step(self) -> bool:
        return self.n_answered < len(self.tokens) and not self.is_over

    def fail(self, error: BaseException) -> None:
        self.search.error = error
        self.search.is_over = True

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        check_finite(logits, kv_type)
        self.search.accept(self, logits[0])


class Round(NamedTuple):
    """The beams at one length."""

    length: int
    beams: dict[Beam, Hypothesis]
    dropped: list[Beam]  # those of the round before that have no child
    ended: list[Hypothesis]
    choices: dict[Beam, list[tuple[int, float]]]  # next tokens and their log-probabilities, as the logits come


class BeamSearch:
    """It goes on until as many hypotheses have ended as there are beams. The best mean log-probability wins."""

    result: Hypothesis

    def __init__(self, turn: Turn, goal: Goal, n_beams: int, submit: Callable[[Sequence[Request]], None]) -> None:
        self.turn, self.goal, self.n_beams, self.submit = turn, goal, n_beams, submit
        self.is_over = False
        self.error: BaseException | None = None
        self.round = Round(0, {Beam(self, ()): Hypothesis()}, [], [], {})

    def requests(self) -> Sequence[Request]:
        now = self.round
        return [*now.dropped, *now.beams]

    def accept(self, beam: Beam, logits: Logits) -> None:
        """The last beam of a round to get its logits starts the next round."""
        now = self.round
        # Otherwise this is that last beam once more, because it was cut short as it started this round.
        if beam in now.beams and len(beam.tokens) == beam.n_prompt + now.length:
            now.choices[beam] = self._choices(now.beams[beam], logits)
            if len(now.choices) < len(now.beams):
                beam.n_answered = len(beam.tokens)
                return
            self._advance()
        if not self.is_over:
            self._start_round(beam)

    def _choices(self, found: Hypothesis, logits: Logits) -> list[tuple[int, float]]:
        self.goal.restrict(logits, found.tokens)
        tokens = largest_first(logits, self.n_beams + 1)  # one of them may be the end
        largest = float(logits[tokens[0]])
        if largest == -np.inf:
            return []
        scores = logits[tokens] - _log_total(logits, largest)
        pairs = zip(tokens.tolist(), scores.tolist(), strict=True)
        return [(token, score) for token, score in pairs if score > -np.inf]

    def _advance(self) -> None:
        """Replaces the round in one assignment, or ends the search."""
        now, goal = self.round, self.goal
        parents = list(now.beams)
        candidates = [
            (now.beams[parent].total + score, index, token, score)
            for index, parent in enumerate(parents)
            for token, score in now.choices[parent]
        ]

        following: dict[Beam, Hypothesis] = {}
        ended = list(now.ended)
        for _, index, token, score in sorted(candidates, reverse=True):
            parent = parents[index]
            child = now.beams[parent].then(token, score, goal.end)
            if child.has_ended:
                ended.append(child)
                continue
            following[Beam(self, child.tokens) if parent in following else parent] = child
            if len(following) == self.n_beams:
                break

        if following and len(ended) < self.n_beams and now.length + 1 < goal.most_tokens:
            dropped = [parent for parent in parents if parent not in following]
            self.round = Round(now.length + 1, following, dropped, ended, {})
        else:
            finalists = ended or following.values() or now.beams.values()
            self.result = max(finalists, key=lambda one: one.mean)
            self.is_over = True

    def _start_round(self, last: Beam) -> None:
        """Safe to repeat. `last` is changed last, so until all is done it wants the step that brings us here again."""
        now = self.round
        for beam in (*now.dropped, *now.beams):
            if beam is not last:
                self._bring_into(now, beam)
        self.submit(self.requests())
        self._bring_into(now, last)

    @staticmethod
    def _bring_into(now: Round, beam: Beam) -> None:
        if beam not in now.beams:
            beam.is_over = True
        elif len(beam.tokens) < beam.n_prompt + now.length:
            beam.tokens.append(now.beams[beam].tokens[-1])
