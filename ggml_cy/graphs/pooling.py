"""Pooling over any number of last axes, with dilation and with indices. The core's kernels serve where they can."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._base.errors import ShapeError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation


class Window(NamedTuple):
    """Along one axis."""

    size: int
    stride: int
    before: int
    after: int
    dilation: int
    rounds_up: bool  # a last window may hang over the padding, if it starts before that

    def places(self, length: int) -> NDArray[np.int64]:
        """(windows, taps). Those in the padding are out of range."""
        room = length + self.before + self.after - self.dilation * (self.size - 1) - 1
        count = (room + (self.stride - 1) * self.rounds_up) // self.stride + 1
        if self.rounds_up and (count - 1) * self.stride >= length + self.before:
            count -= 1
        if count < 1 or min(self.size, self.stride, self.dilation) < 1:
            raise ShapeError(f"a window of {self.size} does not fit an axis of {length}")
        return np.arange(count)[:, None] * self.stride - self.before + np.arange(self.size) * self.dilation


def _suit_kernels(x: Tensor, windows: Sequence[Window]) -> bool:
    are_plain = all(one.dilation == 1 and max(one.before, one.after) < one.size for one in windows)
    return are_plain and len(windows) <= 2 and x.ndim <= 4


def _by_kernel(x: Tensor, windows: Sequence[Window], takes_maximum: bool, **options: bool) -> Tensor:
    kernels = (ops.max_pool_1d, ops.max_pool_2d) if takes_maximum else (ops.avg_pool_1d, ops.avg_pool_2d)
    sizes, strides = [one.size for one in windows], [one.stride for one in windows]
    padding = [(one.before, one.after) for one in windows]
    return kernels[len(windows) - 1](
        x, sizes, stride=strides, padding=padding, ceil_mode=windows[0].rounds_up, **options
    )


def _taps(x: Tensor, axis: int, places: NDArray[np.int64], fill: float) -> Tensor:
    """The axis, which is negative, becomes (windows, taps)."""
    is_inside = (places >= 0) & (places < x.shape[axis])
    taken = ops.take(x, places * is_inside, axis)
    return ops.where(is_inside.reshape(places.shape + (1,) * (-1 - axis)), taken, fill)


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    if _suit_kernels(x, windows):
        return _by_kernel(x, windows, takes_maximum=True)
    for axis, window in enumerate(windows, -len(windows)):
        x = _taps(x, axis, window.places(x.shape[axis]), -math.inf).max(axis)
    return x


def max_pool_indices(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Of the first largest element of each window, counted through the pooled axes."""
    lengths = x.shape[-len(windows) :]
    indices = ops.broadcast_to(creation.arange(math.prod(lengths)).reshape(lengths), x.shape)
    for axis, window in reversed(list(enumerate(windows, -len(windows)))):
        places = window.places(x.shape[axis])
        is_inside = (places >= 0) & (places < x.shape[axis])
        places = np.where(is_inside, places, np.take_along_axis(places, is_inside.argmax(1)[:, None], 1))
        taps, their_indices = ops.take(x, places, axis), ops.take(indices, places, axis)
        best = ops.argmax(taps, axis, keepdims=True)
        x, indices = taps.max(axis), manipulation.take_along_axis(their_indices, best, axis).squeeze(axis)
    return indices


def sum_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    for axis, window in enumerate(windows, -len(windows)):
        x = _taps(x, axis, window.places(x.shape[axis]), 0.0).sum(axis)
    return x


def average_pool(x: Tensor, windows: Sequence[Window], counts_padding: bool) -> Tensor:
    if _suit_kernels(x, windows):
        return _by_kernel(x, windows, takes_maximum=False, count_padding=counts_padding)
    counts = np.ones((), np.float32)
    for length, window in zip(x.shape[-len(windows) :], windows, strict=True):
        low, high = (-window.before, length + window.after) if counts_padding else (0, length)
        places = window.places(length)
        counts = np.multiply.outer(counts, ((places >= low) & (places < high)).sum(1, np.float32))
    return sum_pool(x, windows) / counts
