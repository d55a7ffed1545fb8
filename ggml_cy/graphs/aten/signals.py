"""Short-time Fourier transforms. Their complex results are pairs along a last axis, for the few ops that take them."""

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, elementwise
from ggml_cy.graphs import fourier
from ggml_cy.graphs.registry import aten, register


@aten("stft")
def stft(
    x: Tensor,
    length: int,
    step: int | None,
    window_length: int | None,
    window: Tensor | None,
    is_normalized: bool,
    is_one_sided: bool | None,
    *_: object,
) -> Tensor:
    """(..., samples) to (..., bins, frames, 2). A short window lies in the middle of its frame."""
    window = creation.ones(window_length or length) if window is None else window
    before = (length - len(window)) // 2
    window = ops.pad(window, (before, length - len(window) - before)) * (length**-0.5 if is_normalized else 1)
    frames = fourier.frames_of(x, -1, length, step or length // 4) * window
    spectra = fourier.transform(frames[..., None], length, length if is_one_sided is False else length // 2 + 1)
    return ops.swapaxes(spectra, -2, -3)


@aten("view_as_real")
def as_pairs(pairs: Tensor) -> Tensor:
    return pairs


@register("gg.complex_abs")
def magnitude(pairs: Tensor) -> Tensor:
    return elementwise.hypot(pairs[..., 0], pairs[..., 1])


@register("gg.complex_angle")
def angle(pairs: Tensor) -> Tensor:
    return ops.arctan2(pairs[..., 1], pairs[..., 0])
