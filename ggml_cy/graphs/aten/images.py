"""Convolutions and pooling. Their kernels work in floats, so integers must be small enough to stay exact."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays.volumes import conv_3d
from ggml_cy.graphs import pooling
from ggml_cy.graphs.guards import Cause, guarded
from ggml_cy.graphs.pooling import Window
from ggml_cy.graphs.registry import aten

EXACT = 2**24  # f32 holds every integer below this
Sizes = list[int]


def _each(values: list[int], n_axes: int) -> list[int]:
    return values * n_axes if len(values) == 1 else values


def _as_floats(x: Tensor, limit: float = EXACT) -> Tensor:
    if x.dtype == "f32":
        return x
    floats = x.astype("f32")
    return guarded(floats, abs(floats) >= limit, Cause.INEXACT)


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
    kernels: list[Callable[..., Tensor]] = [ops.conv_1d, ops.conv_2d, conv_3d]
    if is_transposed:
        kernels = [ops.conv_transpose_1d, ops.conv_transpose_2d]
        options["output_padding"] = _each(output_padding, n_axes)
    convolve = functools.partial(kernels[n_axes - 1], **options)
    if x.dtype == "f32":
        return convolve(x, weight, bias)
    operands = [one.astype("f32") for one in (x, weight, bias) if one is not None]
    largest_sums = convolve(*map(abs, operands))
    return guarded(ops.round(convolve(*operands)), largest_sums >= EXACT, Cause.INEXACT)


def _windows(n_axes: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> list[Window]:
    per_axis = (_each(values, n_axes) for values in (size, stride or size, padding, padding, dilation))
    return [Window(*values, ceil_mode) for values in zip(*per_axis, strict=True)]  # type: ignore[call-arg]


def max_pool(n_axes: int, x: Tensor, *spacing: Any) -> tuple[Tensor, Tensor]:
    windows = _windows(n_axes, *spacing)
    return pooling.max_pool(_as_floats(x), windows), pooling.max_pool_indices(x, windows)


def avg_pool(
    n_axes: int, x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, counts: bool, divisor: Any
) -> Tensor:
    windows, n_taps = _windows(n_axes, size, stride, padding, [1], ceil_mode), math.prod(_each(size, n_axes))
    floats = _as_floats(x, EXACT / 16 / n_taps)
    means = pooling.sum_pool(floats, windows) / divisor if divisor else pooling.average_pool(floats, windows, counts)
    if x.dtype == "f32":
        return means
    # So that a whole mean is not cut down for its rounding error.
    return means + ops.sign(means) / (2 * max(n_taps, abs(divisor or 0)))


for count in 2, 3:
    aten(f"max_pool{count}d_with_indices")(functools.partial(max_pool, count))
    aten(f"avg_pool{count}d")(functools.partial(avg_pool, count))


def _adaptive_3d(pool: Callable[..., Tensor], x: Tensor, size: Sizes) -> Tensor:
    """Each plane, and then along the depth."""
    depth, height, width = size
    planes = pool(x.reshape(-1, *x.shape[-3:]), (height, width)).reshape(-1, x.shape[-3], height * width)
    return pool(planes, (depth, height * width)).reshape(*x.shape[:-3], *size)


aten("_adaptive_avg_pool3d")(functools.partial(_adaptive_3d, ops.adaptive_avg_pool_2d))
aten("adaptive_max_pool3d")(lambda x, size: (_adaptive_3d(ops.adaptive_max_pool_2d, x, size), None))
aten("_adaptive_avg_pool2d")(ops.adaptive_avg_pool_2d)
aten("adaptive_max_pool2d")(lambda x, size: (ops.adaptive_max_pool_2d(x, size), None))
