"""Checks of arguments. Each returns the value in its plain form, or raises an error that names the argument."""

import math
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError, DTypeError, Error, ShapeError

T = TypeVar("T")


def _wrong_type(name: str, expected: str, value: object) -> DTypeError:
    return DTypeError(f"{name} must be {expected}, got {type(value).__name__}")


def checked_flag(value: object, name: str) -> bool:
    """Not by truth, under which "false" or a mask given by mistake would pass."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise _wrong_type(name, "True or False", value)
    return bool(value)


def checked_count(value: Any, name: str, least: int, most: float = math.inf) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise _wrong_type(name, "an integer", value) from None
    if not least <= number <= most:
        bounds = f"at least {least}" if math.isinf(most) else f"from {least} to {most}"
        raise ArgumentError(f"{name} must be {bounds}, got {number}")
    return number


def as_float(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise _wrong_type(name, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None


def checked_non_negative(value: object, name: str, below: float = math.inf) -> float:
    if not 0 <= (number := as_float(value, name)) < below:
        bound = "finite" if math.isinf(below) else f"below {below}"
        raise ArgumentError(f"{name} must be 0 or more and {bound}, got {value}")
    return number


def checked_fraction(value: object, name: str) -> float:
    if not 0 <= (number := as_float(value, name)) <= 1:
        raise ArgumentError(f"{name} must be from 0 to 1, got {value}")
    return number


def checked_path(value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise DTypeError(f"expected a path, got {type(value).__name__}")
    try:
        if b"\0" not in os.fsencode(value):
            return os.fsdecode(value)
    except UnicodeError:  # on Windows, also for bytes that are not UTF-8
        pass
    raise ArgumentError(f"a path cannot hold NUL or half a character, got {value!r:.200}")


def checked_mapping(value: Mapping[Any, T] | None, name: str) -> dict[Any, T]:
    if not isinstance(value, Mapping | None):
        raise _wrong_type(name, "a mapping, such as a dict", value)
    return dict(value or {})


def checked_list(value: Iterable[T], name: str) -> list[T]:
    """An array or a tensor would be taken apart into its rows, which is never what was meant."""
    if isinstance(value, str | bytes) or hasattr(value, "__array__") or not isinstance(value, Iterable):
        raise _wrong_type(name, "a collection of tensors, such as a list", value)
    return list(value)


def checked_array(value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except Error:
        raise
    except ValueError as error:
        raise ShapeError(f"expected an array: {error}") from None
    except (TypeError, RuntimeError) as error:  # such as a PyTorch tensor that needs a gradient, or is on a GPU
        raise DTypeError(f"expected an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"expected real numbers, got {type(value).__name__} of dtype {array.dtype}")
    return array
