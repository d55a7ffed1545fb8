"""Fourier transforms."""

import numpy as np

from ggml_cy._core import Tensor
from ggml_cy.arrays import manipulation
from ggml_cy.graphs import fourier
from ggml_cy.graphs.onnx.operators import Int, onnx


def _from_one_side(x: Tensor, length: int) -> Tensor:
    """The real signal of a spectrum's first half. Each bin but the ends also stands for its mirror image."""
    x = x[..., : length // 2 + 1, :]
    bins = np.arange(x.shape[-2])[:, None]
    counts = np.where((bins == 0) | (2 * bins == length), 1.0, 2.0)
    return fourier.transform(x * counts, length, length, is_inverse=True)[..., :1]


@onnx("DFT", since=20)
def dft(
    x: Tensor, length: Int | None = None, axis: Int | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = -2 if axis is None else axis
    x = manipulation.moveaxis(x, axis, -2)
    if inverse and onesided:
        y = _from_one_side(x, length or 2 * (x.shape[-2] - 1))
    else:
        length = length or x.shape[-2]
        y = fourier.transform(x, length, length // 2 + 1 if onesided else length, bool(inverse))
    return manipulation.moveaxis(y, -2, axis)


@onnx("DFT", since=17)
def first_dft(x: Tensor, length: Int | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@onnx("STFT")
def stft(x: Tensor, step: Int, window: Tensor | None = None, length: Int | None = None, *, onesided: int = 1) -> Tensor:
    x = x if x.ndim == 3 else x[..., None]
    length = length or (x.shape[1] if window is None else len(window))
    frames = fourier.frames_of(x, 1, length, step)
    frames = frames if window is None else frames * window[:, None]
    return fourier.transform(frames, length, length // 2 + 1 if onesided else length)
