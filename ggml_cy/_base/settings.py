"""Checked access to a model's settings, from GGUF metadata or a JSON file."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, file_error

T = TypeVar("T")

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise file_error(error, "read", path) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid JSON: {error}") from None


class Settings:
    """Values whose type is checked as they are read. A missing or wrong one raises an error that names `source`."""

    def __init__(self, values: Mapping[str, Any], source: object, prefix: str = "") -> None:
        self.source: object = source
        self.values: Mapping[str, Any] = values
        self.prefix = prefix
        self.asked = set[str]()

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> "Settings":
        """From a JSON file. An optional one that is missing gives no keys."""
        values = {} if optional and not os.path.exists(path) else read_json(path)
        if not isinstance(values, dict):
            raise FormatError(f"{path} should hold a JSON object")
        return cls(values, path)

    def __contains__(self, key: str) -> bool:
        return self.raw(key) is not None

    def raw(self, key: str) -> Any:
        """The value as it is stored, or None."""
        self.asked.add(key)
        return self.values.get(self.prefix + key)

    def unasked(self) -> list[str]:
        """The keys under the prefix that nothing has looked at."""
        keys = [key.removeprefix(self.prefix) for key in self.values if key.startswith(self.prefix)]
        return [key for key in keys if key not in self.asked]

    def replace(self, /, **changes: object) -> "Settings":
        """A copy with these keys changed. None removes a key."""
        return Settings({**self.values, **changes}, self.source)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which is required unless it has a default."""
        value: Any = self.values[self.prefix + key] if key in self else default
        if value is None:
            raise FormatError(f"{self.source} has no {self.prefix + key}")
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if kind is float and isinstance(value, int | float):
            if not abs(value) <= LARGEST_FLOAT:
                raise FormatError(f"{self.source}: {self.prefix + key} should be finite in F32, got {value!r:.60}")
            value = float(value)
        if not isinstance(value, kind):
            raise FormatError(f"{self.source}: {self.prefix + key} should be {kind.__name__}, got {value!r:.60}")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        """A positive integer."""
        value = self.get(key, int, default)
        if not 0 < value < 2**31:
            raise FormatError(f"{self.source}: {self.prefix + key} should be a positive count, got {value!r:.60}")
        return value

    def is_list(self, key: str) -> bool:
        """Whether the key holds a list."""
        return isinstance(self.raw(key), list | np.ndarray)

    def size(self, key: str, default: int | None = None) -> int:
        """A count that may be 0."""
        return 0 if self.get(key, int, default) == 0 else self.count(key, default)

    def per_layer(self, key: str, layer: int, default: int | None = None) -> int:
        """A size that is one number, or a list with one for each layer."""
        if not self.is_list(key):
            return self.size(key, default)
        sizes = self.list_of(key, int)
        if layer >= len(sizes) or not 0 <= sizes[layer] < 2**31:
            raise FormatError(f"{self.source}: {self.prefix + key} has no valid size for layer {layer}")
        return sizes[layer]

    def largest(self, key: str) -> int:
        """Of such a size, over all the layers. It is 0 if the key is absent."""
        if self.is_list(key):
            return Settings({key: max(self.list_of(key, int), default=0)}, self.source).size(key)
        return self.size(key, 0)

    def positive(self, key: str, default: float | None = None) -> float:
        """A number above 0."""
        value = self.get(key, float, default)
        if not value > 0:
            raise FormatError(f"{self.source}: {self.prefix + key} should be above 0, got {value}")
        return value

    def require(self, key: str, *supported: object) -> None:
        """Refuse any other value of a key that is present."""
        value = self.raw(key)
        if value is not None and (value.tolist() if isinstance(value, np.ndarray) else value) not in supported:
            raise UnsupportedError(f"{self.source}: {self.prefix + key} = {value!r:.60} is not supported")

    def choice(self, key: str, default: str, *others: str) -> str:
        """One of the given strings."""
        value = self.get(key, str, default)
        self.require(key, default, *others)
        return value

    def list_of(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        """A list whose items are all of one type."""
        values = self.get(key, list, default)
        if not set(map(type, values)) <= {kind}:
            raise FormatError(f"{self.source}: {self.prefix + key} should be a list of {kind.__name__}")
        return values
