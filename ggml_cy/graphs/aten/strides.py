"""Views by strides. They depend on how PyTorch lays a tensor out, so the importer adds that as `layout`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.graphs.registry import aten

Layout = tuple[list[int], int]  # the strides and the offset


def _addresses(shape: Any, strides: list[int], offset: int) -> NDArray[np.int64]:
    grids = np.indices(shape, sparse=True)
    return sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), np.full(shape, offset))


def _elements(x: Tensor, shape: list[int], strides: list[int], offset: int | None, layout: Layout) -> NDArray[Any]:
    """Which of x's each element of the view is."""
    own, wanted = (
        _addresses(x.shape, *layout).ravel(),
        _addresses(shape, strides, layout[1] if offset is None else offset),
    )
    order = np.argsort(own, kind="stable")
    found = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
    if not np.array_equal(own[found], wanted):
        raise UnsupportedError("as_strided reads memory that is not a part of its tensor")
    return found


@aten("as_strided")
def strided(x: Tensor, shape: list[int], strides: list[int], offset: int | None, *, layout: Layout) -> Tensor:
    elements = _elements(x, shape, strides, offset, layout)
    return x.reshape(shape) if np.array_equal(elements.ravel(), np.arange(x.size)) else ops.take(x, elements)


@aten("as_strided_scatter")
def write_strided(
    x: Tensor, source: Tensor, shape: list[int], strides: list[int], offset: int | None, *, layout: Layout
) -> Tensor:
    places = _elements(x, shape, strides, offset, layout).reshape(-1, 1)
    return ops.scatter_nd(x.flatten(), places, source.astype(x.dtype).flatten()).reshape(x.shape)
