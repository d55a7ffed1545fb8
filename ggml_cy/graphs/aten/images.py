"""Convolutions and pooling. Their kernels work in floats, so integers must be small enough to stay exact."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays.volumes import conv_3d
from ggml_cy.graphs.guards import Cause, guarded
from ggml_cy.graphs.registry import aten

EXACT = 2**24  # f32 holds every integer below this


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


def _window(size: list[int], stride: list[int], padding: list[int]) -> dict[str, Any]:
    return {"size": _each(size, 2), "stride": _each(stride or size, 2), "padding": _each(padding, 2)}


@aten("max_pool2d_with_indices")
def max_pool(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil_mode: bool
) -> tuple[Tensor, None]:
    if set(dilation) != {1}:
        raise UnsupportedError("a max pool with dilation")
    return ops.max_pool_2d(_as_floats(x), **_window(size, stride, padding), ceil_mode=ceil_mode), None


@aten("avg_pool2d")
def avg_pool(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], ceil_mode: bool, counts: bool, divisor: Any
) -> Tensor:
    if divisor is not None:
        raise UnsupportedError("an average pool with divisor_override")
    n_taps = math.prod(_each(size, 2))
    floats = _as_floats(x, EXACT / 16 / n_taps)
    means = ops.avg_pool_2d(floats, **_window(size, stride, padding), ceil_mode=ceil_mode, count_padding=counts)
    if x.dtype == "f32":
        return means
    return means + ops.sign(means) / (2 * n_taps)  # so that a whole mean is not cut down for its rounding error


aten("_adaptive_avg_pool2d")(ops.adaptive_avg_pool_2d)
aten("adaptive_max_pool2d")(lambda x, size: (ops.adaptive_max_pool_2d(x, size), None))
