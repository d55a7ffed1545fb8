"""Random numbers in graphs, and the seed that everything without one of its own starts from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.checks import as_float, checked_count, checked_fraction
from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor, _random_uniform

Shape = int | Sequence[int]

_shared: list[Any] = []  # a NumPy generator, made on first use as importing those takes time


def manual_seed(seed: int) -> None:
    """Make what follows repeatable: the weights of new layers, and each `Random` or optimizer that is given no seed."""
    _shared[:] = [np.random.default_rng(checked_count(seed, "seed", 0))]


def shared_generator() -> "np.random.Generator":
    if not _shared:
        _shared.append(np.random.default_rng())
    return _shared[0]


class Random:
    """Makes tensors of random numbers, which are new at each compute.

    They depend only on the seed, on the order in which the tensors were made and on the variable `count`, which grows
    by one at each compute of a graph that has some. Threads and backends change nothing.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.seed: int = int(shared_generator().integers(2**63)) if seed is None else checked_count(seed, "seed", 0)
        self.count: Tensor = Context().zeros((), "i32")
        self._advanced = ops.assign(self.count, self.count + 1)
        self._n_made = 0

    def __repr__(self) -> str:
        return f"Random({self.seed})"

    def __reduce__(self) -> Any:
        raise DTypeError("a Random cannot be pickled or copied; store its seed and the numpy() of its count")

    def rewind(self) -> None:
        # A function that is traced again then draws as its first trace does, whichever came first.
        self._n_made = 0

    def _fractions(self, shape: Shape) -> Tensor:
        key = np.random.SeedSequence(self.seed, spawn_key=[self._n_made]).generate_state(2)
        self._n_made += 1
        return _random_uniform(self._advanced, shape, *key.tolist())

    def uniform(self, shape: Shape = (), low: float = 0.0, high: float = 1.0) -> Tensor:
        """f32 numbers from `low` to `high`. By default they are the multiples of 2 ** -24 that are below 1."""
        low, high = as_float(low, "low"), as_float(high, "high")
        fractions = self._fractions(shape)
        return fractions if (low, high) == (0, 1) else fractions * (high - low) + low

    def normal(self, shape: Shape = (), mean: float = 0.0, std: float = 1.0) -> Tensor:
        """f32 numbers from a normal distribution, by the Box-Muller transform."""
        mean, std = as_float(mean, "mean"), as_float(std, "std")
        radii = ops.sqrt(-2 * ops.log(1 - self._fractions(shape)))
        return radii * ops.cos(self._fractions(shape) * (2 * math.pi)) * std + mean

    def integers(self, shape: Shape, low: int, high: int) -> Tensor:
        """i32 numbers from `low` to below `high`, which may be up to 2 ** 24 apart."""
        low = checked_count(low, "low", -(2**31), 2**31 - 2)
        span = checked_count(high, "high", low + 1, min(low + 2**24, 2**31 - 1)) - low
        upper, lower = ((self._fractions(shape) * 2.0**24).astype("i64") for _ in range(2))
        return ((upper << 24 | lower) % span + low).astype("i32")  # 48 bits leave no bias to speak of

    def bernoulli(self, shape: Shape = (), p: float = 0.5) -> Tensor:
        """Bools, each of which is true with probability `p`."""
        p = checked_fraction(p, "p")
        return self._fractions(shape) < p
