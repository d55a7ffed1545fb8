"""Reading and writing by index. A write gives a changed copy.

`index`, `index_put` and `index_fill` count a negative index from the end. The other ops raise.
"""

import math

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import BoundsError, UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand, creation, manipulation, statistics
from ggml_cy.arrays.creation import asarray
from ggml_cy.arrays.manipulation import along
from ggml_cy.graphs.aten.shapes import with_axis
from ggml_cy.graphs.guards import Cause, guarded, non_negative
from ggml_cy.graphs.promotion import in_type
from ggml_cy.graphs.registry import aten


def _checked(indices: Tensor, size: int) -> Tensor:
    """`scatter_nd` would skip an index that is out of range, where PyTorch raises."""
    return ops.take(creation.arange(size), indices)


def _as_index(indices: Tensor) -> Tensor:
    """To PyTorch, uint8 indices are a mask."""
    return indices.astype("bool") if indices.dtype == "u8" else indices


@aten("embedding")
def embedding(table: Tensor, indices: Tensor, *_: object) -> Tensor:
    return ops.get_rows(table, non_negative(indices))


@aten("index_select")
def index_select(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    if not x.ndim:
        return index_select(x[None], 0, indices).reshape(())
    return ops.take(x, non_negative(indices.flatten()), axis)


@aten("one_hot")
def one_hot(classes: Tensor, n_classes: int) -> Tensor:
    if n_classes < 0:
        raise UnsupportedError("one_hot needs num_classes, or the shape of its result depends on the values")
    return ops.equal(_checked(non_negative(classes), n_classes)[..., None], creation.arange(n_classes))


@aten("index.Tensor")
def index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if item is None else _as_index(item) for item in indices)]


@aten("gather")
def gather(x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool) -> Tensor:
    if not indices.size:
        return creation.zeros(indices.shape, x.dtype)
    x, picks = with_axis(x), with_axis(non_negative(indices))
    axis %= x.ndim
    corner = tuple(slice(None if i == axis else size) for i, size in enumerate(picks.shape))
    return manipulation.take_along_axis(x[corner], picks, axis).reshape(indices.shape)


def _scatter_nd(x: Tensor, places: Tensor, values: Tensor, rule: str) -> Tensor:
    """The sum of bools is their maximum, however many there are."""
    return ops.scatter_nd(x, places, values, reduce="max" if (x.dtype, rule) == ("bool", "add") else rule)


def _put_where(x: Tensor, axis: int, mask: Tensor, value: Tensor, accumulate: bool) -> Tensor:
    trailing = x.ndim - axis - mask.ndim
    if any(size != 1 for size in value.shape[: max(value.ndim - trailing, 0)]):
        raise UnsupportedError("a write through a mask must give each place the same value; use torch.where")
    value = value.reshape(value.shape[max(value.ndim - trailing, 0) :])
    return ops.where(mask.reshape(mask.shape + (1,) * trailing), x + value if accumulate else value, x)


@aten("index_put")
def index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    picks = {axis: _as_index(item) for axis, item in enumerate(indices) if item is not None}
    axes, values = list(picks), values.astype(x.dtype)
    if any(item.dtype == "bool" for item in picks.values()):
        if len(picks) > 1:
            raise UnsupportedError("a write through a mask cannot have other indices; use torch.where")
        return _put_where(x, axes[0], picks[axes[0]], values, accumulate)

    # The indexed axes go first, in the target and in the values.
    places = ops.stack(manipulation.broadcast_arrays(*(_checked(picks[axis], x.shape[axis]) for axis in axes)), -1)
    front, n_index_axes = list(range(len(axes))), places.ndim - 1
    target = manipulation.moveaxis(x, axes, front)
    rest, start = target.shape[len(axes) :], axes[0] if axes[-1] - axes[0] < len(axes) else 0
    values = ops.broadcast_to(values, rest[:start] + places.shape[:-1] + rest[start:])
    values = manipulation.moveaxis(values, list(range(start, start + n_index_axes)), list(range(n_index_axes)))
    written = _scatter_nd(target, places, values, "add" if accumulate else "update")
    return manipulation.moveaxis(written, front, axes)


def _put_along(x: Tensor, axis: int, indices: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    target = with_axis(x)
    picks = [*[None] * (axis % target.ndim), indices.flatten()]
    return index_put(target, picks, source, accumulate).reshape(x.shape)


@aten("index_add")
def index_add(x: Tensor, axis: int, indices: Tensor, source: Tensor, *, alpha: float) -> Tensor:
    scaled = source if alpha == 1 else source * in_type(alpha, x.dtype)
    return _put_along(x, axis, non_negative(indices), scaled, True)


@aten("index_copy")
def index_copy(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return _put_along(x, axis, non_negative(indices), source, False)


@aten("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(x: Tensor, axis: int, indices: Tensor, value: Operand) -> Tensor:
    return _put_along(x, axis, indices, asarray(in_type(value, x.dtype)), False)


def _scatter(x: Tensor, axis: int, indices: Tensor, source: Operand, rule: str) -> Tensor:
    if not indices.size:
        return x
    target, indices = with_axis(x), with_axis(non_negative(indices))
    source = asarray(in_type(source, x.dtype))
    source = source[tuple(map(slice, indices.shape))] if source.ndim else ops.broadcast_to(source, indices.shape)
    coordinates = list(map(asarray, np.indices(indices.shape)))
    coordinates[axis] = _checked(indices, target.shape[axis])
    places = ops.stack([one.flatten() for one in coordinates], -1)
    return _scatter_nd(target, places, source.flatten(), rule).reshape(x.shape)


@aten("scatter.src", "scatter.value")
def scatter(x: Tensor, axis: int, indices: Tensor, source: Operand) -> Tensor:
    return _scatter(x, axis, indices, source, "update")


@aten("scatter_add")
def scatter_add(x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, axis, indices, source, "add")


@aten("scatter_reduce.two")
def scatter_reduce(x: Tensor, axis: int, indices: Tensor, source: Tensor, rule: str, *, include_self: bool) -> Tensor:
    if rule == "prod":
        raise UnsupportedError("scatter_reduce cannot multiply")
    if not include_self:  # any of its values is a neutral start for a maximum or a minimum
        x = scatter(x, axis, indices, source if rule in ("amax", "amin") else 0)
    total = _scatter(x, axis, indices, source, {"amax": "max", "amin": "min"}.get(rule, "add"))
    if rule != "mean":
        return total
    counts = ops.maximum(_scatter(creation.full(x.shape, int(include_self)), axis, indices, 1, "add"), 1)
    return total / counts if x.dtype == "f32" else total // counts


@aten("slice_scatter")
def slice_scatter(x: Tensor, source: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    axis %= x.ndim
    places = range(x.shape[axis])[start:end:step]
    if step != 1:
        return index_put(x, [*[None] * axis, creation.arange(places.start, places.stop, step)], source, False)
    before, after = along(x, axis, slice(places.start)), along(x, axis, slice(places.start + len(places), None))
    return ops.concatenate([before, source.astype(x.dtype), after], axis)


@aten("select_scatter")
def select_scatter(x: Tensor, source: Tensor, axis: int, index: int) -> Tensor:
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise BoundsError(f"index {index} is out of range for an axis of size {x.shape[axis]}")
    start = index % x.shape[axis]
    return slice_scatter(x, ops.expand_dims(source, axis % x.ndim), axis, start, start + 1, 1)


@aten("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = manipulation.broadcast_arrays(x, mask)
    if not (x.size and source.size):
        return guarded(x, mask, Cause.ASSERTION) if x.size else x
    turns = ops.maximum(ops.cumsum(mask.astype("i64")) - 1, 0).reshape(x.shape)
    return ops.where(mask, ops.take(source, turns), x)


@aten("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> tuple[Tensor, None, None, None]:
    """The modes are the sum, the mean and the maximum. Padding goes to a bag past the last."""
    n_bags, rows = len(offsets) - has_last_offset, embedding(table, indices)
    bags = statistics.searchsorted(offsets[:n_bags].astype("i64"), creation.arange(len(indices)), "right") - 1
    bags = ops.where(ops.equal(indices, padding), n_bags, bags)[:, None]
    counts = ops.scatter_nd(creation.zeros((n_bags, 1)), bags, creation.ones((len(indices), 1)), reduce="add")
    start = creation.full((n_bags, table.shape[1]), -math.inf if mode == 2 else 0.0)
    rows = rows if weights is None else rows * weights[:, None]
    totals = ops.scatter_nd(start, bags, rows, reduce="max" if mode == 2 else "add")
    return ops.where(counts > 0, totals / counts if mode == 1 else totals, 0.0), None, None, None
