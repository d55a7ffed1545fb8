"""The arguments of a traced function: what a trace depends on, and the inputs that stand for its arrays."""

from typing import Any

from ggml_cy._base.checks import checked_array
from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor, type_traits
from ggml_cy.graphs.trees import mapped

NARROWED = {"float64": "f32", "uint64": "i64"}


class HasTensors(Exception):
    """The caller is building a graph of its own."""


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Tensor)


def layout_of(value: Any) -> tuple[tuple[int, ...], str]:
    array = checked_array(value)
    return array.shape, NARROWED.get(array.dtype.name) or type_traits(array.dtype).dtype


def signature_of(value: Any, arrays: list[Any]) -> Any:
    """All that a trace depends on. The arrays are added to the list, in the order of `mapped`."""
    if isinstance(value, dict):
        return dict, *((key, signature_of(item, arrays)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return type(value), *(signature_of(item, arrays) for item in value)
    if isinstance(value, Tensor):
        raise HasTensors
    if is_array(value):
        arrays.append(array := checked_array(value))
        return type(array), array.shape, array.dtype.name
    try:
        hash(value)
    except TypeError:
        raise DTypeError(f"an argument must be an array or be hashable, got {type(value).__name__}") from None
    return type(value), repr(value) if isinstance(value, float) else value  # as 0.0 equals -0.0, and NaN nothing


def with_inputs(value: Any, inputs: list[Tensor]) -> Any:
    """With a new input in place of each array. Those are added to the list, and named by their places in it."""

    def placeholder(item: Any) -> Any:
        if not is_array(item):
            return item
        inputs.append(Context().input(*layout_of(item), name=str(len(inputs))))
        return inputs[-1]

    return mapped(placeholder, value)
