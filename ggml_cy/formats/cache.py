"""The cache of converted models."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from ggml_cy._errors import Error, file_error
from ggml_cy.formats.sources import HubModel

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


def cached_conversion(place: Path | HubModel, mix: str, convert_to: Callable[[Path], None]) -> Path:
    """The converted file, which `convert_to` writes if it is missing."""
    path = _cached_path(place, mix)
    if os.path.exists(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error(error, "create the cache, which GGML_CY_CACHE can move,", path.parent) from None
    try:
        convert_to(path)
    except Error:
        with contextlib.suppress(OSError):
            path.parent.rmdir()  # only if it is empty
        raise
    for outdated in set(path.parent.glob(f"{mix}.*.gguf")) - {path}:
        outdated.unlink(missing_ok=True)
    return path
