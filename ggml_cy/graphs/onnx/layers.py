"""Products, norms and attention. The ops named "gg." stand for patterns of ONNX's, which the importer finds."""

import math
from collections.abc import Callable
from typing import Literal

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, elementwise, manipulation, statistics
from ggml_cy.arrays.products import einsum
from ggml_cy.graphs.aten import layers as aten
from ggml_cy.graphs.onnx.operators import onnx
from ggml_cy.graphs.registry import register


@onnx("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return aten.matmul(a, b).astype(a.dtype)


@onnx("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    product = product if alpha == 1 else product * alpha
    if c is not None and beta != 0:
        product = product + (c if beta == 1 else c * beta)
    return product.astype(a.dtype)


@register("com.microsoft.FusedMatMul")
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    return matmul(a.mT if transA else a, b.mT if transB else b) * alpha


@onnx("Einsum")
def contract(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation.replace(" ", ""), *operands).astype(operands[0].dtype)


# ---- Softmax


def _hardmax(x: Tensor, axis: int) -> Tensor:
    is_first = ops.equal(ops.argmax(x, axis)[..., None], creation.arange(x.shape[axis]))
    return manipulation.moveaxis(is_first.astype("f32"), -1, axis)


def _along_one_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda x, *, axis=-1: function(x, axis)


def _over_the_last_axes(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda x, *, axis=1: function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), -1).reshape(x.shape)


for name, one in {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax, "Hardmax": _hardmax}.items():
    onnx(name)(_over_the_last_axes(one))
    onnx(name, since=13)(_along_one_axis(one))


@register("gg.softmax_attention")
def attention(
    q: Tensor, keys: Tensor, v: Tensor, scale: float, biases: list[Tensor], axis: int, flattens: bool, zeroes_nan: bool
) -> Tensor:
    """softmax(q @ keys * scale + biases) @ v. The importer knows no shapes, so the kernel may not suit them."""
    scores = sum(biases, matmul(q, keys) * scale)
    is_plain = min(q.ndim, keys.ndim, v.ndim) >= 2 and scores.shape[-2:] == (q.shape[-2], keys.shape[-1])
    if is_plain and axis in (-1, scores.ndim - 1) and scores.size and v.size:
        return aten.written_out_attention(q, keys, v, scale, biases, [])
    weights = (_over_the_last_axes if flattens else _along_one_axis)(ops.softmax)(scores, axis=axis)
    return matmul(ops.where(elementwise.isnan(weights), 0.0, weights) if zeroes_nan else weights, v)


# ---- Norms


def _last_axes(x: Tensor, axis: int) -> list[int]:
    return list(range(manipulation.axis_of(x, axis), x.ndim))


@onnx("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    n_outputs: int,
) -> tuple[Tensor, ...]:
    y = aten.layer_norm(x, list(x.shape[axis:]), None, None, epsilon, False) * scale
    y = y if bias is None else y + bias
    if n_outputs == 1:
        return (y,)
    axes = _last_axes(x, axis)
    return y, x.mean(axes, keepdims=True), 1 / ops.sqrt(statistics.var(x, axes, keepdims=True) + epsilon)


@register("gg.layer_norm")
def last_axis_layer_norm(x: Tensor, epsilon: float) -> Tensor:
    return aten.layer_norm(x, [x.shape[-1]], None, None, epsilon, False)


@register("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, None, None, Tensor]:
    total = x + skip if bias is None else x + bias + skip
    return ops.layer_norm(total, scale, shift, eps=epsilon), None, None, total


@onnx("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return aten.rms_norm(x, list(x.shape[axis:]), None, epsilon) * scale


@onnx("BatchNormalization", since=7)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[1] = 1,
) -> tuple[Tensor, ...]:
    if not training_mode:
        return aten.batch_norm(x, scale, bias, mean, variance, momentum, epsilon)[:1]
    others = [0, *range(2, x.ndim)]
    own = x.mean(others), statistics.var(x, others)
    running = (old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), own, strict=True))
    return aten.batch_norm(x, scale, bias, *own, momentum, epsilon)[0], *running


@onnx("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return aten.group_norm(x, x.shape[1], scale, bias, epsilon, False)


@onnx("GroupNormalization", since=21)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return aten.group_norm(x, num_groups, scale, bias, epsilon, False)


@onnx("LpNormalization")
def unit_length(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = abs(x).sum(axis, keepdims=True) if p == 1 else ops.sqrt((x * x).sum(axis, keepdims=True))
    return ops.where(ops.equal(length, 0), 0.0, x / length)


@onnx("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = ops.square(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))
    means = ops.avg_pool_2d(squares, (size, 1), stride=1, padding=[((size - 1) // 2, size // 2), (0, 0)])
    return x / (bias + alpha * means.reshape(x.shape)) ** beta
