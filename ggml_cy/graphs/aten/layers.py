"""Products, norms and attention. The ops named "gg." stand for patterns of ATen's, which the importer finds."""

import math

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation, statistics
from ggml_cy.arrays.products import einsum
from ggml_cy.graphs.aten.shapes import with_axis
from ggml_cy.graphs.promotion import in_type
from ggml_cy.graphs.registry import aten, register


@register("gg.swiglu")
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return ops.glu(gate, up) if gate.shape == up.shape and up.ndim <= 4 else ops.silu(gate) * up


@aten("matmul", "mm", "bmm")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == "f32":
        return a @ b
    return einsum("...ij,...jk->...ik" if min(a.ndim, b.ndim) > 1 else "...j,j" if b.ndim == 1 else "j,...jk", a, b)


@aten("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(x, weight.T)
    return product if bias is None else product + bias


@aten("addmm")
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * in_type(alpha, a.dtype)
    if beta == 0:
        return product
    return product + (bias if beta == 1 else bias * in_type(beta, bias.dtype))


@register("gg.grouped_linear")
def grouped_linear(x: Tensor, experts: Tensor, ends: Tensor) -> Tensor:
    """The rows of x are sorted by expert, and each expert's rows stop at its end. Rows after the last give zeros."""
    rows = creation.arange(len(x))
    ids = statistics.searchsorted(ends[:-1], rows, "right")
    products = ops.mul_mat_id(experts, x, ids.astype("i32")[:, None])[:, 0]
    return ops.where(rows[:, None] < ends[-1], products, 0.0)


@register("transformers.grouped_mm_fallback", "aten._grouped_mm")
def grouped_product(x: Tensor, experts: Tensor, ends: Tensor | None, bias: Tensor | None = None, *_: object) -> Tensor:
    if ends is None or bias is not None or (x.ndim, experts.ndim) != (2, 3):
        raise UnsupportedError("a grouped product needs a matrix, a stack of matrices and offsets, and no bias")
    return grouped_linear(x, experts.mT, ends)


# ---- Norms


def _as_rows(x: Tensor, shape: list[int]) -> Tensor:
    if len(shape) == 1 and x.ndim <= 4:
        return x
    return x.reshape(math.prod(x.shape[: x.ndim - len(shape)]), math.prod(shape))


def _flat(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.flatten()


@aten("layer_norm")
def layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float, _: bool) -> Tensor:
    return ops.layer_norm(_as_rows(x, shape), _flat(weight), _flat(bias), eps=eps).reshape(x.shape)


@aten("rms_norm")
def rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> Tensor:
    floor = float(np.finfo(np.float32).eps) if eps is None else eps
    return ops.rms_norm(_as_rows(x, shape), _flat(weight), eps=floor).reshape(x.shape)


@register("gg.rms_norm")
def last_axis_rms_norm(x: Tensor, eps: float) -> Tensor:
    return ops.rms_norm(x, eps=eps) if x.ndim <= 4 else rms_norm(x, [x.shape[-1]], None, eps)


def _within_four_axes(x: Tensor) -> Tensor:
    return x if x.ndim <= 4 else x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


@aten("group_norm")
def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, _: bool) -> Tensor:
    return ops.group_norm(_within_four_axes(x), groups, weight, bias, eps=eps).reshape(x.shape)


@aten("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, _: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The other two results are the batch's statistics, which are empty when they are not used."""
    normed = ops.batch_norm(_within_four_axes(x), mean, variance, weight, bias, eps=eps).reshape(x.shape)
    return normed, creation.zeros(0), creation.zeros(0)


@aten("_native_batch_norm_legit.no_stats")
def norm_by_batch(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, is_training: bool, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    others = [0, *range(2, x.ndim)]
    mean, variance = x.mean(others), statistics.var(x, others)
    return batch_norm(x, weight, bias, mean, variance, momentum, eps)[0], mean, 1 / ops.sqrt(variance + eps)


@aten("_softmax")
def softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    return ops.softmax(with_axis(x), axis).reshape(x.shape)


@aten("_log_softmax")
def log_softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    return ops.log_softmax(with_axis(x), axis).reshape(x.shape)


# ---- Attention


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, is_causal: bool) -> Tensor:
    """Axes before the heads broadcast, and are folded into one."""
    rank = max(q.ndim, k.ndim, v.ndim, 0 if mask is None else mask.ndim)
    given = [x.reshape((1,) * (max(rank, 4) - x.ndim) + x.shape) for x in (q, k, v, mask) if x is not None]
    batch, n_heads = np.broadcast_shapes(*(x.shape[:-3] for x in given)), max(x.shape[-3] for x in given)
    n_kv_heads = max(x.shape[-3] for x in given[1:3])
    q, k, v, *masks = (
        ops.broadcast_to(x, (*batch, heads, *x.shape[-2:])).reshape(math.prod(batch), heads, *x.shape[-2:])
        for x, heads in zip(given, (n_heads, n_kv_heads, n_kv_heads, given[-1].shape[-3]), strict=False)
    )
    last_keys = np.arange(q.shape[-2]).clip(max=k.shape[-2] - 1) if is_causal else None  # lined up at the first key
    result = ops.attention(q, k, v, mask=masks[0] if masks else None, positions=last_keys, scale=scale)
    return result.reshape((*batch, *result.shape[1:])[-rank:])


@aten("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    **_: bool,
) -> Tensor:
    if dropout:
        raise UnsupportedError("attention has dropout; call the module's eval() first")
    return _attend(q, k, v, mask, scale, is_causal)


@register("gg.attention")
def written_out_attention(
    q: Tensor, keys: Tensor, v: Tensor, scale: float, biases: list[Tensor], hidden: list[Tensor]
) -> Tensor:
    """softmax(q @ keys * scale + biases) @ v, without the scores that some mask in `hidden` marks."""
    biases = [bias.astype("f32") for bias in biases]  # the kernel would take bools for which keys to see
    mask = sum(biases[1:], biases[0]) if biases else None
    for flags in hidden:
        mask = ops.where(flags, -math.inf, 0.0 if mask is None else mask)
    return _attend(q, manipulation.moveaxis(keys, -1, -2), v, mask, scale, False)
