"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation, statistics
from ggml_cy.arrays.manipulation import along
from ggml_cy.graphs.aten import reductions as aten
from ggml_cy.graphs.onnx.operators import Int, Ints, onnx
from ggml_cy.graphs.promotion import INTEGERS, cast

Reduction = Callable[..., Tensor]


def _extreme(reduction: Reduction, is_largest: bool) -> Reduction:
    """That of nothing is the other end of the type's range."""

    def reduce(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        if x.size:
            return reduction(x, axes, keepdims=keepdims)
        ends: Any = (False, True) if x.dtype == "bool" else (-math.inf, math.inf)
        if x.dtype in INTEGERS:
            ends = np.iinfo(INTEGERS[x.dtype]).min, np.iinfo(INTEGERS[x.dtype]).max
        return creation.full(ops.sum(x, axes, keepdims=keepdims).shape, ends[not is_largest], x.dtype)

    return reduce


def _log_sum_exp(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return statistics.logsumexp(x, axes, keepdims=keepdims) if x.size else ops.log(x.sum(axes, keepdims=keepdims))


REDUCTIONS: dict[str, Reduction] = {
    "Sum": ops.sum,
    "Mean": ops.mean,
    "Prod": statistics.prod,
    "Max": _extreme(ops.max, is_largest=True),
    "Min": _extreme(ops.min, is_largest=False),
    "L1": lambda x, axes, keepdims: abs(x).sum(axes, keepdims=keepdims),
    "L2": lambda x, axes, keepdims: ops.sqrt((x * x).sum(axes, keepdims=keepdims)),
    "SumSquare": lambda x, axes, keepdims: (x * x).sum(axes, keepdims=keepdims),
    "LogSum": lambda x, axes, keepdims: ops.log(x.sum(axes, keepdims=keepdims)),
    "LogSumExp": _log_sum_exp,
}


def _reducing(reduction: Reduction) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):  # each element is reduced alone
            return cast(reduction(x[..., None], [-1], keepdims=False), x.dtype)
        return cast(reduction(x, axes or list(range(x.ndim)), keepdims=bool(keepdims)), x.dtype)

    return reduce


for name, one in REDUCTIONS.items():
    onnx(f"Reduce{name}")(_reducing(one))


def _locating(reduction: Reduction) -> Callable[..., Tensor]:
    def locate(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = reduction(ops.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims)).astype("i64")
        return x.shape[axis] - 1 - found if select_last_index else found

    return locate


onnx("ArgMax")(_locating(ops.argmax))
onnx("ArgMin")(_locating(statistics.argmin))


def _running(accumulate: Callable[[Tensor, int], Tensor], start: int) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = manipulation.axis_of(x, axis)
        terms = ops.flip(x, axis) if reverse else x
        if exclusive:
            first = creation.full_like(along(terms, axis, slice(1)), start)
            terms = ops.concatenate([first, along(terms, axis, slice(-1))], axis)
        totals = accumulate(terms, axis).astype(x.dtype)
        return ops.flip(totals, axis) if reverse else totals

    return run


onnx("CumSum")(_running(ops.cumsum, 0))
onnx("CumProd")(_running(statistics.cumprod, 1))


@onnx("TopK")
def top_k(x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, places = aten.top_k(x, k, axis, bool(largest), bool(sorted))
    return values, places.astype("i64")
