"""Resizing, one axis at a time."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.graphs import sampling
from ggml_cy.graphs.onnx.operators import Floats, Ints, onnx

Mode = Literal["nearest", "linear", "bilinear", "cubic"]
Places = NDArray[np.float64]
ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def _places(how: str, length: int, count: int, scale: float, region: tuple[float, float]) -> Places:
    """Where each new pixel lies among the old ones."""
    steps, exact = np.arange(count, dtype=np.float64), length * scale
    centres = (steps + 0.5) / scale - 0.5
    match how:
        case "half_pixel":
            return centres
        case "pytorch_half_pixel":
            return centres * (count > 1)
        case "half_pixel_symmetric":
            return centres + length / 2 * (1 - count / exact)
        case "tf_half_pixel_for_nn":
            return centres + 0.5
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (length - 1) / (count - 1) if count > 1 else steps
        case "tf_crop_and_resize":
            shares = steps / (count - 1) if count > 1 else steps + 0.5
            return (region[0] + shares * (region[1] - region[0])) * (length - 1)
    raise UnsupportedError(f"the coordinate transformation {how!r}")


def _targets(lengths: list[int], scales: Floats | None, sizes: Ints | None, policy: str) -> list[tuple[int, float]]:
    """Each axis's new length, and its scale."""
    if not sizes:
        pairs = zip(lengths, scales or (), strict=True)
        return [(int(np.float32(length) * np.float32(scale)), scale) for length, scale in pairs]
    scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(int(length * scale + 0.5), scale) for length in lengths]


@onnx("Resize", since=11)
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    y, is_outside = x, np.zeros((), bool)
    for i, (axis, (count, scale)) in enumerate(zip(axes, targets, strict=True)):
        length, region = x.shape[axis], (roi[i], roi[i + len(axes)]) if roi else (0.0, 1.0)
        places = _places(coordinate_transformation_mode, length, count, scale, region)
        if np.array_equal(places, np.arange(length)):
            continue
        if coordinate_transformation_mode == "tf_crop_and_resize":
            is_outside = is_outside | ((places < 0) | (places > length - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if mode == "nearest":
            rounded = ROUNDINGS[nearest_mode](places.astype(np.float32))
            y = ops.take(y, rounded.astype(np.int64).clip(0, length - 1), axis)
            continue
        widening = max(1 / scale, 1) if antialias else 1
        pixels, weights = sampling.filter_taps(places, cubic_coeff_a if mode == "cubic" else None, widening)
        if exclude_outside:
            weights = weights * ((pixels >= 0) & (pixels < length))
        y = sampling.filtered(y, axis, pixels, weights)
    if is_outside.any():
        y = ops.where(is_outside, extrapolation_value, y)
    return y if y.dtype == x.dtype else ops.round(y).astype(x.dtype)


@onnx("Resize", "Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: Mode = "nearest") -> Tensor:
    rounding = "floor" if min(scales) >= 1 else "ceil"
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)


@onnx("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    n_taps = {"nearest": 1, "linear": 2, "cubic": 4}[mode.removeprefix("bi")]
    return sampling.grid_sample(x, grid, n_taps, padding_mode, bool(align_corners)).astype(x.dtype)
