"""Ops on quantized integers, as they are defined. The importer gives their usual groups to our integer kernels."""

from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import manipulation
from ggml_cy.graphs.onnx.convolutions import Padding, PerAxis, convolution
from ggml_cy.graphs.onnx.operators import TYPES, onnx

Zero = Tensor | None
EXACT_LENGTH = 256  # f32 holds any sum of this many products of bytes


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point: one for all of x, one for each place along an axis, or one for each block."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return ops.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - manipulation.axis_of(x, axis)))


def _centred(x: Tensor, zero: Zero, axis: int, block_size: int = 0) -> Tensor:
    return x.astype("f32") if zero is None else x.astype("f32") - _spread(zero, x, axis, block_size).astype("f32")


@onnx("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """A cast from floats saturates."""
    codes = ops.round(x / _spread(scale, x, axis, block_size))
    if zero is None:
        return codes.astype(TYPES[output_dtype][1] if output_dtype else "u8")
    return (codes + _spread(zero, x, axis, block_size).astype("f32")).astype(zero.dtype)


@onnx("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Zero = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    return _centred(x, zero, axis, block_size) * _spread(scale, x, axis, block_size)


@onnx("DynamicQuantizeLinear")
def quantize_to_its_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = ops.minimum(x.min(), 0.0), ops.maximum(x.max(), 0.0)
    scale = ops.where(high > low, (high - low) / 255, 1.0)
    zero = ops.round(-low / scale).astype("u8")
    return quantize(x, scale, zero), scale, zero


@onnx("MatMulInteger")
def integer_product(a: Tensor, b: Tensor, a_zero: Zero = None, b_zero: Zero = None) -> Tensor:
    a, b, b_axis = _centred(a, a_zero, -2), _centred(b, b_zero, -1), max(b.ndim - 2, 0)
    runs = [slice(start, start + EXACT_LENGTH) for start in range(0, max(a.shape[-1], 1), EXACT_LENGTH)]
    parts = [(a[..., run] @ manipulation.along(b, b_axis, run)).astype("i32") for run in runs]
    return sum(parts[1:], parts[0])


@onnx("QLinearMatMul")
def quantized_product(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    product = integer_product(a, b, a_zero, b_zero)
    return quantize(product * (_spread(a_scale, product, -2) * _spread(b_scale, product, -1)), scale, zero)


@onnx("ConvInteger")
def integer_convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Zero = None,
    weight_zero: Zero = None,
    *,
    auto_pad: Padding = "NOTSET",
    dilations: PerAxis = None,
    group: int = 1,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Tensor:
    options: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = convolution(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), group=group, **options)
    return ops.round(sums).astype("i32")


@onnx("QLinearConv")
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Zero = None,
    **options: Any,
) -> Tensor:
    sums = integer_convolution(x, weight, x_zero, weight_zero, **options)
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    return quantize(sums * (x_scale * _spread(weight_scale, sums, 1)), scale, zero)
