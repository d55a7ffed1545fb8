"""Making, viewing and joining tensors. The program's cast gives each result its type."""

import itertools
import operator
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation
from ggml_cy.arrays.manipulation import along
from ggml_cy.graphs.guards import Cause, guarded
from ggml_cy.graphs.promotion import common_type, in_type
from ggml_cy.graphs.registry import aten, register

aten("view", "_unsafe_view")(ops.reshape)
aten("unsqueeze")(ops.expand_dims)
aten("tril")(creation.tril)
aten("triu")(creation.triu)


def with_axis(x: Tensor) -> Tensor:
    """An op that works along an axis takes a tensor without axes as a vector."""
    return x if x.ndim else x[None]


@register("python.getitem")
def getitem(results: Any, index: int) -> Tensor:
    if (result := operator.getitem(results, index)) is None:
        raise UnsupportedError("only the values of an adaptive max pool or a bag of embeddings can be computed")
    return result


@register("gg.asserted")
def asserted(x: Tensor, condition: Tensor) -> Tensor:
    return guarded(x, ~condition.astype("bool"), Cause.ASSERTION)


@aten("clone", "alias", "_to_copy", "lift_fresh_copy", "detach")
def same(x: Tensor, **_: Any) -> Tensor:
    return x


@aten("copy")
def copy(x: Tensor, source: Tensor) -> Tensor:
    return ops.broadcast_to(source, x.shape)


@aten("full")
def full(shape: list[int], value: float, *, dtype: str | None) -> Tensor:
    return creation.full(shape, in_type(value, dtype or common_type(value)))


@aten("full_like", "fill.Scalar")
def full_like(x: Tensor, value: float, dtype: str | None = None) -> Tensor:
    return full(list(x.shape), value, dtype=dtype or x.dtype)


@aten("scalar_tensor")
def scalar_tensor(value: float, *, dtype: str | None) -> Tensor:
    return full([], value, dtype=dtype)


@aten("empty.memory_format", "empty_permuted", "empty_strided")
def empty(shape: list[int], *_: Any, dtype: str | None) -> Tensor:
    return creation.zeros(shape, dtype or "f32")


@aten("permute")
def permute(x: Tensor, axes: list[int]) -> Tensor:
    return ops.transpose(x, axes)


@aten("flip")
def flip(x: Tensor, axes: list[int]) -> Tensor:
    return ops.flip(x, axes) if x.ndim else x


@aten("expand")
def expand(x: Tensor, shape: list[int], *, implicit: bool) -> Tensor:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return ops.broadcast_to(x, [old if new == -1 else new for old, new in zip(own, shape, strict=True)])


@aten("squeeze.dim", "squeeze.dims")
def squeeze(x: Tensor, axes: int | list[int]) -> Tensor:
    return ops.squeeze(x, [axis for axis in np.ravel(axes).tolist() if x.ndim and x.shape[axis] == 1])


@aten("slice.Tensor")
def sliced(x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    return along(x, axis % x.ndim, slice(start, end, step))


@aten("select.int")
def select(x: Tensor, axis: int, index: int) -> Tensor:
    return along(x, axis % x.ndim, index)


@aten("split_with_sizes")
def split(x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    return manipulation.split(x, list(itertools.accumulate(sizes))[:-1], axis)


@aten("cat")
def concatenate(tensors: list[Tensor], axis: int) -> Tensor:
    return ops.concatenate([x for x in tensors if x.shape != (0,)] or tensors[:1], axis)  # PyTorch skips those


@aten("repeat")
def repeat(x: Tensor, counts: list[int]) -> Tensor:
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    if x.ndim <= 4:
        return ops.tile(x, counts)
    for axis, count in enumerate(counts):
        x = x if count == 1 else ops.take(x, np.tile(np.arange(x.shape[axis]), count), axis)
    return x


@aten("roll")
def roll(x: Tensor, shifts: list[int], axes: list[int]) -> Tensor:
    return manipulation.roll(x, shifts, axes or None)


aten("diagonal")(manipulation.diagonal)


@aten("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x[None][:size]
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return manipulation.moveaxis(ops.take(x, places, axis), axis % x.ndim + 1, -1)


@aten("constant_pad_nd")
def pad(x: Tensor, widths: list[int], value: float) -> Tensor:
    """The widths start at the last axis, and a negative one crops."""
    pairs = np.array([0, 0] * x.ndim)
    pairs[: len(widths)] = widths
    pairs = pairs.reshape(-1, 2)[::-1]
    x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs.tolist())]
    if x.ndim <= 4:
        return ops.pad(x, pairs.clip(0), constant_values=value)
    for axis, pair in enumerate(pairs.clip(0).tolist()):
        if any(pair):
            before, after = (creation.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value, x.dtype) for n in pair)
            x = ops.concatenate([before, x, after], axis)
    return x
