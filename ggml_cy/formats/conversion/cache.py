"""The cache of converted models: a folder for each source, and in it a file for each mix, with any mmproj."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import Error, FileError, FormatError, file_error
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.system import system
from ggml_cy._base.system.partials import PARTIAL_SUFFIX
from ggml_cy._core import GGUF
from ggml_cy.formats.folders import ADAPTER_CONFIG, ADAPTER_WEIGHTS, files_in, files_of, state_of
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.mmproj_names import mmproj_beside
from ggml_cy.formats.storage import cache_folder, digest
from ggml_cy.graphs.gguf_writer import replacing

CONVERTER_VERSION = 5  # part of each cached file's name: raise it when old conversions should be made again
FOLDER_NAME = re.compile(r"(?P<source>.+)-[0-9a-f]{16}")
FILE_NAME = re.compile(r"(?P<mix>\w+)\.(hub|[0-9a-f]{16})\.v\d+\.gguf")
ADAPTER_SUFFIX = ".adapter"  # of the folder beside a conversion that holds its repository's adapter

Metadata = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    source: str
    mix: str
    path: Path
    size: int  # with its mmproj


def adapter_beside(conversion: Path) -> Path:
    return conversion.with_suffix(ADAPTER_SUFFIX)


def keep_adapter(folder: Path | None, conversion: Path) -> None:
    """A copy of the one in `folder`, because a cached model must work without its download."""
    shutil.rmtree(adapter_beside(conversion), ignore_errors=True)
    if folder:
        adapter_beside(conversion).mkdir()
        for name in (ADAPTER_WEIGHTS, ADAPTER_CONFIG):
            with (folder / name).open("rb") as source, replacing(adapter_beside(conversion) / name) as copy:
                shutil.copyfileobj(source, copy)


def _cached_path(place: Path | HubModel, mix: str) -> Path:
    """A local model is converted again when any of its files changes. One from the Hub is kept as first seen."""
    if isinstance(place, HubModel):
        identity = (place.repository, place.file, *filter(None, [place.tag, place.revision]))
        folder, state = f"{place.repository.replace('/', '--')}-{digest(identity)}", "hub"
    else:
        # In a folder, a user's family may read any file.
        files = files_in(place) if place.is_dir() else files_of(place)
        folder, state = f"local-{digest(str(place.resolve()))}", digest(state_of(files))
    return cache_folder() / folder / f"{mix}.{state}.v{CONVERTER_VERSION}.gguf"


def _folders() -> list[Path]:
    """Only ours, in case the cache shares its folder with something else."""
    return sorted(
        folder for folder in cache_folder().glob("*") if FOLDER_NAME.fullmatch(folder.name) and folder.is_dir()
    )


def _leftovers(folder: Path) -> list[Path]:
    orphans = [one for one in folder.glob(f"*{ADAPTER_SUFFIX}") if not one.with_suffix(".gguf").exists()]
    owned = set(map(mmproj_beside, folder.glob("*.gguf")))
    orphans += [one for one in folder.glob("mmproj-*.gguf") if one not in owned]
    return [*folder.glob(f".*{PARTIAL_SUFFIX}"), *orphans]


def _remove_leftovers_in(folder: Path) -> None:
    for leftover in _leftovers(folder):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            with contextlib.suppress(PermissionError):  # on Windows, a removed file that is still mapped
                leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Whoever converts holds this, so a partial file that is found under it was left by a killed run."""
    with delays_fork:
        import filelock

    with filelock.FileLock(folder / "lock", timeout=timeout):
        _remove_leftovers_in(folder)
        yield


def remove_leftovers() -> None:
    for folder in filter(_leftovers, _folders()):
        with contextlib.suppress(OSError), _locked(folder, timeout=0):  # a timeout is an OSError too
            pass


def metadata_of(path: Path) -> Metadata | None:
    """None if the file is missing or cut short, or if its header is damaged. Its weights are not checked."""
    if not os.path.exists(path):
        return None
    try:
        with GGUF(path) as file:
            return file.metadata
    except FormatError:
        return None


def _of_any_version(path: Path) -> list[Path]:
    """The newest first."""
    return sorted(path.parent.glob(path.name.replace(f".v{CONVERTER_VERSION}.", ".v*.")), reverse=True)


def is_cached(place: Path | HubModel, mix: str) -> bool:
    return bool(_of_any_version(_cached_path(place, mix)))


def cached_conversion(
    place: Path | HubModel, mix: str, convert_to: Callable[[Path], None], is_current: Callable[[Path, Metadata], bool]
) -> Path:
    """The converted file, which `convert_to` writes if it is missing, cut short, or made by other code."""
    path = _cached_path(place, mix)

    def is_ready() -> bool:
        metadata = metadata_of(path)
        return metadata is not None and is_current(path, metadata)

    if is_ready():
        if _outdated(path, mix):  # the run that made it was killed just afterwards
            with contextlib.suppress(OSError), _locked(path.parent, timeout=0):
                _remove_outdated(path, mix)
        return path
    try:
        with _writing(place, path.parent):
            if not is_ready():  # or else another process has just made it
                convert_to(path)
            _remove_outdated(path, mix)
    except FileError as error:
        usable = [one for one in _of_any_version(path) if metadata_of(one) is not None]
        if not usable:
            raise
        logging.getLogger("ggml_cy").warning("using an earlier conversion, because %s", error)
        return usable[0]
    return path


def remove(conversion: Path) -> None:
    system.remove(conversion)
    system.remove(mmproj_beside(conversion))


def _outdated(path: Path, mix: str) -> set[Path]:
    return set(path.parent.glob(f"{mix}.*.gguf")) - {path}


def _remove_outdated(path: Path, mix: str) -> None:
    for outdated in _outdated(path, mix):
        with contextlib.suppress(PermissionError):  # on Windows, another program has it open; a later load tries again
            remove(outdated)
    _remove_leftovers_in(path.parent)


@contextlib.contextmanager
def _writing(place: Path | HubModel, folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        remove_leftovers()
        with _locked(folder):
            # It comes first: if this is cut short, there is no new conversion yet, and the next run writes it again.
            (folder / "source").write_bytes(os.fsencode(str(place) if isinstance(place, HubModel) else place.resolve()))
            yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise file_error(error, "write to the cache, which GGML_CY_CACHE can move,", folder) from None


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
                size = sum(file.stat().st_size for file in (path, mmproj_beside(path)) if file.exists())
                found.append(Entry(source, match["mix"], path, size))
    return sorted(found, key=lambda entry: entry.source)
