"""The options of a load. `load`, the command line, the server and pickles all fill in this one class."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_count, checked_flag, checked_path
from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy._core import Backend, type_traits

Source = str | os.PathLike[str]

PROMPT_CACHE_BYTES = 8 << 30
ABOUT_THE_SOURCE = ("revision", "quantize", "progress")  # these decide which file is opened; a model gets the others


def _checked_kv_type(kv_type: str) -> str:
    if type_traits(kv_type).dtype not in ("f16", "f32", "q8_0"):
        raise ArgumentError(f"kv_type must be f16, f32 or q8_0, got {kv_type}")
    return str(type_traits(kv_type).dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """See `load` for their meanings. What can be checked without the model is checked here, before any download."""

    revision: str | None = None
    quantize: str | None = None
    n_threads: int | None = None
    backend: str | Backend = "auto"
    context_length: int | None = None
    kv_type: str = "f16"
    gpu_layers: int | None = None
    parallel: int = 8
    cache_tokens: int | None = None
    draft: Any = None
    weights: str = "auto"
    adapter: Any = None
    mmproj: Any = None
    prompt_cache: Source | None = None
    prompt_cache_bytes: int = PROMPT_CACHE_BYTES
    vad: Source | None = "auto"
    progress: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.backend, Backend):
            Backend(self.backend)
        if not isinstance(self.weights, str) or self.weights not in ("auto", "packed", "mapped"):
            raise ArgumentError(f'weights must be "auto", "packed" or "mapped", got {self.weights!r:.60}')
        if not (self.mmproj is None or self.mmproj is False or isinstance(self.mmproj, str | os.PathLike)):
            raise DTypeError(f"mmproj must be a path, a file on the Hub or False, got {type(self.mmproj).__name__}")
        if not (self.vad is None or isinstance(self.vad, str | os.PathLike)):
            raise DTypeError(f'vad must be "auto", a path, a file on the Hub or None, got {type(self.vad).__name__}')
        if self.prompt_cache is not None and not checked_path(self.prompt_cache):
            raise ArgumentError("prompt_cache must name a folder, and is empty")
        object.__setattr__(self, "prompt_cache_bytes", checked_count(self.prompt_cache_bytes, "prompt_cache_bytes", 1))
        object.__setattr__(self, "kv_type", _checked_kv_type(self.kv_type))
        object.__setattr__(self, "progress", checked_flag(self.progress, "progress"))

    def replace(self, **changes: Any) -> "LoadOptions":
        return dataclasses.replace(self, **changes)

    def with_whole_paths(self) -> "LoadOptions":
        """So that they serve from any folder."""
        adapter = _whole(self.adapter)
        if isinstance(adapter, Mapping):
            adapter = {name: _whole(source) for name, source in adapter.items()}
        prompt_cache = self.prompt_cache
        if prompt_cache is not None:
            prompt_cache = os.path.abspath(os.path.expanduser(checked_path(prompt_cache)))
        vad = self.vad if self.vad in ("auto", "local") else _whole(self.vad)
        return self.replace(
            adapter=adapter, draft=_whole(self.draft), mmproj=_whole(self.mmproj), prompt_cache=prompt_cache, vad=vad
        )

    def for_the_model(self) -> dict[str, Any]:
        """By name, those that a model's class may take."""
        return {name: value for name, value in vars(self).items() if name not in ABOUT_THE_SOURCE}

    def given(self) -> dict[str, Any]:
        """By name, those that are not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {name: value for name, value in vars(self).items() if not _is_same(value, defaults[name])}


def _is_same(value: object, default: object) -> bool:
    return isinstance(value, type(default)) and value == default


class Recipe(NamedTuple):
    """How to load a model again, from any folder."""

    source: Source
    options: LoadOptions


def _whole(source: Any) -> Any:
    """A local path as a whole one. Anything else, such as a Hub id, stays as it is."""
    if isinstance(source, str | os.PathLike) and os.path.exists(path := os.path.expanduser(source)):
        return os.path.abspath(path)
    return source
