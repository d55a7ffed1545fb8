"""Guessing a request's next tokens, and how likely the guesses are."""

import abc
import array
import contextlib
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from ggml_cy._base.errors import Error
from ggml_cy.generation.batch import Chunk
from ggml_cy.generation.cache import SequenceCache
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import Request
from ggml_cy.generation.sampling import largest_first

SHORTEST_MATCH, LONGEST_MATCH = 2, 16
LEARNING_RATE = 0.1
N_LEVELS = 8  # of a network's confidence

# After each guess, it gets the chance that this and all before it are right, and the hit rate of those to come.
WantsMore = Callable[[float, float], bool]


class Drafter(Protocol):
    """One request's source of guesses. A wrong one costs only time, so Ctrl-C may cut in anywhere."""

    source: ClassVar[str]

    def chances(self, most: int) -> list[float]:
        """For each of up to `most` guesses, the chance that it and all before it are right."""

    def draft(self, wants_more: WantsMore) -> list[int]:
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

    source: ClassVar[str] = "lookup"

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
        return self._chances()

    def _chances(self) -> list[float]:
        return list(itertools.accumulate((self.hit_rates[length] for length in self.lengths), operator.mul))

    def draft(self, wants_more: WantsMore) -> list[int]:
        tokens = []
        for token, chance in zip(self.guess.tokens, self._chances(), strict=True):
            tokens.append(token)
            if not wants_more(chance, self.hit_rates[self.lengths[-1]]):
                break
        return tokens


def confidence_level(logits: Logits) -> int:
    """From the probability of the likeliest token, among the first few."""
    scores = logits.take(largest_first(logits, 16))
    if not np.isfinite(scores[0]):
        return 0
    return min(int(N_LEVELS / np.exp(scores - scores[0]).sum()), N_LEVELS - 1)


class HitRates:
    """How often a network's guesses are right, at each level of its confidence. All requests add to them."""

    def __init__(self) -> None:
        self.rates = [(level + 1) / (N_LEVELS + 0.5) for level in range(N_LEVELS)]
        self.n_outcomes = [2] * N_LEVELS  # those rates count as that many

    def record(self, level: int, is_hit: bool) -> None:
        self.n_outcomes[level] += 1
        pace = max(1 / self.n_outcomes[level], LEARNING_RATE / 4)
        self.rates[level] += pace * (is_hit - self.rates[level])


class NetworkDrafter(abc.ABC):
    """Samples with the random numbers of the request that it drafts for, so the two tend to agree."""

    HOPE = 0.75  # the hit rate that it starts with, and drifts back to while it is not asked

    def __init__(self, request: Continuation, by_level: HitRates) -> None:
        self.request, self.by_level = request, by_level
        self.hit_rate = self.HOPE
        self.guess, self.levels = Guess(0, ()), list[int]()
        self.chance = 1.0  # that all the guesses so far are right

    def chances(self, most: int) -> list[float]:
        for level, is_hit in zip(self.levels, self.guess.outcomes(self.request.tokens), strict=False):
            self.by_level.record(level, is_hit)
            self.hit_rate += LEARNING_RATE / 2 * (is_hit - self.hit_rate)
        if not self.guess.tokens:
            self.hit_rate += LEARNING_RATE / 16 * (self.HOPE - self.hit_rate)
        self.guess, self.levels, self.chance = Guess(0, ()), [], 1.0
        return [self.hit_rate ** (i + 1) for i in range(min(most, self.room()))]

    @abc.abstractmethod
    def room(self) -> int:
        """The most guesses that it can make now."""

    def extend(self, tokens: "array.array[int]", logits: Logits, wants_more: WantsMore) -> bool:
        """Append a guess, and say whether another is wanted."""
        draw = self.request.draw(len(tokens) - self.request.n_prompt)
        token = self.request.sampling.choose(logits, tokens, draw)
        self.levels.append(confidence_level(logits))
        self.chance *= self.by_level.rates[self.levels[-1]]
        goes_on = wants_more(self.chance, self.hit_rate)
        tokens.append(token)
        return goes_on

    def guesses_in(self, tokens: Sequence[int]) -> list[int]:
        position = len(self.request.tokens)
        self.guess = Guess(position, tokens[position:])
        return list(self.guess.tokens)


class LayerDrafter(NetworkDrafter):
    """Asks the model's own draft layers."""

    source: ClassVar[str] = "layers"

    def __init__(self, request: Continuation, by_level: HitRates, cache: SequenceCache) -> None:
        super().__init__(request, by_level)
        self.cache = cache

    def room(self) -> int:
        has_state = len(self.request.tokens) - 1 in self.request.hidden.after
        return self.request.n_left() if has_state else 0

    def draft(self, wants_more: WantsMore) -> list[int]:
        request, engine = self.request, self.cache.engine
        tokens, pages = request.tokens[:], self.cache.live[request].pages
        index = len(tokens) - 1
        lag = request.prompt.lag(index) if request.prompt.spans else 0
        hidden, goes_on = request.hidden.after[index], True
        with contextlib.suppress(MemoryError):  # the step may still fit
            while goes_on:
                chunk = Chunk(tokens[-1:], index, pages=pages, adapter=request.adapter, lag=lag)
                logits, hidden = engine.guess(chunk, hidden)
                goes_on = self.extend(tokens, logits, wants_more)
                index += engine.keeps_draft_keys
        return self.guesses_in(tokens)


class DraftModel(NamedTuple):
    complete: Callable[[Sequence[Request]], None]  # of its scheduler
    context_length: int
    n_shared_tokens: int  # vocabularies may differ in their padding
    cost: float  # of a step, in those of the model that it drafts for, until that is measured


class DraftRequest(Request):
    def __init__(self, drafter: "ModelDrafter", wants_more: WantsMore) -> None:
        super().__init__(drafter.request.tokens[:])
        self.drafter, self.wants_more = drafter, wants_more

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        if end < self.n_prompt + len(self.drafter.levels):  # this was cut short, and the guesses so far will do
            self.is_over = True
        else:
            shared = logits[0, : self.drafter.model.n_shared_tokens]
            self.is_over = not self.drafter.extend(self.tokens, shared, self.wants_more)


class ModelDrafter(NetworkDrafter):
    """Asks a smaller model, whose own cache keeps the text so far."""

    source: ClassVar[str] = "model"

    def __init__(self, request: Continuation, by_level: HitRates, model: DraftModel) -> None:
        super().__init__(request, by_level)
        self.model = model
        self.n_seen = 0  # tokens that the smaller model is known to have in its vocabulary

    def room(self) -> int:
        tokens = self.request.tokens
        if max(tokens[self.n_seen :], default=0) >= self.model.n_shared_tokens:
            return 0
        self.n_seen = len(tokens)
        return self.model.context_length - len(tokens)

    def draft(self, wants_more: WantsMore) -> list[int]:
        drafting = DraftRequest(self, wants_more)
        try:
            self.model.complete([drafting])
        except (Error, MemoryError) as error:  # this thread may be running the step for another's request
            self.request.fail(error)
        return self.guesses_in(drafting.tokens)
