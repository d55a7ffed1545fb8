"""Convolutions and pooling."""

from collections.abc import Callable
from typing import Any

from ggml_cy import _core as ops
from ggml_cy._arrays.volumes import conv_3d
from ggml_cy._aten.registry import aten
from ggml_cy._core import Tensor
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
