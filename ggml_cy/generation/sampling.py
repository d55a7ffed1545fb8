"""Choosing the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_count, checked_fraction, checked_non_negative
from ggml_cy._errors import ArgumentError


def largest_first(logits: NDArray[np.float32], k: int) -> NDArray[np.intp]:
    """The indices of the k largest. The maxima of k or more groups bound them from below, so few are left to sort."""
    n_groups = max(512, 2 * k)
    if logits.size < 2 * n_groups:
        return (-logits).argsort()[:k]
    maxima = logits[: logits.size // n_groups * n_groups].reshape(-1, n_groups).max(0)
    maxima.partition(-k)
    tokens = (logits >= maxima[-k]).nonzero()[0]
    return tokens[(-logits[tokens]).argsort()[:k]]


@dataclass(frozen=True)
class Sampling:
    """The filters run in the order of transformers: penalty, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0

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
        if self.repetition_penalty == 1:
            return logits
        logits, seen = logits.copy(), np.array(history)
        logits[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        return logits

    def candidates(self, logits: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The tokens that pass the filters, the likeliest first, and the running sums of their weights."""
        tokens = largest_first(logits, self.top_k or logits.size)
        scores = logits[tokens].astype(np.float64)
        weights = np.exp((scores - scores[0]) / max(self.temperature, 1e-100))
        sums = weights.cumsum()
        n_kept = min(sums.searchsorted(self.top_p * sums[-1]) + 1, np.count_nonzero(weights >= self.min_p))
        return tokens[:n_kept], sums[:n_kept]

    def choose(self, logits: NDArray[np.float32], history: Sequence[int], draw: float) -> int:
        """`draw` is uniform in [0, 1). If a logit is NaN or infinite, that token is returned for the caller to see."""
        logits = self.penalised(logits, history)
        best = int(logits.argmax())
        if not self.temperature or not math.isfinite(logits[best]):
            return best
        tokens, sums = self.candidates(logits)
        return int(tokens[sums.searchsorted(draw * sums[-1])])
