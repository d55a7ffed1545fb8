"""How a converter is named, and what its signature says about it."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Tensor
from ggml_cy.graphs.registry import CONVERTERS, Converter, register

NEWEST_OPSET = 29

# An input of one of these kinds decides the graph, so the converter gets its values. If they vary, the plan is split.
Values = Annotated[NDArray[Any], np.asarray]
Ints = Annotated[list[int], lambda values: np.ravel(values).tolist()]
Floats = Annotated[list[float], lambda values: np.ravel(values).tolist()]
Int = Annotated[int, np.ndarray.item]
Number = Annotated[float, np.ndarray.item]

Like = Annotated[Tensor, None]  # only its shape and its type count
Array = NDArray[Any]

# By ONNX's ids: NumPy's name, and the type that it is computed in.
TYPES = {1: ("float32", "f32"), 2: ("uint8", "u8"), 3: ("int8", "i8"), 4: ("uint16", "u16"), 5: ("int16", "i16")}
TYPES |= {6: ("int32", "i32"), 7: ("int64", "i64"), 9: ("bool", "bool"), 10: ("float16", "f32")}
TYPES |= {11: ("float64", "f32"), 12: ("uint32", "u32"), 13: ("uint64", "i64"), 16: ("bfloat16", "f32")}

# Ops whose results have shapes that depend on values. They run between two plans, and take and give arrays.
BETWEEN_PLANS: set[Callable[..., Any]] = set()


def onnx(*names: str, since: int = 1) -> Callable[[Converter], Converter]:
    """It serves from that opset on, until one with a later `since` does. Saved functions hold these names."""
    return register(*(f"onnx.{name}.{since}" for name in names))


def between_plans(converter: Converter) -> Converter:
    BETWEEN_PLANS.add(converter)
    return converter


def converter_name(domain: str, op: str, opset: int) -> str | None:
    names = [f"{domain}.{op}", f"{domain}.{op}.default"]
    if not domain:
        names = [*(f"onnx.{op}.{since}" for since in range(opset, 0, -1)), f"onnx.{op}.default"]
    return next((name for name in names if name in CONVERTERS), None)


class Traits(NamedTuple):
    signature: inspect.Signature
    readers: dict[int, Callable[[Array], Any]]  # by the place of each input that it needs the values of
    unread: set[int]  # the places of those that are `Like`
    gives_several: bool  # as a tuple, however many of them a node names


@functools.cache
def traits_of(converter: Callable[..., Any]) -> Traits:
    signature = inspect.signature(converter)
    traits = Traits(signature, {}, set(), typing.get_origin(signature.return_annotation) is tuple)
    for place, parameter in enumerate(traits.signature.parameters.values()):
        for kind in (parameter.annotation, *typing.get_args(parameter.annotation)):  # it may be optional
            if kind is Like:
                traits.unread.add(place)
            elif kind in (Values, Ints, Floats, Int, Number):
                traits.readers[place] = kind.__metadata__[0]
    return traits
