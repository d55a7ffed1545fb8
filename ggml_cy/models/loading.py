"""`load`."""

import inspect
import os
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_flag
from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, type_traits
from ggml_cy.formats.conversion.cache import adapter_beside, cached_conversion, is_cached
from ggml_cy.formats.conversion.mixes import mix_name
from ggml_cy.formats.folders import ADAPTER_CONFIG
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import Unconfirmed, fetch_file
from ggml_cy.formats.sources import locate
from ggml_cy.graphs.files import ARCHITECTURE as SAVED_GRAPH
from ggml_cy.models.converting import convert_located, family_of_file, is_current, warn_of_doubt
from ggml_cy.models.registry import Family, family_named


class Files(NamedTuple):
    gguf: Path
    adapter: Path | None  # the folder of one that came with the checkpoint


def checked_kv_type(kv_type: str) -> str:
    if type_traits(kv_type).dtype not in ("f16", "f32", "q8_0"):
        raise ArgumentError(f"kv_type must be f16, f32 or q8_0, got {kv_type}")
    return str(type_traits(kv_type).dtype)


def checked_weights(weights: str) -> str:
    if not isinstance(weights, str) or weights not in ("auto", "packed", "mapped"):
        raise ArgumentError(f'weights must be "auto", "packed" or "mapped", got {weights!r:.60}')
    return weights


def _converted(place: Path | HubModel, mix: str | None, n_threads: int | None, progress: bool) -> Files:
    def convert_to(path: Path) -> None:
        convert_located(place, path, mix, {}, {}, n_threads, progress, True)

    try:
        path = cached_conversion(place, mix or "stored", convert_to, is_current)
    except Unconfirmed as doubt:  # as a local folder, it does not stand in for the Hub's model later
        warn_of_doubt(doubt)
        return _converted(doubt.folder, mix, n_threads, progress)
    folder = adapter_beside(path) if isinstance(place, HubModel) else place
    return Files(path, folder if os.path.exists(folder / ADAPTER_CONFIG) else None)


def _files_for(place: Path | HubModel, quantize: str | None, n_threads: int | None, progress: bool) -> Files:
    if isinstance(place, HubModel) and not is_cached(place, "q8_0" if quantize is None else mix_name(quantize)):
        place = with_file(place)  # which asks the Hub
    if quantize is None and isinstance(place, HubModel) and place.file:
        place = fetch_file(place, place.file, progress)
    is_file = isinstance(place, Path) and not place.is_dir()
    if quantize is None and isinstance(place, Path) and is_file and not family_of_file(place):
        return Files(place, None)
    mix = mix_name(quantize) if quantize is not None else None if is_file else "q8_0"
    return _converted(place, mix, n_threads, progress)


def gguf_for(place: Path | HubModel, quantize: str | None, n_threads: int | None, progress: bool) -> Path:
    return _files_for(place, quantize, n_threads, progress).gguf


def load(
    source: str | os.PathLike[str],
    *,
    revision: str | None = None,
    quantize: str | None = None,
    n_threads: int | None = None,
    backend: str | Backend = "auto",
    context_length: int | None = None,
    kv_type: str = "f16",
    gpu_layers: int | None = None,
    parallel: int = 8,
    cache_tokens: int | None = None,
    draft: Any = None,
    weights: str = "auto",
    adapter: Any = None,
    progress: bool = True,
) -> Any:
    """Load a file, a transformers folder, a Hub id or "hub-id:file".

    It gives a `LanguageModel`, `EmbeddingModel`, `Reranker`, `SpeechModel` or `Detector`, whichever the source holds.

    A file, which is GGUF, whisper.cpp's .bin or Darknet's .weights, keeps its types unless `quantize` names a weight
    type or mix. A checkpoint is converted once, to q8_0 by default, and cached. `kv_type` may be f16, f32 or q8_0.
    `gpu_layers` puts only that many of the last layers on the backend, and the rest on the CPU. For `context_length`,
    `parallel`, `cache_tokens`, `weights`, `adapter` and `draft`, see `LanguageModel`; here, `draft` may also be a
    source. A folder or a repository that holds both a checkpoint and a PEFT adapter gets that adapter, unless
    `adapter` is given.

    On the Hub, "hub-id:Q4_K_M" picks a GGUF file by the end of its name, and a huggingface.co address works too.
    `revision` is a branch, a tag or a commit.
    """
    if not isinstance(backend, Backend):
        Backend(backend)  # fails before a download would start
    options = {
        "n_threads": n_threads,
        "backend": backend,
        "context_length": context_length,
        "kv_type": checked_kv_type(kv_type),
        "gpu_layers": gpu_layers,
        "parallel": parallel,
        "cache_tokens": cache_tokens,
        "draft": draft,
        "weights": checked_weights(weights),
        "adapter": adapter,
    }
    place = locate(source, revision)
    if isinstance(draft, str | os.PathLike):
        shared: dict[str, Any] = {name: options[name] for name in ("n_threads", "backend", "parallel", "weights")}
        options["draft"] = load(draft, progress=progress, **shared)
    files = _files_for(place, quantize, n_threads, checked_flag(progress, "progress"))
    with GGUF(files.gguf) as file:
        if files.adapter and adapter is None:
            options["adapter"] = _own_adapter(file, files.adapter, place)
        model, taken = _model_in(file, options)
    lasting = source if isinstance(place, HubModel) else os.path.abspath(place)
    taken.pop("adapter", None)  # which the model has recorded with whole paths
    if adapter is None:
        model._recipe.pop("adapter", None)  # the source brings it along
    model._recipe |= taken | {"source": lasting, "quantize": quantize, "revision": revision}
    return model


def _family_of(file: GGUF) -> type[Family]:
    name = Settings(file.metadata, file.path).get("general.architecture", str)
    if file.metadata.get("general.type") == "adapter":
        raise ArgumentError(f"{file.path} is an adapter; load its base model, with this as adapter=")
    if name == SAVED_GRAPH:
        raise ArgumentError(f"{file.path} is a saved graph, not a model; open it with Graph.load")
    return family_named(name, lambda one: one.takes_file(file.metadata, file.tensors))


def _own_adapter(file: GGUF, folder: Path, place: Path | HubModel) -> Path | None:
    """None if it is in the weights already."""
    family = _family_of(file)
    if family.merges_adapter:
        return None
    if "adapter" not in inspect.signature(family.model).parameters:
        raise UnsupportedError(f"{place} holds an adapter too, which cannot be applied to a {family.name} model")
    return folder


def class_of(source: str, revision: str | None, quantize: str | None, n_threads: int | None) -> type[Any]:
    """Of what `load` would return. It downloads and converts as `load` does."""
    with GGUF(gguf_for(locate(source, revision), quantize, n_threads, progress=True)) as file:
        return _family_of(file).model


def _model_in(file: GGUF, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model, and the options that its class takes. Any other must be at its default."""
    family, name = _family_of(file), file.metadata["general.architecture"]
    parameters = inspect.signature(family.model).parameters
    taken = {option: value for option, value in options.items() if option in parameters}
    for option, value in options.items():
        default = inspect.signature(load).parameters[option].default
        is_default = isinstance(value, type(default)) and value == default
        if not (option in taken or is_default or option in family.harmless_options):
            raise ArgumentError(f"{option} is for language models, not for {name}")
    return family.model(file, **taken), taken
