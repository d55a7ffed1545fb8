"""Resizing the last two axes. Where the samples lie, and how they are rounded, is as in PyTorch's CPU kernels."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor, _resampled
from ggml_cy.graphs import sampling
from ggml_cy.graphs.registry import aten

WEIGHT_LIMIT = 2**15  # the weights of uint8 pixels are int16
SMALL = 128  # up to this height plus width, nearest ignores a factor that keeps a size or doubles it


def _targets(x: Tensor, size: list[int] | None, factors: list[float] | None) -> list[tuple[int, int, float]]:
    """For the width, then the height: the axis, its new size, and the distance between samples.

    A factor decides that distance, even where the size had to be rounded down.
    """
    targets = []
    for axis in (-1, -2):
        if factors:
            targets.append((axis, int(x.shape[axis] * factors[axis]), 1 / factors[axis]))
        elif size:
            targets.append((axis, size[axis], x.shape[axis] / max(size[axis], 1)))
    return targets


@aten("upsample_nearest2d.vec")
def nearest(x: Tensor, size: list[int] | None, factors: list[float] | None) -> Tensor:
    targets, picks, is_even = _targets(x, size, factors), {}, True
    is_small = sum(count for _, count, _ in targets) <= SMALL
    for axis, count, distance in targets:
        length, steps = x.shape[axis], np.arange(count)
        if is_small and count in (length, 2 * length):
            distance = length / count
        places = (steps.astype(np.float32) * np.float32(distance)).astype(np.int64)
        picks[axis] = places.clip(max=length - 1)
        is_even &= count % length == 0 and np.array_equal(picks[axis], steps * length // count)
    if is_even and x.dtype == "f32":  # one kernel, which is faster
        return ops.interpolate(x, (len(picks[-2]), len(picks[-1])))
    return ops.take(ops.take(x, picks[-1], -1), picks[-2], -2)


def _places(length: int, count: int, distance: float, align_corners: bool, dtype: Any) -> NDArray[Any]:
    steps = np.arange(count, dtype=dtype)
    if align_corners:
        return steps * dtype((length - 1) / max(count - 1, 1))
    return (steps + dtype(0.5)) * dtype(distance) - dtype(0.5)


def _taps(places: NDArray[np.float64], length: int, mode: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The pixels that each sample mixes, and their weights: both (samples, taps)."""
    if mode == "bilinear":
        places = np.maximum(places, 0)
    offsets = np.arange(2) if mode == "bilinear" else np.arange(-1, 3)
    pixels = np.floor(places).astype(np.int64)[:, None] + offsets
    gap = np.abs(places[:, None] - pixels)
    weights = 1 - gap
    if mode == "bicubic":  # Keys' kernel, with a = -0.75
        weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)

    # The pixel at an edge also stands for those beyond it, and its weights are summed before they are rounded.
    pixels = pixels.clip(0, length - 1)
    for tap in range(1, len(offsets)):
        is_repeat = pixels[:, tap] == pixels[:, tap - 1]
        weights[is_repeat, tap] += weights[is_repeat, tap - 1]
        weights[is_repeat, tap - 1] = 0
    return pixels, weights


def _resampled_pixels(x: Tensor, axis: int, places: NDArray[np.float64], mode: str) -> Tensor:
    """In fixed point, and rounded to whole pixels. The sums stay under 2 ** 24, so f32 holds them exactly."""
    pixels, weights = _taps(places, x.shape[axis], mode)
    unit = 1
    while weights.max() * 2 * unit + 0.5 < WEIGHT_LIMIT:
        unit *= 2
    weights = np.trunc(weights * unit + np.copysign(0.5, weights))
    if axis == -2:
        weights = weights[..., None]
    total = sum(ops.take(x, pixels[:, tap], axis) * weights[:, tap] for tap in range(pixels.shape[1]))
    return ops.clip(ops.floor((total + unit / 2) / unit), 0, 255)


def _smooth(mode: str, x: Tensor, size: list[int] | None, align_corners: bool, factors: list[float] | None) -> Tensor:
    targets, has_pixels = _targets(x, size, factors), x.dtype == "u8"
    are_sizes_exact = not factors or all(x.shape[axis] * factors[axis] == count for axis, count, _ in targets)
    if not has_pixels and (align_corners or are_sizes_exact):
        return ops.interpolate(x, [count for _, count, _ in targets[::-1]], mode=mode, align_corners=align_corners)

    x = x.astype("f32")
    for axis, count, distance in targets:
        length = x.shape[axis]
        if count == length and (has_pixels or mode == "bilinear"):
            continue
        if has_pixels:
            x = _resampled_pixels(x, axis, _places(length, count, distance, align_corners, np.float64), mode)
        else:
            x = _resampled(x, axis, _places(length, count, distance, align_corners, np.float32), mode)
    return x


aten("upsample_bilinear2d.vec")(functools.partial(_smooth, "bilinear"))
aten("upsample_bicubic2d.vec")(functools.partial(_smooth, "bicubic"))


def _antialiased(
    cubic_a: float | None, x: Tensor, size: list[int], align_corners: bool, *factors: float | None
) -> Tensor:
    if x.dtype != "f32":
        raise UnsupportedError("antialiased resizing of integers; cast them to floats first")
    for axis in -1, -2:
        length, count, factor = x.shape[axis], size[axis], factors[axis]
        distance = 1 / factor if factor else length / count
        if align_corners:
            distance = (length - 1) / (count - 1) if count > 1 else 0
        if count != length:
            pixels, weights = sampling.filter_taps((np.arange(count) + 0.5) * distance - 0.5, cubic_a, max(distance, 1))
            x = sampling.filtered(x, axis, pixels, weights * ((pixels >= 0) & (pixels < length)))
    return x


aten("_upsample_bilinear2d_aa")(functools.partial(_antialiased, None))
aten("_upsample_bicubic2d_aa")(functools.partial(_antialiased, -0.5))


@aten("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return sampling.grid_sample(x, grid, (2, 1, 4)[mode], ("zeros", "border", "reflection")[padding], align_corners)
