"""Reductions, sorting and searching."""

import math
import sys

from ggml_cy import _core as ops
from ggml_cy._base.checks import checked_non_negative
from ggml_cy._base.errors import ArgumentError, ShapeError
from ggml_cy._core import Tensor, _axes_in, _use_statistics
from ggml_cy.arrays import FLOATS, Axes, Operand
from ggml_cy.arrays.creation import asarray, full_like, zeros
from ggml_cy.arrays.elementwise import isfinite, isnan, logical_not, root_of_squares
from ggml_cy.arrays.manipulation import along, axis_of, take_along_axis


def count_nonzero(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are true or not zero, over the given axes or all, as i64."""
    return ops.sum(asarray(x, "bool"), axis, keepdims=keepdims)


def any(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is true or not zero, over the given axes or all."""
    return count_nonzero(x, axis, keepdims=keepdims) > 0


def all(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is true or not zero, over the given axes or all."""
    return ~any(logical_not(x), axis, keepdims=keepdims)


def _widened(x: Operand) -> tuple[Tensor, str]:
    """In the type to multiply in, with the type of the result."""
    x = asarray(x)
    is_integer = x.dtype == "bool" or (x.dtype[0] in "iu" and not ops.type_traits(x.dtype).is_quantized)
    return (x.astype("i64"), "i64") if is_integer else _in_floats(x)


def _in_floats(x: Operand) -> tuple[Tensor, str]:
    x = asarray(x)
    return x.astype("f32"), x.dtype if x.dtype in FLOATS else "f32"


def prod(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The product over the given axes, or all. Integers give i64."""
    x, dtype = _widened(x)
    sums = ops.sum(x, axis, keepdims=keepdims)
    if not x.size:
        return full_like(sums, 1, dtype)
    for place in _axes_in(axis, x.ndim):
        while (size := x.shape[place]) > 1:  # half by half, with any odd one left for later
            first, second = along(x, place, slice(size // 2)), along(x, place, slice(size // 2, size - size % 2))
            x = (
                ops.concatenate([first * second, along(x, place, slice(-1, None))], place)
                if size % 2
                else first * second
            )
    return x.reshape(sums.shape).astype(dtype)


def cumprod(x: Operand, axis: int | None = None) -> Tensor:
    """Running products along an axis, or through the flattened tensor. Integers give i64."""
    x, dtype = _widened(x)
    x, place = (x.flatten(), 0) if axis is None else (x, axis_of(x, axis))
    reach = 1  # how many factors each element has so far
    while reach < x.shape[place]:
        longer = along(x, place, slice(reach, None)) * along(x, place, slice(-reach))
        x, reach = ops.concatenate([along(x, place, slice(reach)), longer], place), 2 * reach
    return x.astype(dtype)


def _variance(x: Tensor, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    count = math.prod(x.shape[place] for place in _axes_in(axis, x.ndim))
    squares = ops.square(x - x.mean(axis, keepdims=True))
    return squares.sum(axis, keepdims=keepdims) / max(count - checked_non_negative(ddof, "ddof"), 0.0)


def var(x: Operand, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The variance over the given axes, or all: the sum of squared deviations, divided by `n - ddof`."""
    x, dtype = _in_floats(x)
    return _variance(x, axis, ddof, keepdims).astype(dtype)


def std(x: Operand, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    x, dtype = _in_floats(x)
    return root_of_squares(_variance(x, axis, ddof, keepdims)).astype(dtype)


def logsumexp(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over the given axes or all, without overflow."""
    x, dtype = _in_floats(x)
    largest = ops.stop_gradient(x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True))
    shift = ops.where(isfinite(largest), largest, 0.0)
    logarithm = ops.log(ops.exp(x - shift).sum(axis, keepdims=keepdims))
    return (logarithm + shift.reshape(logarithm.shape)).astype(dtype)


def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The i32 index of the first smallest element along an axis, or in the flattened tensor."""
    x = asarray(x)
    return ops.argmax(-x if x.dtype in FLOATS else ~x, axis, keepdims=keepdims)


def sort(x: Operand, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The elements in order along an axis. NaN counts as largest."""
    x = asarray(x)
    return take_along_axis(x, ops.argsort(x, axis, descending=descending), axis)


def searchsorted(ordered: Operand, values: Operand, side: str = "left") -> Tensor:
    """Where each value would go in an ascending vector, as i64: before its equals or, with "right", after them."""
    ordered, values = asarray(ordered), asarray(values)
    if not (isinstance(side, str) and side in ("left", "right")):
        raise ArgumentError(f'side must be "left" or "right", got {side!r:.40}')
    if ordered.ndim != 1:
        raise ShapeError(f"searchsorted: expected a vector to search in, got shape {ordered.shape}")
    places = zeros(values.shape, "i64")
    for bit in reversed(range(ordered.size.bit_length())):  # a binary search of all the values at once
        further = places + 2**bit
        passed = ordered[ops.minimum(further, ordered.size) - 1]
        is_before = passed < values if side == "left" else passed <= values
        is_before |= isnan(values) & ~isnan(passed) if side == "left" else isnan(values)
        places = ops.where(is_before & (further <= ordered.size), further, places)
    return places


_use_statistics(sys.modules[__name__])
