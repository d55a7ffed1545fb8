"""PyTorch's rules for the type that an op computes in. They are not NumPy's, which the core follows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor
from ggml_cy.arrays import Operand
from ggml_cy.arrays.creation import asarray

INTEGERS: dict[str, Any] = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
INTEGERS |= {"u8": np.uint8, "u16": np.uint16, "u32": np.uint32}


def _type_of(operand: Operand) -> str:
    if isinstance(operand, Tensor):
        return operand.dtype
    if isinstance(operand, bool):
        return "bool"
    return "i64" if isinstance(operand, int) else "f32"


def _weight(operand: Operand) -> int:
    """A tensor with axes outweighs one without, and that outweighs a number."""
    if not isinstance(operand, Tensor):
        return 0
    return 2 if operand.ndim else 1


def common_type(*operands: Operand) -> str:
    """Floats beat integers, and those beat bools. Among integers, only the weightiest operands count."""
    types = set(map(_type_of, operands))
    if not types <= {"bool", *INTEGERS}:
        return "f32"
    integers = [operand for operand in operands if _type_of(operand) in INTEGERS]
    if not integers:
        return "bool"
    most = max(map(_weight, integers))
    widest = np.result_type(*(INTEGERS[_type_of(operand)] for operand in integers if _weight(operand) == most))
    return next(name for name, numpy_type in INTEGERS.items() if numpy_type == widest)


def cast(x: Tensor, dtype: str) -> Tensor:
    """A float that a narrow integer cannot hold wraps, as -1.0 does to 255. The core would saturate."""
    if x.dtype == "f32" and dtype in ("u8", "i8", "u16", "i16", "u32"):
        x = x.astype("i64")
    return x.astype(dtype)


def in_type(operand: Operand, dtype: str) -> Operand:
    """A float stays a Python number, for which the core has faster kernels."""
    if isinstance(operand, Tensor):
        return cast(operand, dtype)
    if dtype == "f32":
        return float(operand)
    if dtype == "bool":
        return asarray(bool(operand))
    if not math.isfinite(operand):
        raise ArgumentError(f"{dtype} cannot hold {operand}")
    wrapped = np.uint64(int(operand) % 2**64).astype(INTEGERS[dtype])
    return asarray(wrapped, dtype)


def promoted(*operands: Operand) -> list[Operand]:
    """Each in the common type. None stays."""
    dtype = common_type(*(operand for operand in operands if operand is not None))
    return [None if operand is None else in_type(operand, dtype) for operand in operands]


def promoting(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The operation, given its positional arguments in their common type."""

    @functools.wraps(operation)
    def convert(*operands: Operand, **options: Any) -> Tensor:
        return operation(*promoted(*operands), **options)

    return convert
