"""Fourier transforms as products with a matrix. A complex number is a last axis of two."""

import numpy as np

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays.creation import asarray

LONGEST = 8192  # the matrix then takes 1 GB at most


def transform(x: Tensor, length: int, n_bins: int, is_inverse: bool = False) -> Tensor:
    """(..., samples, 1 or 2) to (..., n_bins, 2). The samples are cut to `length`, or count as padded with zeros."""
    if length > LONGEST:
        raise UnsupportedError(f"a Fourier transform can have up to {LONGEST} samples, got {length}")
    x = x[..., :length, :]
    *batch, n_samples, n_parts = x.shape
    roots = np.exp((2j if is_inverse else -2j) * np.pi * np.arange(length) / length)
    # A negative real bin has the phase pi, but PyTorch's export of atan2 gives -pi unless it is above the axis.
    roots *= 1 - 1e-14j
    roots = (roots / length if is_inverse else roots).astype(np.complex64)
    factors = roots[np.outer(np.arange(n_bins), np.arange(n_samples)) % length]
    by_part = np.stack([factors, factors * 1j][:n_parts], -1)  # (bins, samples, parts)
    matrix = np.stack([by_part.real, by_part.imag], 1).reshape(2 * n_bins, n_samples * n_parts)
    return (x.reshape(-1, n_samples * n_parts) @ asarray(matrix).T).reshape(*batch, n_bins, 2)


def frames_of(x: Tensor, axis: int, length: int, step: int) -> Tensor:
    """The axis becomes (frames, length)."""
    return ops.take(x, np.arange(0, x.shape[axis] - length + 1, step)[:, None] + np.arange(length), axis)
