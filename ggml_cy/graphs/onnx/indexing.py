"""Reading and writing by index. A negative index counts from the end, and one that is out of range raises."""

import math
from typing import Literal

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation
from ggml_cy.graphs.aten import indexing as aten
from ggml_cy.graphs.onnx.operators import Int, Values, onnx
from ggml_cy.graphs.registry import register

Reduction = Literal["none", "add", "sub", "max", "min"]


def _from_start(indices: Tensor, size: int) -> Tensor:
    return ops.take(creation.arange(size), indices)


@onnx("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)


@register("gg.rows")
def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """Gather from a matrix of weights, which may be of any type."""
    return ops.get_rows(table, indices.flatten()).reshape(*indices.shape, table.shape[1])


@onnx("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return aten.gather(x, axis, _from_start(indices, x.shape[axis]), sparse_grad=False)


def _flat_places(shape: tuple[int, ...], indices: Tensor, n_batch_axes: int) -> Tensor:
    """Of the slices that the last axis of `indices` names, in a tensor whose indexed axes are made into one."""
    batch = shape[:n_batch_axes]
    places = creation.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - n_batch_axes))
    for i in range(indices.shape[-1]):
        size = shape[n_batch_axes + i]
        places = places * size + _from_start(indices[..., i], size)
    return ops.broadcast_to(places, indices.shape[:-1])


def _as_slices(x: Tensor, n_axes: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:n_axes]), math.prod(x.shape[n_axes:]))


@onnx("GatherND")
def gather_slices(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    n_indexed, places = batch_dims + indices.shape[-1], _flat_places(x.shape, indices, batch_dims)
    return ops.take(_as_slices(x, n_indexed), places.flatten(), 0).reshape(places.shape + x.shape[n_indexed:])


@onnx("ScatterND")
def scatter_slices(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    places = _flat_places(x.shape, indices, 0)
    target, rows = _as_slices(x, indices.shape[-1]), _as_slices(updates, places.ndim)
    rule = "update" if reduction == "none" else reduction
    return ops.scatter_nd(target, places.reshape(places.size, 1), rows, reduce=rule).reshape(x.shape)


@onnx("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    coordinates = list(map(creation.asarray, np.indices(indices.shape)))
    coordinates[axis] = indices.astype("i64")
    places = ops.stack([one.flatten() for one in coordinates], -1)
    return scatter_slices(x, places, updates.flatten(), reduction=reduction)


@onnx("TensorScatter")
def write_to_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    cache, update = (manipulation.moveaxis(x, axis, 1) for x in (cache, update))
    batch, n_written = update.shape[:2]
    places = creation.arange(n_written) + (creation.zeros(batch, "i64") if starts is None else starts)[:, None]
    if mode == "circular":
        places = places % cache.shape[1]
    pairs = ops.stack(manipulation.broadcast_arrays(creation.arange(batch)[:, None], places), -1)
    return manipulation.moveaxis(scatter_slices(cache, pairs, update), 1, axis)


@onnx("Compress")
def compress(x: Tensor, condition: Values, *, axis: int | None = None) -> Tensor:
    return ops.take(x, np.flatnonzero(condition), axis)


@onnx("OneHot")
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int = -1) -> Tensor:
    indices, depth = indices.astype("i64"), int(depth)
    is_chosen = ops.equal(ops.where(indices < 0, indices + depth, indices)[..., None], creation.arange(depth))
    return manipulation.moveaxis(ops.where(is_chosen, values[1], values[0]), -1, axis)


@onnx("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    x = manipulation.moveaxis(x, time_axis, 0)
    times = creation.arange(len(x))[:, None]
    sources = ops.where(times < lengths, lengths - 1 - times, times)
    sources = ops.broadcast_to(sources.reshape(sources.shape + (1,) * (x.ndim - 2)), x.shape)
    return manipulation.moveaxis(manipulation.take_along_axis(x, sources, 0), 0, time_axis)
