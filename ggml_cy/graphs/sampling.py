"""Reading images between their pixels."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation


def cubic_weights(gap: Any, a: float, where: Any = np.where) -> Any:
    """Keys' kernel, for distances of up to 2."""
    return where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap * gap + 1, a * (gap - 1) * (gap - 2) * (gap - 2))


def filter_taps(
    places: NDArray[np.float64], cubic_a: float | None, widening: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The pixels around each place, which may lie outside the image, and their weights: both (places, taps).

    The filter is a triangle unless it is cubic. Against aliasing, it is widened by the factor that an image shrinks by.
    """
    radius = 1 if cubic_a is None else 2
    reach = math.ceil(radius * widening)
    pixels = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    gap = np.minimum(np.abs(places[:, None] - pixels) / widening, radius)
    return pixels, 1 - gap if cubic_a is None else cubic_weights(gap, cubic_a)


def filtered(x: Tensor, axis: int, pixels: NDArray[np.int64], weights: NDArray[np.float64]) -> Tensor:
    """The weights are scaled to a sum of 1, and the pixel at an edge also stands for those beyond it."""
    axis = manipulation.axis_of(x, axis)
    weights = (weights / weights.sum(1, keepdims=True)).reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
    pixels = pixels.clip(0, x.shape[axis] - 1)
    terms = [ops.take(x, pixels[:, tap], axis) * weights[:, tap] for tap in range(pixels.shape[1])]
    return sum(terms[1:], terms[0])


def _folded(places: Tensor, length: int, padding: str, align_corners: bool) -> Tensor:
    if padding == "reflection":
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        places = low + span - abs((places - low) % (2 * span) - span) if span else places * 0
    return places if padding == "zeros" else ops.clip(places, 0, length - 1)


def _grid_taps(
    coordinates: Tensor, length: int, n_taps: int, padding: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: each tap's pixels and weights."""
    places = (coordinates + 1) / 2 * (length - 1) if align_corners else ((coordinates + 1) * length - 1) / 2
    if n_taps < 4:  # a cubic filter folds only its taps
        places = _folded(places, length, padding, align_corners)
    first, taps = ops.round(places) if n_taps == 1 else ops.floor(places) - (n_taps // 2 - 1), []
    for tap in range(n_taps):
        gap, pixels = abs(first + tap - places), _folded(first + tap, length, padding, align_corners)
        weights = 1.0 if n_taps == 1 else 1 - gap if n_taps == 2 else cubic_weights(gap, -0.75, ops.where)
        is_inside = (pixels >= 0) & (pixels < length)
        taps.append((ops.where(is_inside, pixels, 0.0).astype("i64"), ops.where(is_inside, weights, 0.0)))
    return taps


def grid_sample(x: Tensor, grid: Tensor, n_taps: int, padding: str, align_corners: bool) -> Tensor:
    """x is (batch, channels, lengths...), and the grid (batch, places..., coordinates), with the last axis's first.

    1, 2 or 4 taps make it nearest, linear or cubic. `padding` is "zeros", "border" or "reflection".
    """
    batch, channels, *lengths = x.shape
    points = grid.reshape(batch, math.prod(grid.shape[1:-1]), len(lengths))
    axes = [_grid_taps(points[..., -1 - i], length, n_taps, padding, align_corners) for i, length in enumerate(lengths)]
    rows = x.reshape(batch, channels, math.prod(lengths)).mT.reshape(batch * math.prod(lengths), channels)
    terms = []
    for corner in itertools.product(*axes):
        index = creation.arange(batch)[:, None]
        for length, (pixels, _) in zip(lengths, corner, strict=True):
            index = index * length + pixels
        weights = math.prod((weights for _, weights in corner[1:]), start=corner[0][1])
        terms.append(ops.take(rows, index, 0) * weights[..., None])
    return sum(terms[1:], terms[0]).mT.reshape(batch, channels, *grid.shape[1:-1])
