"""Arithmetic, logic, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Literal

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand, creation, elementwise
from ggml_cy.graphs.aten import elementwise as aten
from ggml_cy.graphs.onnx.operators import TYPES, Int, Like, Number, onnx
from ggml_cy.graphs.promotion import cast, common_type
from ggml_cy.graphs.registry import register

ROUNDED = {10: "f16", 16: "bf16"}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Operand, Operand], Tensor]:
    return lambda a, b: function(a, b)


def _of_all(function: Callable[[Operand, Operand], Tensor]) -> Callable[..., Tensor]:
    return lambda first, *others: functools.reduce(function, others, first)


UNARY: dict[str, Callable[[Tensor], Tensor]] = {"Not": elementwise.logical_not, "BitwiseNot": ops.invert}
UNARY |= {"IsNaN": elementwise.isnan, "Sign": ops.sign, "HardSwish": ops.hardswish, "Softplus": ops.softplus}
UNARY["Softsign"] = lambda x: x / (1 + abs(x))
AS_IN_ATEN = """
    Abs Neg Round Floor Ceil Sqrt Reciprocal Exp Expm1 Log Log1p Erf Sigmoid Mish
    Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh
"""
UNARY |= {name: aten.UNARY[name.lower()] for name in AS_IN_ATEN.split()}
for name, function in UNARY.items():
    onnx(name)(_unary(function))

BINARY = {"Add": ops.add, "Sub": ops.subtract, "Mul": ops.multiply, "Equal": ops.equal, "Less": ops.less}
BINARY |= {"Greater": ops.greater, "LessOrEqual": ops.less_equal, "GreaterOrEqual": ops.greater_equal}
for name, operation in {"And": ops.bitwise_and, "Or": ops.bitwise_or, "Xor": ops.bitwise_xor}.items():
    BINARY[name] = BINARY[f"Bitwise{name}"] = operation
for name, operation in BINARY.items():
    onnx(name)(_binary(operation))

onnx("Sum")(_of_all(ops.add))
onnx("Max")(_of_all(ops.maximum))
onnx("Min")(_of_all(ops.minimum))


@onnx("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first) / (1 + len(others))


@onnx("Div")
def divide(a: Operand, b: Operand) -> Tensor:
    return aten.divide(a, b, rounding_mode=None if common_type(a) == "f32" else "trunc")


@onnx("Mod")
def remainder(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return aten.fmod(a, b) if fmod else aten.remainder(a, b)


@onnx("Pow")
def power(base: Operand, exponent: Operand) -> Tensor:
    return cast(aten.power(base, exponent), common_type(base))


@onnx("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@onnx("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.where(condition, a, b)


@onnx("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return elementwise.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@onnx("Clip")
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return x if min is None and max is None else ops.clip(x, min, max)


# ---- Types


@onnx("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes are for 8-bit floats."""
    if to in ROUNDED:
        x = x.astype("f32").astype(ROUNDED[to])
    return cast(x, TYPES[to][1])


@onnx("CastLike")
def cast_like(x: Tensor, other: Like, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, other.dtype)


# ---- Activations


@onnx("Relu")
def relu(x: Tensor) -> Tensor:
    return ops.relu(x) if x.dtype == "f32" else ops.maximum(x, 0)


@onnx("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@onnx("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x < 0, x * slope, x)


@onnx("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > alpha, x, 0.0)


@onnx("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return aten.elu(x, alpha, 1, 1)


@onnx("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return aten.elu(x, alpha, 1, 1 / alpha)


@onnx("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return aten.elu(x, alpha, gamma, 1)


@onnx("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    is_usual = math.isclose(6 * alpha, 1, rel_tol=1e-6) and beta == 0.5
    return ops.hardsigmoid(x) if is_usual else ops.clip(x * alpha + beta, 0, 1)


@onnx("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@onnx("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return cast(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0.0)), x.dtype)


@onnx("Gelu")
@register("com.microsoft.Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return aten.gelu(x, approximate=approximate)


@register("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(x if bias is None else x + bias)


@onnx("Dropout", since=7)
def dropout(
    x: Tensor, ratio: Number = 0.5, training_mode: Int | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode and ratio != 0:
        raise UnsupportedError("dropout is in training mode; export the model for inference")
    return x, creation.ones(x.shape, "bool")
