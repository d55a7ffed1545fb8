"""The cache of converted models: a folder for each source, and in it a file for each mix."""

import contextlib
import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ggml_cy._core import GGUF
from ggml_cy._errors import Error, FileError, FormatError, file_error
from ggml_cy._locks import delays_fork
from ggml_cy._write import PARTIAL_SUFFIX
from ggml_cy.formats.sources import HubModel, files_in, files_of, state_of

CONVERTER_VERSION = 3  # part of each cached file's name: raise it when old conversions should be made again
FOLDER_NAME = re.compile(r"(?P<source>.+)-[0-9a-f]{16}")
FILE_NAME = re.compile(r"(?P<mix>\w+)\.(hub|[0-9a-f]{16})\.v\d+\.gguf")


@dataclass(frozen=True)
class Entry:
    source: str
    mix: str
    path: Path
    size: int


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "ggml-cy"
    return Path(os.path.expanduser(os.environ.get("GGML_CY_CACHE") or default))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _cached_path(place: Path | HubModel, mix: str) -> Path:
    """A local model is converted again when any of its files changes. One from the Hub is kept as first seen."""
    if isinstance(place, HubModel):
        identity = (place.repository, place.file, *filter(None, [place.tag, place.revision]))
        folder, state = f"{place.repository.replace('/', '--')}-{_digest(identity)}", "hub"
    else:
        # In a folder, a user's family may read any file.
        files = files_in(place) if place.is_dir() else files_of(place)
        folder, state = f"local-{_digest(str(place.resolve()))}", _digest(state_of(files))
    return cache_folder() / folder / f"{mix}.{state}.v{CONVERTER_VERSION}.gguf"


def _folders() -> list[Path]:
    """Only ours, in case the cache shares its folder with something else."""
    return sorted(
        folder for folder in cache_folder().glob("*") if FOLDER_NAME.fullmatch(folder.name) and folder.is_dir()
    )


@contextlib.contextmanager
def _locked(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Whoever converts holds this, so a partial file that is found under it was left by a killed run."""
    with delays_fork:
        import filelock

    with filelock.FileLock(folder / "lock", timeout=timeout):
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield


def remove_leftovers() -> None:
    for folder in {leftover.parent for one in _folders() for leftover in one.glob(f".*{PARTIAL_SUFFIX}")}:
        with contextlib.suppress(OSError), _locked(folder, timeout=0):  # a timeout is an OSError too
            pass


def _is_whole(path: Path) -> bool:
    if not os.path.exists(path):
        return False
    try:
        GGUF(path).close()
    except FormatError:
        return False
    return True


def _of_any_version(path: Path) -> list[Path]:
    """The newest first."""
    return sorted(path.parent.glob(path.name.replace(f".v{CONVERTER_VERSION}.", ".v*.")), reverse=True)


def is_cached(place: Path | HubModel, mix: str) -> bool:
    return bool(_of_any_version(_cached_path(place, mix)))


def cached_conversion(place: Path | HubModel, mix: str, convert_to: Callable[[Path], None]) -> Path:
    """The converted file, which `convert_to` writes if it is missing, damaged or from an older converter."""
    path = _cached_path(place, mix)
    if _is_whole(path):
        return path
    try:
        _convert(place, mix, path, convert_to)
    except FileError as error:
        if not (older := next(filter(_is_whole, _of_any_version(path)), None)):
            raise
        logging.getLogger("ggml_cy").warning("using an older release's conversion, because %s", error)
        return older
    return path


def _convert(place: Path | HubModel, mix: str, path: Path, convert_to: Callable[[Path], None]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers()
        with _locked(path.parent):
            if not _is_whole(path):  # or else another process has just made it
                convert_to(path)
            source = str(place) if isinstance(place, HubModel) else place.resolve()
            (path.parent / "source").write_bytes(os.fsencode(source))
            for outdated in set(path.parent.glob(f"{mix}.*.gguf")) - {path}:
                outdated.unlink()
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise file_error(error, "write to the cache, which GGML_CY_CACHE can move,", path.parent) from None


def entries() -> list[Entry]:
    found = []
    for folder in _folders():
        if (folder / "source").exists():
            source = os.fsdecode((folder / "source").read_bytes())
        elif folder.name.startswith("local-"):  # release 0.1 did not record the source
            source = folder.name
        else:
            source = FOLDER_NAME.sub(r"\g<source>", folder.name).replace("--", "/")
        for path in sorted(folder.iterdir()):
            if match := FILE_NAME.fullmatch(path.name):
                found.append(Entry(source, match["mix"], path, path.stat().st_size))
    return sorted(found, key=lambda entry: entry.source)
