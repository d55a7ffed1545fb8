"""Convolution over three axes, as one over two: the taps along the depth become more channels."""

from typing import Any

from ggml_cy import _core as ops
from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, ShapeError
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand
from ggml_cy.arrays.creation import LARGEST, asarray


def _per_axis(value: Any, name: str, least: int) -> list[int]:
    values = value if isinstance(value, tuple | list) else [value] * 3
    if len(values) != 3:
        raise ArgumentError(f"{name} must be one number or 3, got {value!r:.60}")
    return [checked_count(one, name, least, LARGEST) for one in values]


def conv_3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_2d` with a depth axis before the height, in `x` and in `weight`. `padding` goes on both sides."""
    x, weight = asarray(x), asarray(weight)
    if x.ndim not in (4, 5) or weight.ndim != 5:
        raise ShapeError(f"conv_3d: expected x with 4 or 5 axes and weights with 5, got {x.shape} and {weight.shape}")
    step, *strides = _per_axis(stride, "stride", 1)
    margin, *margins = _per_axis(padding, "padding", 0)
    gap, *gaps = _per_axis(dilation, "dilation", 1)
    batch, channels, depth, height, width = x.shape if x.ndim == 5 else (1, *x.shape)
    n_outputs, per_group, n_taps, *window = weight.shape
    n_planes = (depth + 2 * margin - gap * (n_taps - 1) - 1) // step + 1
    if n_planes < 1 or channels != per_group * checked_count(groups, "groups", 1):
        raise ShapeError(f"conv_3d: weights of shape {weight.shape} do not fit {x.shape}")

    planes = ops.pad(x.reshape(batch, channels, depth, height * width), [(0, 0), (0, 0), (margin, margin), (0, 0)])
    taps = [planes[:, :, gap * tap :: step][:, :, :n_planes] for tap in range(n_taps)]
    stacked = ops.concatenate([ops.swapaxes(tap, 1, 2) for tap in taps], -1)  # (batch, planes, channels, taps * pixels)
    images = stacked.reshape(batch * n_planes, channels * n_taps, height, width)
    filters = weight.reshape(n_outputs, per_group * n_taps, *window)
    y = ops.conv_2d(images, filters, bias, stride=strides, padding=margins, dilation=gaps, groups=groups)
    y = ops.swapaxes(y.reshape(batch, n_planes, *y.shape[1:]), 1, 2)
    return y if x.ndim == 5 else y[0]
