"""Moving, splitting and picking elements."""

import itertools
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.checks import checked_array, checked_count
from ggml_cy._base.errors import ArgumentError, DTypeError, ShapeError
from ggml_cy._core import Tensor, _axes_in, _common_shape, _count_to
from ggml_cy.arrays import Axes, Operand
from ggml_cy.arrays.creation import LARGEST, asarray, eye

MAX_PARTS = 1 << 20


def axis_of(x: Tensor, axis: int) -> int:
    return _axes_in(checked_count(axis, "axis", -LARGEST, LARGEST), x.ndim)[0]


def along(x: Tensor, axis: int, item: Any) -> Tensor:
    return x[(*[slice(None)] * axis, item)]


def _integers(value: Any, name: str) -> list[int]:
    """One, or a sequence of them."""
    if isinstance(value, Tensor):
        raise DTypeError(f"{name} decides the result's shape or order, so it must be numbers, not a tensor")
    if (array := checked_array(value)).ndim > 1:
        raise ShapeError(f"{name} must be an integer or a list of them, got shape {array.shape}")
    return [checked_count(number, name, -LARGEST, LARGEST) for number in array.reshape(-1).tolist()]


def _checked_parts(count: int) -> int:
    if count > MAX_PARTS:
        raise ArgumentError(f"{count} parts are over the limit of {MAX_PARTS}")
    return count


def moveaxis(x: Operand, source: Axes, destination: Axes) -> Tensor:
    """Move some axes to new places. The others keep their order."""
    x = asarray(x)
    sources, places = _axes_in(source, x.ndim), _axes_in(destination, x.ndim)
    if len(sources) != len(places):
        raise ShapeError(f"moveaxis: {len(sources)} axes cannot go to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return ops.transpose(x, order)


def broadcast_arrays(*operands: Operand) -> tuple[Tensor, ...]:
    """Each operand, broadcast to the shape of them all."""
    tensors = list(map(asarray, operands))
    shape = _common_shape([tensor.shape for tensor in tensors])
    return tuple(ops.broadcast_to(tensor, shape) for tensor in tensors)


def split(x: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cut along an axis, into that many equal parts or before each of those indices."""
    x, cuts = asarray(x), _integers(indices_or_sections, "indices_or_sections")
    axis = axis_of(x, axis)
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1 or x.shape[axis] % cuts[0]:
            raise ShapeError(f"split: an axis of size {x.shape[axis]} does not make {cuts[0]} equal parts")
        cuts = [i * x.shape[axis] // cuts[0] for i in range(1, _checked_parts(cuts[0]))]
    return [along(x, axis, slice(*bounds)) for bounds in itertools.pairwise([0, *cuts, None])]


def unstack(x: Operand, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, without it."""
    x = asarray(x)
    axis = axis_of(x, axis)
    return tuple(along(x, axis, i) for i in range(_checked_parts(x.shape[axis])))


def roll(x: Operand, shift: Any, axis: Axes = None) -> Tensor:
    """Shift along some axes, or through the flattened tensor. What leaves at one end comes in at the other."""
    x, shifts = asarray(x), _integers(shift, "shift")
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    axes = [axis_of(x, one) for one in _integers(axis, "axis")]
    (count,) = _common_shape([(len(shifts),), (len(axes),)])
    for i in range(count):
        place = axes[i % len(axes)]
        if cut := -shifts[i % len(shifts)] % max(x.shape[place], 1):
            x = ops.concatenate(split(x, [cut], place)[::-1], place)
    return x


def repeat(x: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis, or each element. `repeats` is one count, or one for each."""
    x, counts = asarray(x).flatten() if axis is None else asarray(x), _integers(repeats, "repeats")
    place = 0 if axis is None else axis_of(x, axis)
    before, size, after = x.shape[:place], x.shape[place], x.shape[place + 1 :]
    if len(counts) not in (1, size) or min(counts, default=0) < 0:
        raise ShapeError(f"repeat: expected 1 or {size} counts of 0 or more, got {repeats!r:.60}")
    if len(counts) != 1:
        ends = list(itertools.accumulate(counts))
        return ops.take(x, np.searchsorted(ends, _count_to(sum(counts)), "right"), place)
    slices = x.reshape(int(np.prod(before)) * size, 1, int(np.prod(after)))
    repeated = ops.broadcast_to(slices, (len(slices), counts[0], slices.shape[2]))
    return repeated.reshape((*before, size * counts[0], *after))


def take_along_axis(x: Operand, indices: Operand, axis: int = -1) -> Tensor:
    """Pick from each line along an axis by its own indices, such as those of `argsort` or `top_k`."""
    x, picks = asarray(x), asarray(indices)
    axis = axis_of(x, axis)
    if picks.ndim != x.ndim or picks.dtype == "bool":
        raise ShapeError(f"take_along_axis: expected integer indices with {x.ndim} axes, got {picks!r}")
    counters = [_count_to(size).reshape(-1, *[1] * (x.ndim - 1 - i)) for i, size in enumerate(x.shape)]
    return x[(*counters[:axis], picks, *counters[axis + 1 :])]


def diff(x: Operand, n: int = 1, axis: int = -1) -> Tensor:
    """The differences between neighbours along an axis, taken `n` times. Bools give whether they differ."""
    x = asarray(x)
    axis = axis_of(x, axis)
    for _ in range(_checked_parts(min(checked_count(n, "n", 0), x.shape[axis]))):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements whose index along `axis2` is `offset` more than along `axis1`. They become the last axis."""
    k = checked_count(offset, "offset", -LARGEST, LARGEST)
    matrices = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-k, 0) :, max(k, 0) :]
    places = _count_to(min(matrices.shape[-2:]))
    return matrices[..., places, places]


def diag(x: Operand, k: int = 0) -> Tensor:
    """A vector as diagonal `k` of a matrix of zeros, or that diagonal of a matrix."""
    x, k = asarray(x), checked_count(k, "k", -LARGEST, LARGEST)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag: expected a vector or a matrix, got shape {x.shape}")
    in_columns = ops.pad(x, (max(k, 0), max(-k, 0)))
    return ops.where(eye(len(in_columns), k=k, dtype="bool"), in_columns, False)
