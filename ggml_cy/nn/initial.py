"""The variables of new layers, with PyTorch's distributions."""

import math

import numpy as np

from ggml_cy._base.checks import checked_count, checked_flag, checked_non_negative
from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor
from ggml_cy.arrays.random import shared_generator

LARGEST_SIZE = 2**62


def sizes(**named: int) -> tuple[int, ...]:
    return tuple(checked_count(size, name, 1, LARGEST_SIZE) for name, size in named.items())


def epsilon(eps: float) -> float:
    return checked_non_negative(eps, "eps")


def check_is_weight(layer: object, weight: object) -> None:
    """For those who call a constructor as they would PyTorch's."""
    if isinstance(weight, int | np.integer):
        kind = type(layer).__name__
        raise DTypeError(f"{kind} takes its weights; {kind}.new takes sizes, and makes them")


def uniform(shape: tuple[int, ...], bound: float) -> Tensor:
    variable = Context().zeros(shape)
    values = variable.numpy()
    shared_generator().random(dtype=np.float32, out=values)
    values -= 0.5
    values *= 2 * bound
    return variable


def normal(shape: tuple[int, ...], std: float) -> Tensor:
    variable = Context().zeros(shape)
    values = variable.numpy()
    shared_generator().standard_normal(dtype=np.float32, out=values)
    values *= std
    return variable


def ones(size: int) -> Tensor:
    variable = Context().zeros(checked_count(size, "size", 1))
    variable.numpy().fill(1)
    return variable


def weight_and_bias(shape: tuple[int, ...], has_bias: bool) -> tuple[Tensor, Tensor | None]:
    """The first axis counts the outputs."""
    has_bias, bound = checked_flag(has_bias, "bias"), math.prod(shape[1:]) ** -0.5
    return uniform(shape, bound), uniform(shape[:1], bound) if has_bias else None
