"""Constants, with no `Context`."""

import math
import numbers
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.checks import as_float, checked_count, checked_flag
from ggml_cy._base.errors import ArgumentError, ShapeError
from ggml_cy._core import Context, Tensor, _count_to, _shape_from, _tensor_from
from ggml_cy.arrays import Operand

LARGEST = 2**62


def asarray(x: Operand, dtype: Any = None) -> Tensor:
    """A tensor as it is, and anything else as a constant copy; then in `dtype`, if that is given."""
    if not isinstance(x, Tensor):
        return Context().tensor(x, dtype)
    return _tensor_from(x) if dtype is None else ops.cast(x, dtype)


def full(shape: Any, fill_value: Operand, dtype: Any = None) -> Tensor:
    """A constant with that value everywhere. Up to 4 axes, it takes the memory of one element."""
    return ops.broadcast_to(asarray(fill_value, dtype), _shape_from(shape))


def zeros(shape: Any, dtype: Any = "f32") -> Tensor:
    """A constant of zeros. For one that can be written, see `Context.zeros`."""
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = "f32") -> Tensor:
    """A constant of ones."""
    return full(shape, 1.0, dtype)


def full_like(x: Operand, fill_value: Operand, dtype: Any = None) -> Tensor:
    """`full`, in the shape of `x` and by default its type."""
    x = asarray(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Operand, dtype: Any = None) -> Tensor:
    """`zeros`, in the shape of `x` and by default its type."""
    return full_like(x, 0, dtype)


def ones_like(x: Operand, dtype: Any = None) -> Tensor:
    """`ones`, in the shape of `x` and by default its type."""
    return full_like(x, 1, dtype)


def _finite(value: Any, name: str) -> int | float:
    if isinstance(value, numbers.Integral):
        return checked_count(value, name, -LARGEST, LARGEST)
    if not math.isfinite(number := as_float(value, name)):
        raise ArgumentError(f"{name} must be finite, got {number}")
    return number


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    """Numbers from `start` up to `stop`, or from 0 up to `start`. Integers give i64, and floats f32."""
    first, end = (0, _finite(start, "stop")) if stop is None else (_finite(start, "start"), _finite(stop, "stop"))
    if not (step := _finite(step, "step")):
        raise ArgumentError("step cannot be 0")
    is_whole = all(isinstance(number, int) for number in (first, end, step))
    count = -((first - end) // step) if is_whole else math.ceil(min(max((end - first) / step, 0), LARGEST))
    values = _count_to(max(int(count), 0)) * step + first
    return asarray(values if is_whole else values.astype(np.float64), dtype)


def linspace(start: float, stop: float, num: int = 50, *, endpoint: bool = True, dtype: Any = None) -> Tensor:
    """`num` evenly spaced numbers, in f32 by default."""
    first, last = float(_finite(start, "start")), float(_finite(stop, "stop"))
    count = checked_count(num, "num", 0, LARGEST)
    shares = _count_to(count) / max(count - checked_flag(endpoint, "endpoint"), 1)
    return asarray(first * (1 - shares) + last * shares, dtype)


def _diagonals(n_rows: int, n_columns: int) -> Tensor:
    """The number of each element's diagonal."""
    ops.broadcast_to(0, (n_rows, n_columns))  # refuses a size past the limit before the ranges take memory
    return arange(n_columns) - arange(n_rows)[:, None]


def eye(n_rows: int, n_columns: int | None = None, k: int = 0, dtype: Any = "f32") -> Tensor:
    """Ones on diagonal `k`, where 0 is the main one and those above it count up, and zeros elsewhere."""
    rows = checked_count(n_rows, "n_rows", 0, LARGEST)
    columns = rows if n_columns is None else checked_count(n_columns, "n_columns", 0, LARGEST)
    return ops.cast(ops.equal(_diagonals(rows, columns), checked_count(k, "k", -LARGEST, LARGEST)), dtype)


def _triangle(x: Operand, k: int, compare: Any) -> Tensor:
    x = asarray(x)
    if x.ndim < 2:
        raise ShapeError(f"expected matrices, got shape {x.shape}")
    return ops.where(compare(_diagonals(*x.shape[-2:]), checked_count(k, "k", -LARGEST, LARGEST)), x, False)


def tril(x: Operand, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return _triangle(x, k, ops.less_equal)


def triu(x: Operand, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return _triangle(x, k, ops.greater_equal)


def meshgrid(*vectors: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector, repeated over the grid of them all. "ij" keeps their order of axes; "xy" swaps the first two."""
    if not (isinstance(indexing, str) and indexing in ("xy", "ij")):
        raise ArgumentError(f'indexing must be "xy" or "ij", got {indexing!r:.40}')
    flat = [asarray(vector).flatten() for vector in vectors]
    axes = [1, 0, *range(2, len(flat))] if indexing == "xy" and len(flat) > 1 else list(range(len(flat)))
    shape = [flat[axis].size for axis in axes]
    lined_up = (one.reshape(one.size, *[1] * (len(flat) - 1 - axis)) for one, axis in zip(flat, axes, strict=True))
    return tuple(ops.broadcast_to(one, shape) for one in lined_up)
