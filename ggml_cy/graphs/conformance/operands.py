"""Cases, and the seeded operands that they are made from."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.dtypes import DType
from ggml_cy._core import Context, Tensor, _has_encoder, dequantize, type_traits

FLOATS = ("f32", "f16", "bf16")
INTEGERS = tuple(str(dtype) for dtype in DType if dtype[0] in "iu" and not type_traits(dtype).is_quantized)
QUANTIZED = tuple(str(dtype) for dtype in DType if type_traits(dtype).is_quantized)
ENCODED = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0")  # those that a cache is likely to have
LAYOUTS = ("contiguous", "sliced", "transposed")


def random_bytes(shape: tuple[int, ...], dtype: str, random: np.random.Generator) -> NDArray[np.uint8]:
    """A quantized tensor's bytes, not made by an encoder: random blocks whose largest value is from 1/2 to 4."""
    traits = type_traits(dtype)
    candidates = random.integers(256, size=(4000, traits.type_size), dtype=np.uint8)
    largest = np.abs(dequantize(candidates, dtype)).max(axis=1)
    blocks = random.choice(candidates[(largest >= 0.5) & (largest <= 4)], math.prod(shape) // traits.block_size)
    return blocks.reshape(*shape[:-1], -1)


class Operands:
    """Makes constants, each in memory of its own, so that a tool can see a read past its end."""

    def __init__(self) -> None:
        self.random, self.context = np.random.default_rng(0), Context()

    def values(self, shape: tuple[int, ...], dtype: str, low: float | None = None) -> NDArray[Any]:
        """Floats from `low` to 4, or from -4; integers over their whole range."""
        if dtype in INTEGERS:
            limits = np.iinfo(f"{dtype[0]}{int(dtype[1:]) // 8}")
            return self.random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
        return self.random.uniform(-4 if low is None else low, 4, shape)

    def __call__(
        self, shape: tuple[int, ...], dtype: str = "f32", layout: str = "contiguous", low: float | None = None
    ) -> Tensor:
        if layout == "transposed":
            return self(shape[::-1], dtype, low=low).transpose([*reversed(range(len(shape)))])
        if layout == "sliced":  # blocks stay whole
            spaced = len(shape) - type_traits(dtype).is_quantized
            larger = self((*(2 * size for size in shape[:spaced]), *shape[spaced:]), dtype, low=low)
            return larger[(slice(1, None, 2),) * spaced]
        if dtype in QUANTIZED and not _has_encoder(dtype):
            return self.context.from_bytes(random_bytes(shape, dtype, self.random), dtype)
        return self.context.tensor(self.values(shape, dtype, low), dtype)

    def indices(self, shape: tuple[int, ...], low: int, high: int, dtype: str = "i32") -> Tensor:
        return self.context.tensor(self.random.integers(low, high, shape), dtype)

    def special(self, dtype: str = "f32") -> Tensor:
        """Zeros, halves, ties, very large and very small numbers, infinities and NaN."""
        sizes = [0, 1e-6, 0.5, 1, 1, 1.5, 2.5, 30, 80, 200, np.inf]
        return self.context.tensor([*sizes, np.nan, *(-size for size in sizes)], dtype)

    def mask(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """It hides a third, but never the first of a row."""
        is_hidden = (self.random.random(shape) < 1 / 3) & (np.arange(shape[-1]) > 0)
        return self.context.tensor(np.where(is_hidden, -np.inf, self.values(shape, dtype)), dtype)


@dataclass(frozen=True)
class Case:
    """`build` gives a tensor. Each call makes new operands with the same values."""

    builder: Callable[..., Tensor]
    arguments: dict[str, Any]

    def build(self) -> Tensor:
        return self.builder(Operands(), **self.arguments)

    def __str__(self) -> str:
        return " ".join([self.builder.__name__, *(f"{name}={value}" for name, value in self.arguments.items())])


Builder = Callable[..., Tensor]
Shape = tuple[int, ...]

CASES: list[Case] = []


def cases(**choices: Sequence[Any]) -> Callable[[Builder], Builder]:
    """A builder is run for every combination of the values that each of its decorators gives."""

    def add(builder: Builder) -> Builder:
        CASES.extend(
            Case(builder, dict(zip(choices, values, strict=True))) for values in itertools.product(*choices.values())
        )
        return builder

    return add
