"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation
from ggml_cy.arrays.volumes import conv_3d
from ggml_cy.graphs import pooling
from ggml_cy.graphs.aten.shapes import pad
from ggml_cy.graphs.onnx.indexing import scatter_slices
from ggml_cy.graphs.onnx.operators import Ints, onnx
from ggml_cy.graphs.pooling import Window

PerAxis = list[int] | None
Padding = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    smaller = total // 2
    return (smaller, total - smaller) if auto_pad == "SAME_UPPER" else (total - smaller, smaller)


def _windows(
    lengths: Sequence[int],
    sizes: Sequence[int],
    strides: PerAxis,
    pads: PerAxis,
    dilations: PerAxis,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    windows = []
    for i, (length, size) in enumerate(zip(lengths, sizes, strict=True)):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        margins = (pads[i], pads[i + len(sizes)]) if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad.startswith("SAME"):
            needed = (-(-length // stride) - 1) * stride + dilation * (size - 1) + 1
            margins = _halves(max(needed - length, 0), auto_pad)
        windows.append(Window(size, stride, *margins, dilation, bool(ceil_mode) and auto_pad in ("NOTSET", "")))
    return windows


def _padded(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    return pad(x, [width for pair in reversed(margins) for width in pair], 0.0)


def _spacing(windows: Sequence[Window], groups: int) -> dict[str, Any]:
    return {"stride": [one.stride for one in windows], "dilation": [one.dilation for one in windows], "groups": groups}


@onnx("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: Padding = "NOTSET",
    dilations: PerAxis = None,
    group: int = 1,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    windows = _windows(x.shape[2:], weight.shape[2:], strides, pads, dilations, auto_pad)
    margins = [(one.before, one.after) for one in windows]
    if len(windows) > 2:
        return conv_3d(_padded(x, margins), weight, bias, **_spacing(windows, group))
    convolve = ops.conv_1d if len(windows) == 1 else ops.conv_2d
    return convolve(x, weight, bias, padding=margins, **_spacing(windows, group))


@onnx("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: Padding = "NOTSET",
    dilations: PerAxis = None,
    group: int = 1,
    kernel_shape: PerAxis = None,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    windows = _windows(x.shape[2:], weight.shape[2:], strides, pads, dilations)
    if len(windows) > 2:
        raise UnsupportedError("a transposed convolution over three axes")
    crops = []  # of the whole result. A negative one extends it
    for i, (length, one) in enumerate(zip(x.shape[2:], windows, strict=True)):
        extra, before, after = output_padding[i] if output_padding else 0, one.before, one.after
        if output_shape or auto_pad.startswith("SAME"):
            whole = one.stride * (length - 1) + extra + one.dilation * (one.size - 1) + 1
            surplus = whole - (output_shape[i - len(windows)] if output_shape else length * one.stride)
            before, after = _halves(surplus, auto_pad) if surplus > 0 else (0, surplus)
        crops.append((before, after - extra))
    convolve = ops.conv_transpose_1d if len(windows) == 1 else ops.conv_transpose_2d
    if min(map(min, crops)) >= 0:
        return convolve(x, weight, bias, padding=crops, **_spacing(windows, group))
    y = _padded(convolve(x, weight, **_spacing(windows, group)), [(-before, -after) for before, after in crops])
    return y if bias is None else y + bias.reshape(-1, *[1] * len(windows))


# ---- Pooling


@onnx("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: Padding = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    storage_order: int = 0,
    strides: PerAxis = None,
    n_outputs: int,
) -> tuple[Tensor, ...]:
    lengths = x.shape[2:]
    windows = _windows(lengths, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    largest = pooling.max_pool(x.astype("f32"), windows).astype(x.dtype)
    if n_outputs == 1:
        return (largest,)
    indices = pooling.max_pool_indices(x, windows)
    if storage_order:  # by columns
        indices = ops.take(np.arange(math.prod(lengths)).reshape(lengths, order="F").ravel(), indices)
    planes = creation.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(lengths))
    return largest, indices + planes * math.prod(lengths)


@onnx("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: Padding = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    windows = _windows(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    return pooling.average_pool(x, windows, bool(count_include_pad))


@onnx("LpPool")
def norm_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: Padding = "NOTSET",
    ceil_mode: int = 0,
    dilations: PerAxis = None,
    p: int = 2,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    windows = _windows(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    return pooling.sum_pool(abs(x) ** p, windows) ** (1 / p)


@onnx("GlobalAveragePool")
def global_average(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdims=True)


@onnx("GlobalMaxPool")
def global_maximum(x: Tensor) -> Tensor:
    return x.max(list(range(2, x.ndim)), keepdims=True)


@onnx("GlobalLpPool")
def global_norm(x: Tensor, *, p: int = 2) -> Tensor:
    return (abs(x) ** p).sum(list(range(2, x.ndim)), keepdims=True) ** (1 / p)


@onnx("Col2Im")
def sum_patches(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    """x is (batch, channels * taps, windows). What falls into the padding goes to a pixel past the last."""
    n_pixels, targets, is_inside = math.prod(image_shape), np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for length, window in zip(image_shape, _windows(image_shape, block_shape, strides, pads, dilations), strict=True):
        places = window.places(length).T
        targets = np.kron(targets * length, np.ones_like(places)) + np.tile(places, targets.shape)
        is_inside = np.kron(is_inside, (places >= 0) & (places < length))
    patches = x.reshape(-1, targets.size).T
    indices = creation.asarray(np.where(is_inside, targets, n_pixels).reshape(-1, 1))
    pixels = scatter_slices(creation.zeros((n_pixels + 1, patches.shape[1])), indices, patches, reduction="add")
    return pixels[:-1].T.reshape(x.shape[0], -1, *image_shape)
