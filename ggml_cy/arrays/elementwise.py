"""Logic, tests of values, and the rarer functions."""

import math
from collections.abc import Callable

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import FLOATS, Operand
from ggml_cy.arrays.creation import asarray

LARGE = 1e9  # from here on, adding 1 to a square changes nothing


def _in_f32(formula: Callable[[Tensor], Tensor], x: Operand) -> Tensor:
    """A narrow float is rounded only at the end."""
    x = asarray(x)
    return formula(x.astype("f32")).astype(x.dtype if x.dtype in FLOATS else "f32")


def _float_pair(a: Operand, b: Operand) -> tuple[Tensor, Tensor, str]:
    """Both in f32, and the type of their result."""
    return asarray(a, "f32"), asarray(b, "f32"), ops.divide(a, b).dtype


def root_of_squares(squares: Tensor) -> Tensor:
    """The square root of a sum of squares. At 0 its gradient is 0, like that of `abs`; through `sqrt` it is NaN."""
    is_zero = ops.equal(squares, 0)
    return ops.where(is_zero, 0.0, ops.sqrt(ops.where(is_zero, 1.0, squares)))


def logical_and(a: Operand, b: Operand) -> Tensor:
    """Whether both are true, or not zero."""
    return asarray(a, "bool") & asarray(b, "bool")


def logical_or(a: Operand, b: Operand) -> Tensor:
    """Whether either is true, or not zero."""
    return asarray(a, "bool") | asarray(b, "bool")


def logical_xor(a: Operand, b: Operand) -> Tensor:
    """Whether exactly one is true, or not zero."""
    return asarray(a, "bool") ^ asarray(b, "bool")


def logical_not(x: Operand) -> Tensor:
    """Whether it is false, or zero."""
    return ~asarray(x, "bool")


def isnan(x: Operand) -> Tensor:
    """Whether each element is NaN."""
    x = asarray(x)
    return ops.not_equal(x, x)


def isinf(x: Operand) -> Tensor:
    """Whether each element is infinite."""
    return ops.equal(ops.absolute(x), math.inf)


def isfinite(x: Operand) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return ops.absolute(x) < math.inf


def signbit(x: Operand) -> Tensor:
    """Whether each element is negative, or is -0. NaN counts as positive."""
    return ops.arctan2(asarray(x, "f32"), -1.0) < 0


def copysign(a: Operand, b: Operand) -> Tensor:
    """The magnitude of `a` with the sign of `b`."""
    size, sign, dtype = _float_pair(a, b)
    return ops.where(signbit(sign), -abs(size), abs(size)).astype(dtype)


def reciprocal(x: Operand) -> Tensor:
    """`1 / x`. Integers give f32."""
    return 1 / asarray(x)


def rsqrt(x: Operand) -> Tensor:
    """`1 / sqrt(x)`."""
    return _in_f32(lambda x: 1 / ops.sqrt(x), x)


def log2(x: Operand) -> Tensor:
    """The logarithm to base 2."""
    return _in_f32(lambda x: ops.log(x) / math.log(2), x)


def log10(x: Operand) -> Tensor:
    """The logarithm to base 10."""
    return _in_f32(lambda x: ops.log(x) / math.log(10), x)


def logaddexp(a: Operand, b: Operand) -> Tensor:
    """`log(exp(a) + exp(b))`, without overflow."""
    a, b, dtype = _float_pair(a, b)
    larger, smaller = ops.maximum(a, b), ops.minimum(a, b)
    gap = ops.where(isinf(larger), 0.0, smaller - larger)
    return (larger + ops.softplus(gap)).astype(dtype)


def hypot(a: Operand, b: Operand) -> Tensor:
    """`sqrt(a**2 + b**2)`, without overflow."""
    a, b, dtype = _float_pair(a, b)
    scale = ops.stop_gradient(ops.clip(ops.maximum(abs(a), abs(b)), 1e-30, 1e30))
    length = scale * root_of_squares((a / scale) ** 2 + (b / scale) ** 2)
    return ops.where(isinf(a) | isinf(b), math.inf, length).astype(dtype)


def tan(x: Operand) -> Tensor:
    """The tangent."""
    return _in_f32(lambda x: ops.sin(x) / ops.cos(x), x)


def arcsin(x: Operand) -> Tensor:
    """The inverse of the sine."""
    return _in_f32(lambda x: ops.arctan2(x, ops.sqrt((1 - x) * (1 + x))), x)


def arccos(x: Operand) -> Tensor:
    """The inverse of the cosine."""
    return _in_f32(lambda x: ops.arctan2(ops.sqrt((1 - x) * (1 + x)), x), x)


def arctan(x: Operand) -> Tensor:
    """The inverse of the tangent."""
    return ops.arctan2(asarray(x), 1.0)


def sinh(x: Operand) -> Tensor:
    """The hyperbolic sine."""
    return _in_f32(lambda x: (ops.expm1(x) - ops.expm1(-x)) / 2, x)


def cosh(x: Operand) -> Tensor:
    """The hyperbolic cosine."""
    return _in_f32(lambda x: (ops.exp(x) + ops.exp(-x)) / 2, x)


def _arcsinh(x: Tensor) -> Tensor:
    sign = ops.where(x < 0, -1.0, 1.0)
    small, large = ops.minimum(x * sign, LARGE), ops.maximum(x * sign, LARGE)
    return sign * (ops.log1p(small + small**2 / (1 + ops.sqrt(1 + small**2))) + ops.log(large / LARGE))


def _arccosh(x: Tensor) -> Tensor:
    above, large = ops.minimum(x, LARGE) - 1, ops.maximum(x, LARGE)
    return ops.log1p(above + ops.sqrt(above) * ops.sqrt(above + 2)) + ops.log(large / LARGE)


def arcsinh(x: Operand) -> Tensor:
    """The inverse of the hyperbolic sine."""
    return _in_f32(_arcsinh, x)


def arccosh(x: Operand) -> Tensor:
    """The inverse of the hyperbolic cosine."""
    return _in_f32(_arccosh, x)


def arctanh(x: Operand) -> Tensor:
    """The inverse of the hyperbolic tangent."""
    return _in_f32(lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2, x)
