"""What every loaded model has."""

import threading
from collections.abc import Mapping
from typing import Any, ClassVar

from ggml_cy._core import GGUF, Backend, default_n_threads, type_traits
from ggml_cy._errors import ArgumentError
from ggml_cy.models.settings import checked_count


class Model:
    """The base of what `load` returns. Threads may share a model; they take turns."""

    _kind: ClassVar[str]  # for messages

    def __init__(self, file: GGUF, n_threads: int | None, backend: str | Backend) -> None:
        self.path: str = file.path
        self.metadata: Mapping[str, Any] = file.metadata
        self.n_threads: int = default_n_threads() if n_threads is None else checked_count(n_threads, "n_threads", 1)
        self.backend: Backend = backend if isinstance(backend, Backend) else Backend(backend)
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        architecture = self.metadata["general.architecture"]
        return f"<{type(self).__name__} {architecture} from {self.path!r}, on {self.backend.name}>"


def checked_kv_type(kv_type: str) -> str:
    if type_traits(kv_type).dtype not in ("f16", "f32", "q8_0"):
        raise ArgumentError(f"kv_type must be f16, f32 or q8_0, got {kv_type}")
    return kv_type
