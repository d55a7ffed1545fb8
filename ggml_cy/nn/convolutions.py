"""Convolutions, and the norms that go with them. They take (batch, channels, ...)."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from ggml_cy._base.checks import checked_fraction
from ggml_cy._base.errors import ArgumentError, ShapeError
from ggml_cy._core import Context, Tensor, assign, conv_1d, conv_2d, group_norm, square, stop_gradient
from ggml_cy.arrays.elementwise import rsqrt
from ggml_cy.graphs.modes import for_inference, training_random
from ggml_cy.nn import initial
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class _Convolution(Module):
    _n_axes: ClassVar[int]

    weight: Tensor
    bias: Tensor | None = None
    _: KW_ONLY
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(
        cls, n_inputs: int, n_outputs: int, kernel_size: int | tuple[int, ...], *, bias: bool = True, **options: Any
    ) -> Self:
        """With random variables, for those counts of channels. The options are `stride` and the others."""
        groups = options.get("groups", 1)
        n_inputs, n_outputs, groups = initial.sizes(n_inputs=n_inputs, n_outputs=n_outputs, groups=groups)
        if n_inputs % groups or n_outputs % groups:
            raise ArgumentError(f"{n_inputs} and {n_outputs} channels do not divide into {groups} groups")
        given = kernel_size if isinstance(kernel_size, tuple | list) else [kernel_size] * cls._n_axes
        if len(given) != cls._n_axes:
            raise ArgumentError(f"kernel_size must be one size, or {cls._n_axes}; got {kernel_size!r:.60}")
        taps = [initial.sizes(kernel_size=size)[0] for size in given]
        return cls(*initial.weight_and_bias((n_outputs, n_inputs // groups, *taps), bias), **options)

    def __call__(self, x: Tensor) -> Tensor:
        convolve = conv_1d if self._n_axes == 1 else conv_2d
        options = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}
        return convolve(x, self.weight, self.bias, **options)


@dataclass(frozen=True, eq=False)
class Conv1d(_Convolution):
    """See `conv_1d`."""

    _n_axes = 1


@dataclass(frozen=True, eq=False)
class Conv2d(_Convolution):
    """See `conv_2d`."""

    _n_axes = 2


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[1] != vector.size:
        raise ShapeError(f"expected (batch, {vector.size} channels, ...), got shape {x.shape}")
    return vector.reshape(-1, *[1] * (x.ndim - 2))


@dataclass(frozen=True, eq=False)
class GroupNorm(Module):
    """`group_norm`, then a gain and a bias for each channel."""

    weight: Tensor
    bias: Tensor
    n_groups: int
    eps: float = 1e-5

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(cls, n_groups: int, n_channels: int, *, eps: float = 1e-5) -> Self:
        """With variables of ones and zeros."""
        n_groups, n_channels = initial.sizes(n_groups=n_groups, n_channels=n_channels)
        if n_channels % n_groups:
            raise ArgumentError(f"{n_channels} channels do not divide into {n_groups} groups")
        return cls(initial.ones(n_channels), Context().zeros(n_channels), n_groups, initial.epsilon(eps))

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = _per_channel(self.weight, x), _per_channel(self.bias, x)
        normed = group_norm(x.reshape(*x.shape[:2], 1, math.prod(x.shape[2:])), self.n_groups, eps=self.eps)
        return normed.reshape(x.shape) * weight + bias


@dataclass(frozen=True, eq=False)
class BatchNorm(Module):
    """Brings each channel to mean 0 and variance 1, then applies a gain and a bias.

    In `training` it measures the batch, and each compute moves the running statistics towards that by `momentum`.
    Otherwise, or while its weight is frozen, it uses the running statistics.
    """

    _statistics = ("running_mean", "running_var")

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float = 1e-5
    momentum: float = 0.1

    def __post_init__(self) -> None:
        checked_fraction(self.momentum, "momentum")
        self.running_mean.trainable = self.running_var.trainable = False

    @classmethod
    def new(cls, n_channels: int, *, eps: float = 1e-5, momentum: float = 0.1) -> Self:
        """With variables of ones and zeros."""
        weight, variance = initial.ones(n_channels), initial.ones(n_channels)
        return cls(
            weight, Context().zeros(n_channels), Context().zeros(n_channels), variance, initial.epsilon(eps), momentum
        )

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = _per_channel(self.weight, x), _per_channel(self.bias, x)
        if not (training_random() and self.weight.trainable):
            mean, variance = _per_channel(self.running_mean, x), _per_channel(self.running_var, x)
            y = (x - mean) * (rsqrt(variance + self.eps) * weight) + bias
            return for_inference(y) if self.weight.trainable else y

        count, axes = x.size // weight.size, (0, *range(2, x.ndim))
        if count < 2:
            raise ShapeError(f"a batch norm needs several values of each channel to train, got shape {x.shape}")
        mean = x.mean(axes)
        centred = x - _per_channel(mean, x)
        variance = square(centred).mean(axes)
        writes = self._moved(self.running_mean, mean) + self._moved(self.running_var, variance * count / (count - 1))
        scale = rsqrt(variance + self.eps) + 0 * stop_gradient(writes)  # a write runs only if a result needs it
        return centred * (_per_channel(scale, x) * weight) + bias

    def _moved(self, running: Tensor, measured: Tensor) -> Tensor:
        return assign(running, running + (measured - running) * self.momentum)
