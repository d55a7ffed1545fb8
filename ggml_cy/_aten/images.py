"""Convolutions, pooling and resizing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._arrays.volumes import conv_3d
from ggml_cy._aten.registry import aten
from ggml_cy._core import Tensor, _resampled
from ggml_cy._errors import UnsupportedError


def _each(values: list[int], n_axes: int) -> list[int]:
    return values * n_axes if len(values) == 1 else values


@aten("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    n_axes = x.ndim - 2
    if n_axes > 2 and is_transposed:
        raise UnsupportedError("a transposed convolution over three axes")
    options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    options = {name: _each(values, n_axes) for name, values in options.items()} | {"groups": groups}
    if is_transposed:
        spread = ops.conv_transpose_1d if n_axes == 1 else ops.conv_transpose_2d
        return spread(x, weight, bias, output_padding=_each(output_padding, n_axes), **options)
    convolutions: list[Callable[..., Tensor]] = [ops.conv_1d, ops.conv_2d, conv_3d]
    return convolutions[n_axes - 1](x, weight, bias, **options)


def _window(size: list[int], stride: list[int], padding: list[int]) -> dict[str, Any]:
    return {"size": _each(size, 2), "stride": _each(stride or size, 2), "padding": _each(padding, 2)}


@aten("max_pool2d_with_indices")
def max_pool(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil_mode: bool
) -> tuple[Tensor, None]:
    if set(dilation) != {1}:
        raise UnsupportedError("a max pool with dilation")
    return ops.max_pool_2d(x, **_window(size, stride, padding), ceil_mode=ceil_mode), None


@aten("avg_pool2d")
def avg_pool(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], ceil_mode: bool, counts: bool, divisor: Any
) -> Tensor:
    if divisor is not None:
        raise UnsupportedError("an average pool with divisor_override")
    return ops.avg_pool_2d(x, **_window(size, stride, padding), ceil_mode=ceil_mode, count_padding=counts)


aten("_adaptive_avg_pool2d")(ops.adaptive_avg_pool_2d)
aten("adaptive_max_pool2d")(lambda x, size: (ops.adaptive_max_pool_2d(x, size), None))


def _resize(mode: str, x: Tensor, size: list[int] | None, align_corners: bool, factors: list[float] | None) -> Tensor:
    lengths = x.shape[-2:]
    exact: Sequence[float] = size or [length * factor for length, factor in zip(lengths, factors or (), strict=True)]
    if align_corners or all(count % 1 == 0 for count in exact):
        return ops.interpolate(x, list(map(int, exact)), mode=mode, align_corners=align_corners)
    for axis, count, factor in zip((-2, -1), exact, factors or (), strict=True):  # the factor places the samples
        steps, scale = np.arange(int(count), dtype=np.float32), np.float32(1 / factor)
        if mode == "nearest":
            x = ops.take(x, (steps * scale).astype(np.int64).clip(max=x.shape[axis] - 1), axis)
        else:
            x = _resampled(x, axis, (steps + np.float32(0.5)) * scale - np.float32(0.5), mode)
    return x


aten("upsample_nearest2d.vec")(lambda x, size, factors: _resize("nearest", x, size, False, factors))
aten("upsample_bilinear2d.vec")(functools.partial(_resize, "bilinear"))
aten("upsample_bicubic2d.vec")(functools.partial(_resize, "bicubic"))
