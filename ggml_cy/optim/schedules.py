"""Learning rates that change. A schedule is any function from the number of steps taken to the next step's rate."""

import math
from collections.abc import Callable

from ggml_cy._base.checks import checked_count, checked_non_negative

Schedule = Callable[[int], float]


def _schedule(peak: float, n_steps: int, warmup: int, final: float, share_left: Callable[[float], float]) -> Schedule:
    peak, final = checked_non_negative(peak, "peak"), checked_non_negative(final, "final")
    warmup = checked_count(warmup, "warmup", 0, checked_count(n_steps, "n_steps", 1))

    def rate(step: int) -> float:
        if step < warmup:
            return peak * (step + 1) / warmup
        progress = 1.0 if step >= n_steps else (step - warmup) / (n_steps - warmup)
        return final + (peak - final) * share_left(progress)

    return rate


def cosine(peak: float, n_steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """For `lr`: it rises to `peak` over `warmup` steps, then falls as a cosine, and is `final` after `n_steps`."""
    return _schedule(peak, n_steps, warmup, final, lambda progress: (1 + math.cos(math.pi * progress)) / 2)


def linear(peak: float, n_steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """As `cosine`, but it falls in a straight line."""
    return _schedule(peak, n_steps, warmup, final, lambda progress: 1 - progress)
