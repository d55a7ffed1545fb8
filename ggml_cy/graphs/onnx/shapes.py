"""Making, viewing and joining tensors."""

import math
from typing import Literal

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import ShapeError, UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs.aten import shapes as aten
from ggml_cy.graphs.onnx.operators import TYPES, Int, Ints, Like, Values, onnx
from ggml_cy.graphs.registry import register


@onnx("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@register("gg.output")
def output(results: tuple[Tensor | None, ...], place: int) -> Tensor:
    if place >= len(results) or (result := results[place]) is None:
        raise UnsupportedError(f"output {place} of its op is not computed")
    return result


@onnx("Shape")
def shape_of(x: Like, *, start: int = 0, end: int | None = None) -> Tensor:
    return asarray(np.array(x.shape[start:end], np.int64))


@onnx("Size")
def size_of(x: Like) -> Tensor:
    return asarray(np.int64(x.size))


@onnx("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return creation.full(shape, 0.0 if value is None else value.reshape(()))


@onnx("EyeLike")
def eye_like(x: Like, *, dtype: int | None = None, k: int = 0) -> Tensor:
    n_rows, n_columns = x.shape
    return creation.eye(n_rows, n_columns, k, x.dtype if dtype is None else TYPES[dtype][1])


@onnx("Range")
def evenly_spaced(start: Values, limit: Values, delta: Values, *, stash_type: int = 1) -> Tensor:
    return creation.arange(start.item(), limit.item(), delta.item(), start.dtype)


@onnx("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@onnx("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@onnx("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return ops.squeeze(x, axes or None)


@onnx("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(range(rank)[axis] for axis in axes):
        x = ops.expand_dims(x, axis)
    return x


@onnx("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@onnx("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return ops.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@onnx("Tile", since=6)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return aten.repeat(x, repeats)


@onnx("Concat")
def concatenate(*tensors: Tensor, axis: int = 1) -> Tensor:
    return ops.concatenate([x for x in tensors if x.size] or list(tensors), axis)


@onnx("Split")
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, n_outputs: int
) -> tuple[Tensor, ...]:
    if not split:
        most = -(-x.shape[axis] // n_outputs)
        split = [most] * (n_outputs - 1) + [x.shape[axis] - most * (n_outputs - 1)]
    if min(split) < 0 or sum(split) != x.shape[axis]:
        raise ShapeError(f"parts of {split} do not make up an axis of {x.shape[axis]}")
    return tuple(manipulation.split(x, np.cumsum(split)[:-1].tolist(), axis))


@onnx("Slice")
def sliced(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
        index[axes[i] if axes else i] = slice(start, end, steps[i] if steps else 1)
    return x[tuple(index)]


@onnx("Trilu")
def triangle(x: Tensor, k: Int | None = None, *, upper: int = 1) -> Tensor:
    return (creation.triu if upper else creation.tril)(x, k or 0)


@onnx("Pad", since=2)
def pad(
    x: Tensor,
    pads: Ints,
    value: Values | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    """A negative width crops."""
    pairs = np.zeros((x.ndim, 2), np.int64)
    pairs[axes or slice(None)] = np.reshape(pads, (2, -1)).T
    if mode == "constant":
        x = aten.pad(x, pairs[::-1].clip(0).ravel().tolist(), 0 if value is None else np.asarray(value).item())
        return x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs.tolist())]
    for axis, (before, after) in enumerate(pairs.tolist()):
        if before or after:
            kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
            x = ops.take(x, np.pad(kept, (max(before, 0), max(after, 0)), mode), axis)
    return x


@onnx("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    n, depth = blocksize, channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, n, n, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * n, width * n)


@onnx("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
