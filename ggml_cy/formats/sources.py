"""Where a model comes from: a file, a folder or the Hugging Face Hub."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import ArgumentError, DTypeError, MissingFileError, file_error
from ggml_cy.formats.hub.client import HubModel

_REPOSITORY = r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)"
_FILE = r"(?P<file>\w[\w./+-]*\.(gguf|bin|weights))"
_HOST = r"(https?://)?(www\.)?(huggingface|hf)\.co/"
HUB_ID = re.compile(rf"({_HOST})?{_REPOSITORY}(/|:{_FILE}|:(?P<tag>\w[\w.-]*))?", re.ASCII)
HUB_PAGE = re.compile(rf"{_HOST}{_REPOSITORY}/(tree|blob|resolve)/(?P<revision>[\w.%-]+)(/|/{_FILE})?(\?.*)?", re.ASCII)
REVISION = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,9}", re.ASCII)
CHECKPOINT_PART = re.compile(r".+\.safetensors|pytorch_model.*\.bin")


def locate(source: str | os.PathLike[str], revision: str | None = None) -> Path | HubModel:
    """A path that exists wins over a model of the same name on the Hub."""
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"expected a path or a Hub id, got {type(source).__name__}")
    if not (revision is None or (isinstance(revision, str) and REVISION.fullmatch(revision))):
        raise ArgumentError(f"revision must be a branch, a tag or a commit, got {revision!r:.60}")
    path = Path(os.path.expanduser(checked_path(source)))
    try:
        if os.fspath(source) and path.exists():
            if revision:
                raise ArgumentError(f"revision is for models on the Hub, but {path} is a local path")
            return path.parent if CHECKPOINT_PART.fullmatch(path.name) else path
    except OSError as error:
        raise file_error(error, "open", source) from None
    match = HUB_PAGE.fullmatch(source) or HUB_ID.fullmatch(source) if isinstance(source, str) else None
    # On Windows, "D:model.gguf" is a file in the current folder of drive D.
    if not match or path.drive or match["repository"].endswith((".gguf", ".bin", ".safetensors", ".weights")):
        raise MissingFileError(f"there is no file or folder {os.fspath(source)!r}")
    if in_address := unquote(match.groupdict().get("revision", "")):
        if revision not in (None, in_address) or not REVISION.fullmatch(in_address):
            raise ArgumentError(f"the revision {in_address!r} in the address is invalid, or is not the one given")
        revision = in_address
    return HubModel(
        match["repository"], match["file"], match.groupdict().get("tag"), None if revision == "main" else revision
    )
