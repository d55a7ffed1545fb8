"""Arithmetic, logic and activations."""

import math
from collections.abc import Callable

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand, elementwise
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs.guards import Cause, guarded
from ggml_cy.graphs.promotion import common_type, in_type, promoted, promoting
from ggml_cy.graphs.registry import aten

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": ops.absolute,
    "neg": ops.negative,
    "bitwise_not": ops.invert,
    "round": ops.round,
    "sign": lambda x: ops.where(ops.equal(x, x), ops.sign(x), False),  # 0 for NaN
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "exp2": lambda x: 2.0**x,
}
for name in ("floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tanh"):
    UNARY[name] = getattr(ops, name)
for name in ("relu", "sigmoid", "silu", "hardsigmoid", "hardswish"):
    UNARY[name] = getattr(ops, name)
for name in ("rsqrt", "reciprocal", "log2", "log10", "tan", "sinh", "cosh", "isnan", "isinf", "logical_not", "signbit"):
    UNARY[name] = getattr(elementwise, name)
for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    UNARY[f"a{name}"] = getattr(elementwise, f"arc{name}")
for name, function in UNARY.items():
    aten(name)(function)

WITH_TENSOR_OR_NUMBER = {
    "mul": ops.multiply,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "bitwise_and": ops.bitwise_and,
    "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor,
    "__lshift__": ops.left_shift,
    "__rshift__": ops.right_shift,
}
for name, operation in WITH_TENSOR_OR_NUMBER.items():
    aten(f"{name}.Tensor", f"{name}.Scalar")(promoting(operation))
for name in ("logical_and", "logical_or", "logical_xor", "logaddexp", "hypot"):
    aten(name)(getattr(elementwise, name))
aten("copysign.Tensor", "copysign.Scalar")(elementwise.copysign)
aten("div.Tensor", "div.Scalar")(ops.divide)
aten("maximum")(promoting(ops.maximum))
aten("minimum")(promoting(ops.minimum))
aten("atan2")(ops.arctan2)
aten("clamp", "clamp.Tensor")(promoting(ops.clip))
aten("leaky_relu")(ops.leaky_relu)


@aten("where.self")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.where(condition, *promoted(a, b))


@aten("hardtanh")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return ops.clip(x, in_type(low, x.dtype), in_type(high, x.dtype))


def _scaled(x: Operand, alpha: float) -> Operand:
    return x if alpha == 1 else x * in_type(alpha, common_type(x))


@aten("add.Tensor", "add.Scalar")
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    a, b = promoted(a, b)
    return ops.add(a, _scaled(b, alpha))


@aten("sub.Tensor", "sub.Scalar")
def subtract(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    a, b = promoted(a, b)
    return ops.subtract(a, _scaled(b, alpha))


def _for_division(a: Operand, b: Operand) -> list[Operand]:
    """In their common type. The core would give 0 for an integer that is divided by 0."""
    a, b = promoted(a, b)
    if common_type(b) == "f32":
        return [a, b]
    return [a, guarded(b, ops.equal(b, 0), Cause.ZERO_DIVISOR)]


@aten("remainder.Tensor", "remainder.Scalar")
def remainder(a: Operand, b: Operand) -> Tensor:
    return ops.remainder(*_for_division(a, b))


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Of integers. Rounding down went one too far where it left a remainder whose sign is not that of a."""
    is_too_low = ops.not_equal(a % b, 0) & ops.not_equal(a < 0, b < 0)
    return a // b + is_too_low.astype(a.dtype)


@aten("fmod.Tensor", "fmod.Scalar")
def fmod(a: Tensor, b: Operand) -> Tensor:
    a, b = _for_division(a, b)
    if a.dtype == "f32":
        return abs(a) % abs(b) * ops.sign(a)
    return a - _truncated_quotient(a, b) * b


@aten("div.Tensor_mode", "div.Scalar_mode")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return ops.divide(a, b)
    a, b = _for_division(a, b)
    if rounding_mode == "floor":
        return ops.floor_divide(a, b)
    return ops.trunc(ops.divide(a, b)) if common_type(a) == "f32" else _truncated_quotient(a, b)


def _integer_power(base: Tensor, exponent: Tensor, n_bits: int) -> Tensor:
    """By squaring, so that it is exact, and wraps as a product does."""
    base, exponent = base.astype("i64"), exponent.astype("i64")
    result, factor = asarray(1), base
    for bit in range(n_bits):
        result = ops.where((exponent >> bit) & 1, result * factor, result)
        factor = factor * factor
    is_fraction = (exponent < 0) & ops.not_equal(abs(base), 1)
    return ops.where(is_fraction, 0, result)


@aten("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(base: Operand, exponent: Operand) -> Tensor:
    number = None if isinstance(exponent, Tensor) else exponent
    base, exponent = promoted(base, exponent)
    if number in (2, 3, 4):  # faster
        square = ops.square(base)
        return square if number == 2 else square * (base if number == 3 else square)
    if common_type(base) == "f32":
        return ops.power(base, exponent)
    return _integer_power(base, exponent, 63 if number is None else int(number).bit_length())


@aten("erfc")
def erfc(x: Tensor) -> Tensor:
    """From 2 on, 1 - erf(x) has few digits left, and Laplace's continued fraction is short."""
    x = x.astype("f32")
    denominator = large = ops.maximum(x, 2.0)
    for n in range(16, 0, -1):
        denominator = large + n / 2 / denominator
    return ops.where(x < 2, 1 - ops.erf(x), ops.exp(-large * large) / denominator / math.sqrt(math.pi))


@aten("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(mask, in_type(value, x.dtype), x)


@aten("gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return ops.gelu(x) if approximate == "tanh" else ops.gelu_erf(x)


@aten("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    if alpha == scale == input_scale == 1:
        return ops.elu(x)
    return scale * ops.where(x > 0, x, alpha * ops.expm1(x * input_scale))


@aten("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)
