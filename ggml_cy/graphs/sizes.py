"""Formulas over the sizes that may vary. One is a number, a symbol's name, or a list of an operation and operands."""

import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

# By the names of PyTorch's symbolic functions, each with the sign that messages write between its operands.
OPERATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "Add": (lambda *terms: sum(terms), "+"),
    "Mul": (lambda *factors: math.prod(factors), "*"),
    "Pow": (lambda base, exponent: Fraction(base) ** exponent, "**"),
    "PowByNatural": (operator.pow, "**"),
    "FloatPow": (operator.pow, "**"),
    "Rational": (Fraction, "/"),
    "IntTrueDiv": (operator.truediv, "/"),
    "FloatTrueDiv": (operator.truediv, "/"),
    "FloorDiv": (operator.floordiv, "//"),
    "CleanDiv": (operator.floordiv, "//"),
    "Mod": (operator.mod, "%"),
    "PythonMod": (operator.mod, "%"),
    "Equality": (operator.eq, "=="),
    "Unequality": (operator.ne, "!="),
    "StrictLessThan": (operator.lt, "<"),
    "LessThan": (operator.le, "<="),
    "StrictGreaterThan": (operator.gt, ">"),
    "GreaterThan": (operator.ge, ">="),
    "And": (lambda *parts: all(parts), "and"),
    "Or": (lambda *parts: any(parts), "or"),
    "Not": (operator.not_, ""),
    "Max": (max, ""),
    "Min": (min, ""),
    "ToFloat": (float, ""),
    "FloorToInt": (math.floor, ""),
    "CeilToInt": (math.ceil, ""),
    "TruncToInt": (math.trunc, ""),
    "RoundToInt": (round, ""),
    "OpaqueUnaryFn_sqrt": (math.sqrt, ""),
}


def evaluated(formula: Any, symbols: Mapping[str, int]) -> Any:
    if not isinstance(formula, list):
        return symbols[formula] if isinstance(formula, str) else formula
    value = OPERATIONS[formula[0]][0](*(evaluated(part, symbols) for part in formula[1:]))
    return int(value) if isinstance(value, Fraction) and value.denominator == 1 else value


def written(formula: Any) -> str:
    if not isinstance(formula, list):
        return str(formula)
    sign, parts = OPERATIONS[formula[0]][1], map(written, formula[1:])
    return f"({f' {sign} '.join(parts)})" if sign else f"{formula[0]}({', '.join(parts)})"
