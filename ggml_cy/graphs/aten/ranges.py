"""Evenly spaced numbers. They are often cut to indices, where the last bit decides, so they round as in PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand, creation
from ggml_cy.graphs.promotion import INTEGERS
from ggml_cy.graphs.registry import aten


@aten("arange.start_step")
def arange(start: float, end: float, step: float, *, dtype: str | None) -> Tensor:
    if dtype == "i64":
        return creation.arange(int(start), int(end), int(step))
    if dtype in INTEGERS and (start % 1 or step % 1):
        raise UnsupportedError(f"a range of {dtype} with a start or a step that is not whole")
    return creation.arange(start, end, step)


def _spaced(start: Any, end: Any, count: int) -> NDArray[Any]:
    """Each half is counted from its own end. A product and its sum are rounded once, as by a fused multiply-add."""
    step = np.longdouble((end - start) / type(start)(max(count - 1, 1)))
    places = np.arange(count)
    is_from_start = places < max(count // 2, 1)
    return np.where(is_from_start, start + step * places, end - step * places[::-1]).astype(type(start))


def _spaced_for(dtype: str | None, start: float, end: float, count: int) -> NDArray[Any]:
    if dtype in (None, "f32"):
        return _spaced(np.float32(start), np.float32(end), count)
    return _spaced(np.float64(int(start)), np.float64(int(end)), count)


def _constant(values: NDArray[Any], dtype: str | None) -> Tensor:
    return creation.asarray(values.astype(np.float32 if dtype in (None, "f32") else np.int64))


@aten("linspace")
def linspace(start: float, end: float, count: int, *, dtype: str | None) -> Tensor:
    return _constant(_spaced_for(dtype, start, end, count), dtype)


@aten("logspace")
def logspace(start: float, end: float, count: int, base: float, *, dtype: str | None) -> Tensor:
    with np.errstate(all="ignore"):
        return _constant(base ** _spaced_for(dtype, start, end, count).astype(np.float64), dtype)


@aten("linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor")
def linspace_between(start: Operand, end: Operand, count: int, *, dtype: str | None) -> Tensor:
    if dtype not in (None, "f32"):
        raise UnsupportedError("a range of integers between tensors would need f64; give its ends as numbers")
    first, last = creation.asarray(start, "f32"), creation.asarray(end, "f32")
    step, places = (last - first) / max(count - 1, 1), np.arange(count)
    return ops.where(places < max(count // 2, 1), first + step * places, last - step * places[::-1])


@aten("logspace.Tensor_Tensor", "logspace.Tensor_Scalar", "logspace.Scalar_Tensor")
def logspace_between(start: Operand, end: Operand, count: int, base: float, *, dtype: str | None) -> Tensor:
    return ops.power(base, linspace_between(start, end, count, dtype=dtype))
