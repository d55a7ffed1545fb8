"""Downloading all the files of a checkpoint, an adapter or a split file, from one commit.

The Hub's library knows only single files. So each finished download is recorded, and serves when the Hub does not.
"""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from ggml_cy._base.errors import FileError, MissingFileError
from ggml_cy.formats import modules
from ggml_cy.formats.checkpoint import shards_of
from ggml_cy.formats.folders import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    MODEL_CARD,
    SENTENCEPIECE_FILES,
    SPLIT_SUFFIX,
    TEMPLATE_FOLDER,
    has_vision_config,
    reads_model_card,
)
from ggml_cy.formats.hub.choosing import mmproj_for
from ggml_cy.formats.hub.client import HubModel, Unreachable
from ggml_cy.formats.hub.notes import recall, remember

CONFIG, TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKENIZER_FILES = ("tokenizer.json", *SENTENCEPIECE_FILES, "vocab.json", "vocab.txt")  # the first one serves
OLDER_TOKEN_FILES = ("merges.txt", "added_tokens.json")  # tokenizer.json holds these itself
OPTIONAL_FILES = (
    "generation_config.json",
    "special_tokens_map.json",
    "processor_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
PICTURE_CONFIG = "preprocessor_config.json"
TEMPLATE = re.compile(rf"{TEMPLATE_FOLDER}/[^/]+\.jinja")
USUAL_TEMPLATES = (f"{TEMPLATE_FOLDER}/tool_use.jinja", f"{TEMPLATE_FOLDER}/rag.jinja")


class Unconfirmed(Unreachable):
    """Another program's download looks whole, but the Hub cannot be asked whether it has further files."""

    folder: Path


class _Download:
    """The files of one commit, as they are asked for. `listed` has all that the commit holds, if that is known."""

    def __init__(self, model: HubModel, first: Path, name: str, progress: bool) -> None:
        self.model, self.progress = model, progress
        self.folder = first.parents[name.count("/")]  # which is named after the commit
        self.names = [name]
        self.listed: list[str] | None = None

    def _fetch(self, name: str) -> Path | None:
        is_large = name.endswith((".safetensors", ".gguf"))
        return self.model.download(name, self.progress and is_large, self.folder.name)

    def optional(self, name: str) -> bool:
        if self._fetch(name):
            self.names.append(name)
            return True
        if name in (self.listed or []):
            raise FileError(f"{self.model.repository} lists {name}, but the Hub does not serve it")
        return False

    def required(self, name: str) -> None:
        if not self.optional(name):
            raise MissingFileError(f"{self.model.repository} has no file {name}")

    def record(self) -> None:
        remember(_key(self.model, self.names[0]), {"commit": self.folder.name, "names": self.names})


class _Inventory(_Download):
    """What is here already. `unknown` has the files of which nothing says whether they exist."""

    def __init__(self, model: HubModel, config: Path) -> None:
        super().__init__(model, config, CONFIG, progress=False)
        self.listed = model.cached_listing(self.folder.name)
        self.unknown: list[str] = []

    def _fetch(self, name: str) -> Path | None:
        path = self.model.cached(name, self.folder.name)
        if not (path or self.listed or self.model.is_known_to_lack(name, self.folder.name)):
            self.unknown.append(name)
        return path


def _key(model: HubModel, first_name: str) -> tuple[str | None, ...]:
    return "download", model.repository, model.revision, first_name


def _recorded(model: HubModel, first_name: str) -> Path | None:
    """The first file of the last finished download, if all of that is still here."""
    record = recall(_key(model, first_name))
    paths = [model.cached(name, record["commit"]) for name in record.get("names", [])]
    return paths[0] if paths and all(paths) else None


def _fetch_all(
    model: HubModel, name: str, progress: bool, fetch_rest: Callable[[_Download], None], first: Path | None = None
) -> Path | None:
    """The file `name`, once the others are here too. None if there is no such file."""
    recorded = _recorded(model, name)
    try:
        first = first or model.download(name, progress and not name.endswith(".json"))
        if first and first != recorded:
            download = _Download(model, first, name, progress)
            fetch_rest(download)
            download.record()
    except Unreachable:
        if not recorded:
            raise
        return recorded
    return first


def fetch_file(model: HubModel, name: str, progress: bool) -> Path:
    """With its other parts, if it is split. What is already here needs no network."""

    def fetch_parts(download: _Download) -> None:
        split = SPLIT_SUFFIX.search(name)
        for i in range(int(split[1]) if split else 0):
            download.required(SPLIT_SUFFIX.sub(rf"-{i + 1:05}-of-\1.gguf", name))

    if not (path := _fetch_all(model, name, progress, fetch_parts, first=model.cached(name))):
        raise MissingFileError(f"{model.repository} has no file {name}")
    return path


def fetch_mmproj(model: HubModel, file: str, progress: bool) -> Path | None:
    """For a GGUF file that has been fetched, and from the same commit. None if the repository has none."""
    commit = recall(_key(model, file)).get("commit")
    if not (name := mmproj_for(model, file, commit)):
        return None
    if not (path := model.download(name, progress, commit)):
        raise FileError(f"{model.repository} lists {name}, but the Hub does not serve it")
    return path


def fetch_peft_adapter(model: HubModel, progress: bool) -> Path:
    if not (config := _fetch_all(model, ADAPTER_CONFIG, progress, lambda rest: rest.required(ADAPTER_WEIGHTS))):
        raise MissingFileError(f"the Hub has no {ADAPTER_CONFIG} for {model}; to use a GGUF adapter, add :FILE.gguf")
    return config.parent


def _gather_checkpoint(files: _Download) -> None:
    if not files.optional(WEIGHTS):
        if not files.optional(INDEX):
            _check_can_list(files.model)
            raise MissingFileError(
                f"{files.model.repository} has no {WEIGHTS}, and a pickled pytorch_model.bin is never opened, because "
                "it can run code. If you trust it, load it with transformers and write it with save_pretrained. "
                "To use a GGUF file, add :FILE.gguf"
            )
        for shard in shards_of(files.folder / INDEX):
            files.required(shard)
    if files.optional(ADAPTER_CONFIG):
        files.required(ADAPTER_WEIGHTS)

    tokenizer = next(filter(files.optional, TOKENIZER_FILES), None)
    names = list(OPTIONAL_FILES)
    names += USUAL_TEMPLATES if files.listed is None else filter(TEMPLATE.fullmatch, files.listed)
    if has_vision_config(files.folder):
        names.append(PICTURE_CONFIG)
    if tokenizer != "tokenizer.json":
        names += OLDER_TOKEN_FILES
    if reads_model_card(files.folder):
        names.append(MODEL_CARD)
    if files.optional(modules.LISTING):
        names += modules.file_names(files.folder)
    # Nearly every checkpoint has this one, and it comes last. So a download that lacks it was cut short.
    for name in [*names, TOKENIZER_CONFIG]:
        files.optional(name)


def _check_can_list(model: HubModel) -> None:
    """A repository may seem to hold no model only because its GGUF files could not be listed."""
    try:
        model.list_files()
    except Unreachable:
        raise
    except FileError:  # a mirror that never lists
        pass


def _from_another_program(model: HubModel, error: Unreachable) -> Path:
    """The folder of a download that we have no record of, unless some of it is missing."""
    if not (config := model.cached(CONFIG)):
        raise error
    incomplete = Unreachable(f"{error}; an earlier download of it is incomplete")
    if recall(_key(model, CONFIG)).get("commit") == config.parent.name:  # a file has been deleted since
        raise incomplete from error
    inventory = _Inventory(model, config)
    try:
        _gather_checkpoint(inventory)
    except FileError:
        raise incomplete from error
    has_tokenizer = any(name in inventory.names for name in TOKENIZER_FILES)
    if not has_tokenizer or TOKENIZER_CONFIG in inventory.unknown:
        raise incomplete from error
    alternatives = (WEIGHTS, *TOKENIZER_FILES, *USUAL_TEMPLATES)
    if unknown := [name for name in inventory.unknown if name not in alternatives]:
        doubt = Unconfirmed(f"the Hub cannot be asked whether {model} also has {', '.join(unknown)}")
        doubt.folder = inventory.folder
        raise doubt from error
    return inventory.folder


def fetch_checkpoint(model: HubModel, progress: bool, check_config: Callable[[Path], object]) -> Path:
    """Its folder. `check_config` gets that before any weights are downloaded."""

    def fetch_rest(download: _Download) -> None:
        check_config(download.folder)
        with contextlib.suppress(FileError):
            download.listed = model.list_files(download.folder.name)
        _gather_checkpoint(download)

    try:
        if config := _fetch_all(model, CONFIG, progress, fetch_rest):
            return config.parent
    except Unreachable as error:
        return _from_another_program(model, error)
    if model.download(ADAPTER_CONFIG, progress=False):
        raise MissingFileError(f"{model.repository} holds only an adapter; load its base model, with this as adapter=")
    _check_can_list(model)
    raise MissingFileError(f"the Hub has no {CONFIG} for {model.repository}; to use a GGUF file, add :FILE.gguf")
