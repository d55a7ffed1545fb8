"""Where a model comes from: a file, a folder or the Hugging Face Hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import ArgumentError, DTypeError, MissingFileError, file_error
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import fetch_checkpoint, fetch_file

_REPOSITORY = r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)"
_FILE = r"(?P<file>\w[\w./+-]*\.(gguf|bin|weights|onnx))"
_HOST = r"(https?://)?(www\.)?(huggingface|hf)\.co/"
HUB_ID = re.compile(rf"({_HOST})?{_REPOSITORY}(/|:{_FILE}|:(?P<tag>\w[\w.-]*))?", re.ASCII)
HUB_PAGE = re.compile(rf"{_HOST}{_REPOSITORY}/(tree|blob|resolve)/(?P<revision>[\w.%-]+)(/|/{_FILE})?(\?.*)?", re.ASCII)
REVISION = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,9}", re.ASCII)
CHECKPOINT_PART = re.compile(r".+\.safetensors|pytorch_model.*\.bin")

Place = Path | HubModel


def locate(source: str | os.PathLike[str], revision: str | None = None) -> Place:
    """A path that exists wins over a model of the same name on the Hub."""
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"expected a path or a Hub id, got {type(source).__name__}")
    if not (revision is None or (isinstance(revision, str) and REVISION.fullmatch(revision))):
        raise ArgumentError(f"revision must be a branch, a tag or a commit, got {revision!r:.60}")
    path = Path(os.path.expanduser(checked_path(source)))
    try:
        exists = bool(os.fspath(source)) and path.exists()
    except OSError as error:
        raise file_error(error, "open", source) from None
    if exists:
        if revision:
            raise ArgumentError(f"revision is for models on the Hub, but {path} is a local path")
        return path.parent if CHECKPOINT_PART.fullmatch(path.name) else path
    # On Windows, "D:model.gguf" is a file in the current folder of drive D.
    if isinstance(source, str) and not path.drive and (model := _on_the_hub(source, revision)):
        return model
    raise MissingFileError(f"there is no file or folder {os.fspath(source)!r}")


def _on_the_hub(source: str, revision: str | None) -> HubModel | None:
    """None if it is neither an id nor an address."""
    match = HUB_PAGE.fullmatch(source) or HUB_ID.fullmatch(source)
    if not match or match["repository"].endswith((".gguf", ".bin", ".safetensors", ".weights", ".onnx")):
        return None
    parts = match.groupdict()
    if in_address := unquote(parts.get("revision", "")):
        if revision not in (None, in_address) or not REVISION.fullmatch(in_address):
            raise ArgumentError(f"the revision {in_address!r} in the address is invalid, or is not the one given")
        revision = in_address
    if revision == "main":
        revision = None
    return HubModel(parts["repository"], parts["file"], parts.get("tag"), revision)


class Local(NamedTuple):
    """A source on this machine."""

    path: Path  # a file, or a checkpoint's folder
    name: str


def fetch(place: Place, progress: bool, check_config: Callable[[Path], object]) -> Local:
    """Downloads what is not here yet. `check_config` gets a checkpoint's folder before its weights are downloaded."""
    if isinstance(place, Path):
        return Local(place, place.resolve().name)
    if place.file:
        return Local(fetch_file(place, place.file, progress), place.repository)
    return Local(fetch_checkpoint(place, progress, check_config), place.repository)


def fetch_named_file(source: str | os.PathLike[str], option: str, progress: bool) -> Path:
    place = locate(source)
    if isinstance(place, HubModel) and place.file:
        return fetch_file(place, place.file, progress)
    if isinstance(place, HubModel) or place.is_dir():
        raise ArgumentError(f"{option} must name one file, as a path or as HUB-ID:FILE; got {place}")
    return place
