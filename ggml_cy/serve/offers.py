"""Finding the models that are on this machine, in a folder or in the caches."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ggml_cy._base.locks import import_dependency
from ggml_cy.formats.conversion.cache import adapter_beside, entries
from ggml_cy.formats.folders import ADAPTER_CONFIG, SPLIT_SUFFIX
from ggml_cy.models import Model
from ggml_cy.models.converting import family_of_file
from ggml_cy.models.loading import CHECKPOINT_MIX, Files, resolve
from ggml_cy.models.options import LoadOptions
from ggml_cy.serve import SERVED_KINDS
from ggml_cy.serve.catalog import Offer
from ggml_cy.serve.facts import facts_of

DEPTH = 3  # enough for PUBLISHER/MODEL/FILE.gguf

Build = Callable[[Files], Model]


def _is_model_file(path: Path) -> bool:
    """Not an encoder, an adapter or a later part. Reading the header tells."""
    if path.suffix == ".gguf":
        kind = facts_of(path).kind
    else:
        family = family_of_file(path) if path.suffix == ".bin" else None
        kind = family.model if family else None
    return kind is not None and issubclass(kind, SERVED_KINDS)


def _models_in(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if not os.path.isdir(path):
            if os.path.isfile(path) and _is_model_file(path):
                yield path
        elif os.path.exists(path / "config.json") and any(path.glob("*.safetensors")):
            yield path
        elif depth > 1:
            yield from _models_in(path, depth - 1)


def _plain(name: str) -> str:
    return SPLIT_SUFFIX.sub("", name).removesuffix(".gguf")


def _offer(path: Path, options: LoadOptions, build: Build) -> Offer:
    """As a `Path`, its source is never taken for a Hub id."""
    return Offer(facts_of(path), functools.partial(resolve, path, options), build)


def in_folder(folder: Path, options: LoadOptions, build: Build) -> dict[str, Offer]:
    """Each is named by its path within the folder."""
    paths = _models_in(folder, DEPTH)
    return {_plain(path.relative_to(folder).as_posix()): _offer(path, options, build) for path in paths}


def _with_adapter(path: Path, options: LoadOptions) -> Files:
    adapter = adapter_beside(path)
    return resolve(path, options)._replace(adapter=adapter if (adapter / ADAPTER_CONFIG).exists() else None)


def _conversions(options: LoadOptions, build: Build) -> dict[str, Offer]:
    """One in the default type has its source's name, and the others end in :TYPE."""
    offers = {}
    for entry in entries():  # a later converter's file comes later
        facts, name = facts_of(entry.path), entry.source
        if not (facts.kind and issubclass(facts.kind, SERVED_KINDS)):
            continue
        files = functools.partial(_with_adapter, entry.path, options)
        if os.path.isabs(entry.source):  # which may have changed since, or have an adapter
            if not os.path.exists(entry.source):
                continue
            mix = None if entry.mix == "stored" else entry.mix
            files = functools.partial(resolve, Path(entry.source), options.replace(quantize=mix))
            name = _plain(os.path.basename(entry.source))
        offers[name if entry.mix == CHECKPOINT_MIX else f"{name}:{entry.mix}"] = Offer(facts, files, build)
    return offers


def _downloads(options: LoadOptions, build: Build) -> dict[str, Offer]:
    """The GGUF files in the Hub's own cache, as HUB-ID:FILE.gguf."""
    hub, offers = import_dependency("huggingface_hub"), {}
    try:
        repositories = hub.scan_cache_dir().repos
    except hub.CacheNotFound:
        return {}
    for repository in repositories:
        for revision in sorted(repository.revisions, key=lambda one: ("main" in one.refs, one.last_modified)):
            for path in revision.snapshot_path.rglob("*.gguf"):
                if _is_model_file(path):
                    name = f"{repository.repo_id}:{path.relative_to(revision.snapshot_path).as_posix()}"
                    offers[name] = _offer(path, options, build)
    return offers


def in_caches(options: LoadOptions, build: Build) -> dict[str, Offer]:
    return dict(sorted((_downloads(options, build) | _conversions(options, build)).items()))
