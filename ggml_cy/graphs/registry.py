"""The function that builds each op."""

from collections.abc import Callable
from typing import Any, TypeVar

from ggml_cy._base.errors import DTypeError

Converter = TypeVar("Converter", bound=Callable[..., Any])
CONVERTERS: dict[str, Callable[..., Any]] = {}


def register(*names: str) -> Callable[[Converter], Converter]:
    """A decorator that teaches `from_torch` an op, named as in its error: "mylib.swish.default", or without ".default".

    The function gets the op's arguments in the order of its schema, with defaults filled in and tensors as `Tensor`.
    It returns a tensor, or a tuple of them. A process that loads the saved function has to register it too.

    For `from_onnx`, the name is the op's domain and type, and the function gets its attributes by name.
    """
    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise DTypeError('register takes the names of ops, as in @register("mylib.swish")')

    def add(converter: Converter) -> Converter:
        if not callable(converter):
            raise DTypeError(f"expected a function, got {type(converter).__name__}")
        for name in names:
            CONVERTERS[name if name.count(".") > 1 else f"{name}.default"] = converter
        return converter

    return add


def aten(*names: str) -> Callable[[Converter], Converter]:
    return register(*(f"aten.{name}" for name in names))
