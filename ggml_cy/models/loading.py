"""`load`, and the cache of converted models."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from ggml_cy._checks import checked_flag
from ggml_cy._core import GGUF, Backend
from ggml_cy._errors import ArgumentError, Error, file_error
from ggml_cy._graph_file import ARCHITECTURE as SAVED_GRAPH
from ggml_cy.models.conversion import convert
from ggml_cy.models.importing import foreign_reader
from ggml_cy.models.language_model import LanguageModel
from ggml_cy.models.mixes import mix_name
from ggml_cy.models.model import Model, checked_kv_type
from ggml_cy.models.settings import Settings
from ggml_cy.models.sources import HubModel, locate
from ggml_cy.models.whisper import network as whisper
from ggml_cy.models.whisper.speech_model import SpeechModel
from ggml_cy.models.yolo import network as yolo
from ggml_cy.models.yolo.detector import Detector

CONVERTER_VERSION = 1  # part of each cached file's name: raise it when old conversions should be made again


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ggml-cy"
    return Path(os.environ.get("GGML_CY_CACHE") or default)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _cached_path(place: Path | HubModel, mix: str) -> Path:
    """A local model is converted again when any of its files changes. One from the Hub is kept as first seen."""
    if isinstance(place, HubModel):
        folder, state = f"{place.repository.replace('/', '--')}-{_digest((place.repository, place.file))}", "hub"
    else:
        files = sorted(file for file in place.iterdir() if file.is_file()) if place.is_dir() else [place]
        state = _digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
        folder = f"local-{_digest(str(place.resolve()))}"
    return cache_folder() / folder / f"{mix}.{state}.v{CONVERTER_VERSION}.gguf"


def gguf_for(source: str | os.PathLike[str], quantize: str | None, n_threads: int | None, progress: bool) -> Path:
    place = locate(source)
    if quantize is None and isinstance(place, HubModel) and place.file:
        source = place = place.fetch_file(place.file, progress)
    is_file = isinstance(place, Path) and not place.is_dir()
    if quantize is None and isinstance(place, Path) and is_file and not foreign_reader(place):
        return place
    mix = mix_name(quantize) if quantize is not None else None if is_file else "q8_0"
    path = _cached_path(place, mix or "stored")
    if not os.path.exists(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise file_error(error, "create the cache, which GGML_CY_CACHE can move,", path.parent) from None
        try:
            convert(source, path, quantize=mix, n_threads=n_threads, progress=progress)
        except Error:
            with contextlib.suppress(OSError):
                path.parent.rmdir()  # only if it is empty
            raise
        for outdated in set(path.parent.glob(f"{mix or 'stored'}.*.gguf")) - {path}:
            outdated.unlink(missing_ok=True)
    return path


def load(
    source: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    n_threads: int | None = None,
    backend: str | Backend = "auto",
    context_length: int | None = None,
    kv_type: str = "f16",
    gpu_layers: int | None = None,
    progress: bool = True,
) -> Any:
    """Load a file, a transformers folder, a Hub id or "hub-id:file", as a `LanguageModel`, `SpeechModel` or `Detector`.

    A file, which is GGUF, whisper.cpp's .bin or Darknet's .weights, keeps its types unless `quantize` names a weight
    type or mix. A checkpoint is converted once, to q8_0 by default, and cached. A language model's `context_length`
    defaults to its own, up to 32768. `kv_type` may be f16, f32 or q8_0. `gpu_layers` puts only that many of the last
    layers on the backend, and the rest on the CPU.
    """
    device = backend if isinstance(backend, Backend) else Backend(backend)
    options: dict[str, Any] = {"n_threads": n_threads, "backend": device, "gpu_layers": gpu_layers}
    with GGUF(gguf_for(source, quantize, n_threads, checked_flag(progress, "progress"))) as file:
        model = _model_in(file, context_length, checked_kv_type(kv_type), options)
    place = locate(source)
    lasting = source if isinstance(place, HubModel) else os.path.abspath(place)
    model._recipe |= {"source": lasting, "quantize": quantize, "backend": backend}
    return model


def _model_in(file: GGUF, context_length: int | None, kv_type: str, options: dict[str, Any]) -> Model:
    name = Settings(file.metadata, file.path).get("general.architecture", str)
    if name == SAVED_GRAPH:
        raise ArgumentError(f"{file.path} is a saved graph, not a model; open it with Graph.load")
    if name not in (whisper.NAME, yolo.NAME):
        return LanguageModel(file, context_length=context_length, kv_type=kv_type, **options)
    if context_length is not None:
        raise ArgumentError(f"context_length is for language models, not for {name}")
    return SpeechModel(file, kv_type=kv_type, **options) if name == whisper.NAME else Detector(file, **options)
