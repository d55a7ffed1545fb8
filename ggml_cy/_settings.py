"""Checked access to a model's settings, from GGUF metadata or a JSON file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ggml_cy._errors import FormatError, UnsupportedError, file_error

T = TypeVar("T")

LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Settings:
    """Values whose type is checked as they are read. A missing or wrong one raises an error that names `source`."""

    def __init__(self, values: Mapping[str, Any], source: object, prefix: str = "") -> None:
        self.source: object = source
        self.values: Mapping[str, Any] = values
        self._prefix = prefix

    @classmethod
    def _read(cls, path: Path, *, optional: bool = False) -> "Settings":
        try:
            values = {} if optional and not path.exists() else json.loads(path.read_bytes())
        except OSError as error:
            raise file_error(error, "read", path) from None
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise FormatError(f"{path} should hold a JSON object")
        return cls(values, path)

    def __contains__(self, key: str) -> bool:
        return self._raw(key) is not None

    def _raw(self, key: str) -> Any:
        return self.values.get(self._prefix + key)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which is required unless it has a default."""
        value: Any = self.values[self._prefix + key] if key in self else default
        if value is None:
            raise FormatError(f"{self.source} has no {self._prefix + key}")
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if kind is float and isinstance(value, int | float):
            if not abs(value) <= LARGEST_FLOAT:
                raise FormatError(f"{self.source}: {self._prefix + key} should be finite in F32, got {value!r:.60}")
            value = float(value)
        if not isinstance(value, kind):
            raise FormatError(f"{self.source}: {self._prefix + key} should be {kind.__name__}, got {value!r:.60}")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        """A positive integer."""
        value = self.get(key, int, default)
        if not 0 < value < 2**31:
            raise FormatError(f"{self.source}: {self._prefix + key} should be a positive count, got {value!r:.60}")
        return value

    def _positive(self, key: str, default: float | None = None) -> float:
        value = self.get(key, float, default)
        if not value > 0:
            raise FormatError(f"{self.source}: {self._prefix + key} should be above 0, got {value}")
        return value

    def require(self, key: str, *supported: object) -> None:
        """Refuse any other value of a key that is present."""
        if key in self and (value := self.values[self._prefix + key]) not in supported:
            raise UnsupportedError(f"{self.source}: {self._prefix + key} = {value!r:.60} is not supported")

    def choice(self, key: str, default: str, *others: str) -> str:
        """One of the given strings."""
        value = self.get(key, str, default)
        self.require(key, default, *others)
        return value

    def list_of(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        """A list whose items are all of one type."""
        values = self.get(key, list, default)
        if not set(map(type, values)) <= {kind}:
            raise FormatError(f"{self.source}: {self._prefix + key} should be a list of {kind.__name__}")
        return values
