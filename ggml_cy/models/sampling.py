"""Choosing the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._errors import ArgumentError, DTypeError, StateError
from ggml_cy.models.settings import checked_count


@dataclass(frozen=True)
class Sampling:
    """The filters run in the order of transformers: penalty, temperature, top-k, top-p, min-p."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        checked_count(self.top_k, "top_k", 0)
        for name, most in {"temperature": math.inf, "top_p": 1, "min_p": 1, "repetition_penalty": math.inf}.items():
            value = getattr(self, name)
            if not isinstance(value, int | float | np.number):
                raise DTypeError(f"{name} must be a number, got {type(value).__name__}")
            if not (0 <= value <= most and math.isfinite(value)):
                raise ArgumentError(f"{name} must be {'from 0 to 1' if most == 1 else 'finite and 0 or more'}, got {value}")
        if not self.repetition_penalty:
            raise ArgumentError("repetition_penalty must be above 0; 1 turns it off")

    def penalised(self, logits: NDArray[np.float32], history: Sequence[int]) -> NDArray[np.float32]:
        if self.repetition_penalty == 1:
            return logits
        logits, seen = logits.copy(), np.asarray(history)
        logits[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        return logits

    def candidates(self, logits: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The tokens that pass the filters, the likeliest first, and their probabilities."""
        floor = np.partition(logits, -self.top_k)[-self.top_k] if 0 < self.top_k < logits.size else -np.inf
        tokens = np.flatnonzero(logits >= floor)
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[tokens].max()) / self.temperature)
        total, likely = weights.sum(), np.flatnonzero(weights >= self.min_p)  # both filters keep a leading run
        order = likely[np.argsort(-weights[likely], kind="stable")]
        order = order[: np.searchsorted(weights[order].cumsum(), self.top_p * total) + 1]
        return tokens[order], weights[order] / weights[order].sum()

    def choose(self, logits: NDArray[np.float32], history: Sequence[int], random: "np.random.Generator") -> int:
        logits = self.penalised(logits, history)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise StateError("the model gave logits that are not finite; its weights may be damaged")
        if not self.temperature:
            return best
        tokens, probabilities = self.candidates(logits)
        return int(tokens[np.searchsorted(probabilities.cumsum()[:-1], random.random(), side="right")])
