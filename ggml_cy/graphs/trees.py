"""Values nested in tuples, lists and dicts, as a function takes and returns them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ggml_cy._base.errors import UnsupportedError


@dataclass(frozen=True)
class Ref:
    """Stands for a tensor."""

    name: str


@dataclass(frozen=True)
class Size:
    """Stands for a number that follows from the sizes of the inputs."""

    formula: Any


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def to_json(value: Any) -> Any:
    """What JSON lacks becomes an object with one key."""
    if isinstance(value, Ref):
        return {"ref": value.name}
    if isinstance(value, Size):
        return {"size": value.formula}
    if isinstance(value, dict):
        return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(to_json, value))}
    if isinstance(value, list):
        return list(map(to_json, value))
    if not isinstance(value, int | float | str | None):
        raise UnsupportedError(f"a file cannot hold an argument or a result of type {type(value).__name__}")
    return value


def from_json(value: Any) -> Any:
    match value:
        case {"ref": name}:
            return Ref(name)
        case {"size": formula}:
            return Size(formula)
        case {"dict": pairs}:
            return {from_json(key): from_json(item) for key, item in pairs}
        case {"tuple": items}:
            return tuple(map(from_json, items))
        case list():
            return list(map(from_json, value))
    return value
