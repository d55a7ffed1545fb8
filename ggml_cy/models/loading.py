"""`load`. A source is located, downloaded and converted if need be, opened, and built into a model."""

import inspect
import os
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend
from ggml_cy.formats.conversion.cache import is_cached
from ggml_cy.formats.conversion.mixes import mix_name
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import fetch_file
from ggml_cy.formats.sources import Place, fetch_named_file, locate
from ggml_cy.graphs.files import ARCHITECTURE as SAVED_GRAPH
from ggml_cy.models.architectures.drafts import has_only_draft_layers
from ggml_cy.models.cached import converted
from ggml_cy.models.converting import Encoding, family_of_file
from ggml_cy.models.mmproj import find_mmproj
from ggml_cy.models.options import PROMPT_CACHE_BYTES, LoadOptions, Recipe, Source
from ggml_cy.models.registry import Family, family_named

CHECKPOINT_MIX = "q8_0"  # unless `quantize` names another


class Files(NamedTuple):
    """A source, once it is on this machine as GGUF."""

    source: Source  # as a recipe keeps it
    place: Place  # where it was published; on the Hub, with the name of its file
    gguf: Path
    adapter: Path | None = None  # the folder of one that came with the checkpoint
    mmproj: Path | None = None  # one that the options name


ASK_FOR_NOTHING = (("mmproj", False), ("draft", False), ("vad", None), ("vad", "local"))  # so any model takes them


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
    mmproj: Any = None,
    prompt_cache: str | os.PathLike[str] | None = None,
    prompt_cache_bytes: int = PROMPT_CACHE_BYTES,
    vad: str | os.PathLike[str] | None = "auto",
    progress: bool = True,
) -> Any:
    """Load a file, a transformers folder, a Hub id or "hub-id:file".

    It gives a `LanguageModel`, `EmbeddingModel`, `Reranker`, `SpeechModel` or `Detector`, whichever the source holds.

    A file, which is GGUF, whisper.cpp's .bin or Darknet's .weights, keeps its types unless `quantize` names a weight
    type or mix. A checkpoint is converted once, to q8_0 by default, and cached. `kv_type` may be f16, f32 or q8_0.
    `gpu_layers` puts only that many of the last layers on the backend, and the rest on the CPU. For `context_length`,
    `parallel`, `cache_tokens`, `weights`, `adapter`, `prompt_cache` and `draft`, see `LanguageModel`; here, `draft` may
    be any source. A `SpeechModel` takes `parallel` and `vad`. A folder or a repository that holds both a checkpoint
    and a PEFT adapter gets that adapter, unless `adapter` is given.

    A model that sees pictures gets its encoder from its checkpoint, from its own file, or from the mmproj file that
    belongs to it in its folder or repository. `mmproj` names that file, as a path or as "hub-id:file"; False loads
    the model for text alone.

    On the Hub, "hub-id:Q4_K_M" picks a GGUF file by the end of its name, and a huggingface.co address works too.
    `revision` is a branch, a tag or a commit.
    """
    options = LoadOptions(
        revision=revision,
        quantize=quantize,
        n_threads=n_threads,
        backend=backend,
        context_length=context_length,
        kv_type=kv_type,
        gpu_layers=gpu_layers,
        parallel=parallel,
        cache_tokens=cache_tokens,
        draft=draft,
        weights=weights,
        adapter=adapter,
        mmproj=mmproj,
        prompt_cache=prompt_cache,
        prompt_cache_bytes=prompt_cache_bytes,
        vad=vad,
        progress=progress,
    )
    return load_with(source, options)


def load_with(source: Source, options: LoadOptions) -> Any:
    return build(resolve(source, options), options)


# ---- From a source to files


def resolve(source: Source, options: LoadOptions) -> Files:
    """All that asks the Hub for a model's own weights, or converts them, happens here."""
    place = locate(source, options.revision)
    mix = None if options.quantize is None else mix_name(options.quantize)
    is_named = options.mmproj not in (None, False)
    mmproj = fetch_named_file(options.mmproj, "mmproj", options.progress) if is_named else None
    if isinstance(place, Path):
        source = os.path.abspath(place)
    elif not is_cached(place, mix or CHECKPOINT_MIX):
        place = with_file(place)  # which asks the Hub

    original = place
    if mix is None and isinstance(place, HubModel) and place.file:
        original = fetch_file(place, place.file, options.progress)
    if mix is None:
        if isinstance(original, HubModel) or original.is_dir():
            mix = CHECKPOINT_MIX
        elif not family_of_file(original):  # it is GGUF, and runs as it is
            return Files(source, place, original, mmproj=mmproj)
    gguf, adapter = converted(original, Encoding(mix, n_threads=options.n_threads, progress=options.progress))
    return Files(source, place, gguf, adapter, mmproj)


# ---- From files to a model


def family_of(file: GGUF) -> type[Family]:
    name = Settings(file.metadata, file.path).get("general.architecture", str)
    if file.metadata.get("general.type") == "adapter":
        raise ArgumentError(f"{file.path} is an adapter; load its base model, with this as adapter=")
    if name == "clip":
        raise ArgumentError(f"{file.path} is an encoder of pictures; load its model, with this as mmproj=")
    if has_only_draft_layers(file):
        raise ArgumentError(f"{file.path} holds only draft layers; load their model, with this as draft=")
    if name == SAVED_GRAPH:
        raise ArgumentError(f"{file.path} is a saved graph, not a model; open it with Graph.load")
    return family_named(name, lambda one: one.takes_file(file.metadata, file.tensors))


def class_of(files: Files) -> type[Any]:
    """Of what `build` would return."""
    with GGUF(files.gguf) as file:
        return family_of(file).model


def _taken_options(file: GGUF, family: type[Family], options: LoadOptions) -> dict[str, Any]:
    """Those that the model's class names. Any other must be at its default."""
    parameters = inspect.signature(family.model).parameters
    taken, given = {}, options.given()
    for name, value in options.for_the_model().items():
        if name in parameters:
            taken[name] = value
        elif (name, value) in ASK_FOR_NOTHING:
            continue
        elif name in given and name not in family.harmless_options:
            kind = "speech" if name == "vad" else "language"
            raise ArgumentError(f"{name} is for {kind} models, not for {file.metadata['general.architecture']}")
    return taken


def _load_draft(source: Source, options: LoadOptions) -> Any:
    """A model, or the GGUF file of layers that are none."""
    shared = LoadOptions(
        n_threads=options.n_threads,
        backend=options.backend,
        parallel=options.parallel,
        weights=options.weights,
        progress=options.progress,
        mmproj=False,
        draft=False,
    )
    files = resolve(source, shared)
    with GGUF(files.gguf) as file:
        if has_only_draft_layers(file):
            return files.gguf
    return build(files, shared)


def build(files: Files, options: LoadOptions) -> Any:
    draft = options.draft
    if isinstance(draft, str | os.PathLike):
        draft = _load_draft(draft, options)
    if not isinstance(draft, Path):  # for layers, the recipe keeps their source
        options = options.replace(draft=draft)
    with GGUF(files.gguf) as file:
        family = family_of(file)
        arguments = _taken_options(file, family, options.replace(draft=draft))
        if files.adapter and options.adapter is None and not family.merges_adapter:
            if "adapter" not in arguments:
                raise UnsupportedError(
                    f"{files.place} holds an adapter too, which cannot be applied to a {family.name} model"
                )
            arguments["adapter"] = files.adapter
        if "mmproj" in arguments and options.mmproj is not False:
            arguments["mmproj"] = files.mmproj or find_mmproj(file, files.place, options.progress)
        model = family.model(file, **arguments)
    # What was found beside the source is left out, as another machine finds its own.
    model.recipe = Recipe(files.source, options.with_whole_paths())
    return model
