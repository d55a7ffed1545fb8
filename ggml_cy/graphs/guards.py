"""Raising for the values that PyTorch raises for.

The one thing that every backend checks as it computes is an index. So a guard that fails reads an index far out of
range, which stands for its cause, and `explained` turns the error back into words.
"""

import enum

from ggml_cy import _core as ops
from ggml_cy._base.errors import ArgumentError, BoundsError, Error, UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation


class Cause(enum.IntEnum):
    NEGATIVE_INDEX = -2_147_483_601
    ZERO_DIVISOR = -2_147_483_602
    ASSERTION = -2_147_483_603
    NARROWED_INPUT = -2_147_483_604
    INEXACT = -2_147_483_605


ERRORS: dict[Cause, tuple[type[Error], str]] = {
    Cause.NEGATIVE_INDEX: (BoundsError, "an index is negative, in an op such as embedding or gather that takes none"),
    Cause.ZERO_DIVISOR: (ArgumentError, "an integer is divided by zero"),
    Cause.ASSERTION: (ArgumentError, "the module asserts something of its values that is not true of these"),
    Cause.NARROWED_INPUT: (ArgumentError, "an argument has values that the type of its example cannot hold"),
    Cause.INEXACT: (UnsupportedError, "integers are convolved or pooled in f32, and these are too large for it"),
}


def non_negative(indices: Tensor) -> Tensor:
    """For indices that are about to be read, and must not count from the end."""
    indices = indices.astype("i64")
    return ops.where(indices < 0, int(Cause.NEGATIVE_INDEX), indices)


def guarded(x: Tensor, is_wrong: Tensor, cause: Cause) -> Tensor:
    """The values of x, whose computing fails if any of the flags is set."""
    index = ops.where(is_wrong.sum() > 0, int(cause), 0)
    return ops.where(ops.take(creation.ones(1, "bool"), index), x, x)


def explained(error: BoundsError) -> Error:
    for cause, (kind, message) in ERRORS.items():
        if f"index {cause.value} " in str(error):
            return kind(message)
    return error
