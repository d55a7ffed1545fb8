"""Choosing the next token."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count, checked_fraction, checked_non_negative
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Context, Graph, Plan, top_k


@functools.lru_cache(maxsize=8)
def _top_k_plan(size: int, k: int) -> Plan:
    return Graph(top_k(Context().input(size, name="logits"), k)).plan(1, "cpu")


def largest_first(logits: NDArray[np.float32], k: int) -> NDArray[np.integer[Any]]:
    """The indices of the k largest. NaN counts as larger than any number."""
    if k > logits.size // 32:  # then NumPy's sort beats our heap
        return logits.argsort()[::-1][:k]
    return _top_k_plan(logits.size, k).compute({"logits": logits})[0]


@dataclass(frozen=True)
class Sampling:
    """The filters run in the order of transformers: penalty, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0
    penalty_window: int | None = None  # how many of the last tokens are penalised; None is all

    def __post_init__(self) -> None:
        vars(self).update(  # as Python's numbers, because NumPy's small ones overflow
            top_k=checked_count(self.top_k, "top_k", 0),
            temperature=checked_non_negative(self.temperature, "temperature"),
            repetition_penalty=checked_non_negative(self.repetition_penalty, "repetition_penalty"),
            top_p=checked_fraction(self.top_p, "top_p"),
            min_p=checked_fraction(self.min_p, "min_p"),
        )
        if not 1e-9 <= self.repetition_penalty <= 1e9:  # so that the logits stay finite
            raise ArgumentError("repetition_penalty must be from 1e-9 to 1e9; 1 turns it off")

    def penalised(self, logits: NDArray[np.float32], history: Sequence[int]) -> NDArray[np.float32]:
        if self.repetition_penalty == 1 or self.penalty_window == 0:
            return logits
        if self.penalty_window:
            history = history[-self.penalty_window :]
        logits, seen = logits.copy(), np.array(history)
        logits[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        return logits

    def running_weights(self, scores: NDArray[np.float32]) -> NDArray[np.float64]:
        """Of the scores, which come the largest first, that pass top-p and min-p."""
        weights = np.exp((scores.astype(np.float64) - scores[0]) / max(self.temperature, 1e-100))
        sums = weights.cumsum()
        n_within_top_p = sums.searchsorted(self.top_p * sums[-1]) + 1
        n_above_min_p = np.count_nonzero(weights >= self.min_p)
        return sums[: min(n_within_top_p, n_above_min_p)]

    def choose(self, logits: NDArray[np.float32], history: Sequence[int], draw: float) -> int:
        """`draw` is uniform in [0, 1). If a logit is NaN or infinite, that token is returned for the caller to see."""
        logits = self.penalised(logits, history)
        if not self.temperature:
            return int(logits.argmax())
        tokens = largest_first(logits, self.top_k or logits.size)
        scores = logits.take(tokens)
        if not math.isfinite(scores[0]):
            return int(tokens[0])
        sums = self.running_weights(scores)
        return int(tokens[sums.searchsorted(draw * sums[-1])])
