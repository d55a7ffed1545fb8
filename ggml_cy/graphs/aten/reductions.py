"""Reductions and sorting. An empty list of axes means all of them."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, elementwise, statistics
from ggml_cy.arrays.manipulation import take_along_axis
from ggml_cy.graphs.aten.shapes import with_axis
from ggml_cy.graphs.promotion import cast, promoted
from ggml_cy.graphs.registry import aten


def _axes(x: Tensor, axes: Any) -> Any:
    return None if axes == [] or not x.ndim else axes


def _reduce(
    reduction: Callable[..., Tensor], x: Tensor, axes: Any = None, keep: bool = False, *, dtype: str | None = None
) -> Tensor:
    return reduction(cast(x, dtype or x.dtype), _axes(x, axes), keepdims=keep)


REDUCTIONS: dict[Callable[..., Tensor], tuple[str, ...]] = {
    ops.sum: ("sum", "sum.dim_IntList"),
    ops.mean: ("mean", "mean.dim"),
    ops.max: ("max", "amax"),
    ops.min: ("min", "amin"),
    ops.argmax: ("argmax",),
    statistics.argmin: ("argmin",),
    statistics.prod: ("prod", "prod.dim_int"),
    statistics.any: ("any", "any.dim"),
    statistics.logsumexp: ("logsumexp",),
}
for reduction, names in REDUCTIONS.items():
    aten(*names)(functools.partial(_reduce, reduction))


@aten("any.dims")
def any_over(x: Tensor, axes: list[int] | None, keep: bool) -> Tensor:
    """The one op for which an empty list means no axes."""
    return x.astype("bool") if axes == [] else _reduce(statistics.any, x, axes, keep)


@aten("max.dim")
def largest(x: Tensor, axis: int, keep: bool) -> tuple[Tensor, Tensor]:
    return _reduce(ops.max, x, axis, keep), _reduce(ops.argmax, x, axis, keep)


@aten("min.dim")
def smallest(x: Tensor, axis: int, keep: bool) -> tuple[Tensor, Tensor]:
    return _reduce(ops.min, x, axis, keep), _reduce(statistics.argmin, x, axis, keep)


@aten("var.correction")
def variance(x: Tensor, axes: Any, *, correction: float | None, keepdim: bool) -> Tensor:
    return statistics.var(x, _axes(x, axes), ddof=1 if correction is None else correction, keepdims=keepdim)


@aten("var_mean.correction")
def variance_and_mean(x: Tensor, axes: Any, *, correction: float | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return variance(x, axes, correction=correction, keepdim=keepdim), _reduce(ops.mean, x, axes, keepdim)


@aten("linalg_vector_norm")
def norm(x: Tensor, order: float, axes: Any, keep: bool, *, dtype: str | None) -> Tensor:
    if abs(order) == float("inf"):
        return _reduce(ops.max if order > 0 else ops.min, abs(x), axes, keep)
    if order in (0, 1):
        return _reduce(ops.sum, abs(x) if order else x != 0, axes, keep)
    total = _reduce(ops.sum, abs(x) ** order, axes, keep)
    return elementwise.root_of_squares(total) if order == 2 else total ** (1 / order)


@aten("cumsum")
def cumsum(x: Tensor, axis: int, *, dtype: str | None) -> Tensor:
    return ops.cumsum(with_axis(cast(x, dtype or x.dtype)), axis).reshape(x.shape)


@aten("cumprod")
def cumprod(x: Tensor, axis: int, *, dtype: str | None) -> Tensor:
    return statistics.cumprod(with_axis(cast(x, dtype or x.dtype)), axis).reshape(x.shape)


@aten("sort", "sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool = True) -> tuple[Tensor, Tensor]:
    order = ops.argsort(with_axis(x), dim, descending=descending)
    return take_along_axis(with_axis(x), order, dim).reshape(x.shape), order.reshape(x.shape)


@aten("topk")
def top_k(x: Tensor, k: int, axis: int, wants_largest: bool, is_sorted: bool) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x, creation.zeros((), "i64")
    keys = x
    if not wants_largest:  # NaN counts as the largest, so it must come last
        keys = ops.where(elementwise.isnan(x), -math.inf, -x) if x.dtype == "f32" else ~x
    order = ops.top_k(keys, k, axis)
    return take_along_axis(x, order, axis), order


@aten("bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    boundaries, x = promoted(boundaries, x)
    return statistics.searchsorted(boundaries, x, "right" if right else "left")


@aten("histc")
def histogram(x: Tensor, n_bins: int, least: float, most: float) -> Tensor:
    values = x.flatten().astype("f32")
    low, high = (values.min(), values.max()) if least == most else (creation.asarray(least), creation.asarray(most))
    margin = ops.equal(low, high)
    low, high = low - margin, high + margin
    bins = ops.minimum(((values - low) * n_bins / (high - low)).astype("i64"), n_bins - 1)
    is_inside = (values >= low) & (values <= high)
    return ops.scatter_nd(creation.zeros(n_bins), bins[:, None], is_inside.astype("f32"), reduce="add")


@aten("searchsorted.Tensor", "searchsorted.Scalar")
def search(ordered: Tensor, x: Any, *, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None) -> Tensor:
    ordered, x = promoted(ordered if sorter is None else take_along_axis(ordered, sorter), creation.asarray(x))
    is_right = right or side == "right"
    if ordered.ndim == 1:
        return statistics.searchsorted(ordered, x, "right" if is_right else "left")
    rows, values = ordered[..., None, :], x[..., None]
    return (~(rows > values if is_right else rows >= values)).sum(-1)


@aten("median.dim")
def median(x: Tensor, axis: int, keep: bool) -> tuple[Tensor, Tensor]:
    """The lower of two in the middle, or the first NaN."""
    lines = with_axis(x)
    place = ops.take(ops.argsort(lines, axis), [(lines.shape[axis] - 1) // 2], axis)
    if x.dtype == "f32":
        is_nan = elementwise.isnan(lines)
        place = ops.where(statistics.any(is_nan, axis, keepdims=True), ops.argmax(is_nan, axis, keepdims=True), place)
    values = take_along_axis(lines, place, axis)
    return (values, place) if keep and x.ndim else (values.squeeze(axis), place.squeeze(axis))


@aten("median")
def median_of_all(x: Tensor) -> Tensor:
    return median(x.flatten(), 0, False)[0] if x.size else creation.asarray(math.nan)


@aten("_cdist_forward")
def distances(a: Tensor, b: Tensor, order: float, _: int | None) -> Tensor:
    differences = a[..., :, None, :] - b[..., None, :, :]
    return norm(differences, order, [-1], False, dtype=None) if a.shape[-1] else differences.sum(-1)
