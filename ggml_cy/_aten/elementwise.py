"""Arithmetic, logic and activations."""

from collections.abc import Callable

from ggml_cy import _core as ops
from ggml_cy._arrays import FLOATS, Operand, elementwise
from ggml_cy._arrays.creation import asarray
from ggml_cy._aten.registry import aten
from ggml_cy._core import Tensor

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": ops.absolute,
    "neg": ops.negative,
    "bitwise_not": ops.invert,
    "round": ops.round,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "erfc": lambda x: 1 - ops.erf(x),
    "exp2": lambda x: 2.0**x,
}
for name in ("sign", "floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tanh"):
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
    "div": ops.divide,
    "remainder": ops.remainder,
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
    aten(f"{name}.Tensor", f"{name}.Scalar")(operation)
for name in ("logical_and", "logical_or", "logical_xor", "logaddexp", "hypot"):
    aten(name)(getattr(elementwise, name))
aten("maximum")(ops.maximum)
aten("minimum")(ops.minimum)
aten("atan2")(ops.arctan2)
aten("where.self")(ops.where)
aten("clamp", "clamp.Tensor", "hardtanh")(ops.clip)
aten("leaky_relu")(ops.leaky_relu)


@aten("add.Tensor", "add.Scalar")
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return ops.add(a, b if alpha == 1 else b * alpha)


@aten("sub.Tensor", "sub.Scalar")
def subtract(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return ops.subtract(a, b if alpha == 1 else b * alpha)


@aten("fmod.Tensor", "fmod.Scalar")
def fmod(a: Tensor, b: Operand) -> Tensor:
    return abs(a) % abs(b) * ops.sign(a)


@aten("div.Tensor_mode", "div.Scalar_mode")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "trunc":
        return ops.floor_divide(abs(a), abs(b)) * ops.sign(a) * ops.sign(b)
    return ops.floor_divide(a, b) if rounding_mode else ops.divide(a, b)


@aten("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(base: Operand, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor) and exponent in (2, 3, 4):  # faster, and exact for integers
        square = ops.square(base)
        return square if exponent == 2 else square * base if exponent == 3 else ops.square(square)
    if asarray(base).dtype in FLOATS or asarray(exponent).dtype in FLOATS:
        return ops.power(base, exponent)
    result, factor = asarray(1), asarray(base, "i64")
    for bit in range(6):  # any higher power of 2 overflows
        result, factor = ops.where((asarray(exponent) >> bit) & 1, result * factor, result), factor * factor
    return result


@aten("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(mask, asarray(value, x.dtype), x)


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
