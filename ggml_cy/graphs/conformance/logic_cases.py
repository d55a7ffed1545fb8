"""The cases for comparisons, bits and choices."""

import ggml_cy._core as ops
from ggml_cy._core import Tensor
from ggml_cy.graphs.conformance.operands import FLOATS, INTEGERS, LAYOUTS, Operands, cases

SHAPE = (2, 3, 37)
COMPARISONS = ("equal", "not_equal", "less", "less_equal")


@cases(name=COMPARISONS, dtype=["f16", "i8", "i64"])
def compare(make: Operands, name: str, dtype: str) -> Tensor:
    x = make(SHAPE, dtype, "sliced")
    return getattr(ops, name)(x, x[0, 1])


@cases(name=[*COMPARISONS, "floor_divide", "remainder", "arctan2"])
def pairs_of_special_values(make: Operands, name: str) -> Tensor:
    values = make.context.tensor([0, 0.5, -0.5, 1, 3, -3, 80.25, float("inf"), float("-inf"), float("nan")])
    return getattr(ops, name)(values[:, None], values)


@cases(name=["bitwise_and", "bitwise_or", "bitwise_xor", "floor_divide", "remainder"], dtype=["i8", "u32", "i64"])
@cases(name=["left_shift", "right_shift"], dtype=INTEGERS)
def integers(make: Operands, name: str, dtype: str) -> Tensor:
    small = make.indices((37,), 0 if dtype[0] == "u" else -3, 70, dtype)
    return getattr(ops, name)(make(SHAPE, dtype, "transposed"), small)


@cases(dtype=[*FLOATS, "i8", "i64"], layout=LAYOUTS[1:])
def where(make: Operands, dtype: str, layout: str) -> Tensor:
    return ops.where(make((3, 37)) > 0, make(SHAPE, dtype, layout), make((3, 1), dtype))


@cases(source=["f32", "i32"], dtype=["bool", "f16", "i16"])
def through_bool(make: Operands, source: str, dtype: str) -> Tensor:
    return (make.special().astype(source) * 256).astype("bool").astype(dtype)
