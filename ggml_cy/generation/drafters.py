"""Guessing a request's next tokens, and how likely the guesses are."""

import array
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ggml_cy._base.errors import Error
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import Request

SHORTEST_MATCH, LONGEST_MATCH = 2, 16
LEARNING_RATE = 0.1


class Drafter(Protocol):
    """One request's source of guesses. A wrong one costs only time, so Ctrl-C may cut in anywhere."""

    cost: float  # of guessing a token, in steps of the model that checks it

    def chances(self, most: int) -> list[float]:
        """For each of up to `most` guesses, the chance that it and all before it are right."""

    def draft(self, count: int) -> list[int]:
        """The first of those guesses."""


class Guess(NamedTuple):
    position: int
    tokens: Sequence[int]

    def outcomes(self, actual: Sequence[int]) -> list[bool]:
        """Whether each token was right, up to the first that was not."""
        hits = list(map(operator.eq, self.tokens, actual[self.position :]))
        return hits if all(hits) else hits[: hits.index(False) + 1]


def longest_repeat(tokens: "array.array[int]") -> tuple[int, int]:
    """The length of the longest ending that has come before, and where its latest occurrence ends."""
    text, size = tokens.tobytes(), tokens.itemsize
    length, end = 0, len(tokens) - 1
    for tried in range(SHORTEST_MATCH, min(LONGEST_MATCH, len(tokens) - 1) + 1):
        found = text.rfind(text[-tried * size :], 0, end * size)
        if found < 0 or found % size:
            break
        length, end = tried, found // size + tried
    return length, end


class Lookup:
    """Guesses that the text goes on as it did the last time that it ended like this.

    Guessing is free, so it learns from the guesses that were not checked, too.
    """

    cost = 0.0

    def __init__(self, request: Continuation) -> None:
        self.tokens = request.tokens
        self.hit_rates = [length**2 / (length**2 + 14) for length in range(LONGEST_MATCH + 1)]  # by the match's length
        self.guess, self.lengths = Guess(0, ()), [0]

    def chances(self, most: int) -> list[float]:
        for length, is_hit in zip(self.lengths, self.guess.outcomes(self.tokens), strict=False):
            self.hit_rates[length] += LEARNING_RATE * (is_hit - self.hit_rates[length])
        length, end = longest_repeat(self.tokens)
        following = itertools.cycle(self.tokens[end : end + most] if length else ())
        self.guess = Guess(len(self.tokens), list(itertools.islice(following, most)))
        self.lengths = [min(length + i, LONGEST_MATCH) for i in range(len(self.guess.tokens))]
        return list(itertools.accumulate((self.hit_rates[length] for length in self.lengths), operator.mul))

    def draft(self, count: int) -> list[int]:
        return list(self.guess.tokens[:count])


class DraftModel(NamedTuple):
    complete: Callable[[Sequence[Request]], None]  # of its scheduler
    context_length: int
    n_shared_tokens: int  # vocabularies may differ in their padding
    cost: float


class DraftRequest(Request):
    """Samples with the random numbers of the request that it drafts for, so the two models tend to agree."""

    def __init__(self, request: Continuation, count: int, n_shared_tokens: int) -> None:
        super().__init__(request.tokens[:])
        self.request, self.end, self.n_shared_tokens = request, self.n_prompt + count, n_shared_tokens

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        if end < self.end:
            draw = self.request.draw(end - self.request.n_prompt)
            shared = logits[0, : self.n_shared_tokens]
            self.tokens.append(self.request.sampling.choose(shared, self.tokens, draw))
        self.is_over = len(self.tokens) == self.end


class ModelDrafter:
    """Asks a smaller model, whose own cache keeps the text so far."""

    HOPE = 0.75  # the hit rate that it starts with, and drifts back to while it is not asked

    def __init__(self, request: Continuation, model: DraftModel) -> None:
        self.request, self.model, self.cost = request, model, model.cost
        self.hit_rate, self.guess = self.HOPE, Guess(0, ())
        self.n_seen = 0  # tokens that the smaller model is known to have in its vocabulary

    def chances(self, most: int) -> list[float]:
        tokens = self.request.tokens
        for is_hit in self.guess.outcomes(tokens):
            self.hit_rate += LEARNING_RATE * (is_hit - self.hit_rate)
        if not self.guess.tokens:
            self.hit_rate += LEARNING_RATE / 8 * (self.HOPE - self.hit_rate)
        self.guess = Guess(0, ())
        if max(tokens[self.n_seen :], default=0) >= self.model.n_shared_tokens:
            return []
        self.n_seen = len(tokens)
        return [self.hit_rate ** (i + 1) for i in range(min(most, self.model.context_length - len(tokens)))]

    def draft(self, count: int) -> list[int]:
        drafting = DraftRequest(self.request, count, self.model.n_shared_tokens)
        try:
            self.model.complete([drafting])
        except (Error, MemoryError) as error:  # this thread may be running the step for another's request
            self.request.fail(error)
        self.guess = Guess(drafting.n_prompt, drafting.tokens[drafting.n_prompt :])
        return list(self.guess.tokens)
