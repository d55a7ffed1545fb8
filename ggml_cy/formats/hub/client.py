"""Requests to the Hugging Face Hub. Each has a time limit, and each failure keeps its reason."""

import contextlib
import glob
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from ggml_cy._base.errors import FileError, MissingFileError
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.system import system

T = TypeVar("T")

PAUSES = (0.5, 1.0)  # seconds before the second and the third try
MAX_PAGES = 100  # of a listing, with 1,000 files on each
SAFE_NAME = re.compile(r"(\w[^/\\\0]*/)*\w[^/\\\0]*")


class Unreachable(FileError):
    """The Hub did not answer, was too busy to, or may not be asked."""


def _library() -> Any:
    with delays_fork:
        import huggingface_hub.errors
        import huggingface_hub.file_download
        import huggingface_hub.hf_api
        import huggingface_hub.utils

    return huggingface_hub


def _status_of(error: BaseException) -> int | None:
    for one in (error, error.__cause__):
        if status := getattr(getattr(one, "response", None), "status_code", None):
            return status
    return None


def _is_outage(error: BaseException) -> bool:
    status = _status_of(error)
    return status is None or status in (408, 429) or status >= 500


def _tried_thrice(request: Callable[[], T]) -> T:
    """The library's own retries can take many minutes: as long as the server tells it to wait."""
    for pause in PAUSES:
        try:
            return request()
        except Exception as error:  # the library lets through the errors of whichever HTTP client it uses
            has_waited = "Timeout" in type(error).__name__
            if has_waited or _library().constants.HF_HUB_OFFLINE or not _is_outage(error):
                raise
        time.sleep(pause)
    return request()


@contextlib.contextmanager
def _progress_bars(are_shown: bool) -> Iterator[None]:
    utils = _library().utils
    silences = not are_shown and not utils.are_progress_bars_disabled()
    if silences:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if silences:
            utils.enable_progress_bars()


def _is_safe_name(name: str) -> bool:
    """Whether it stays within the download's folder. On Windows, "C:name" would not."""
    return bool(SAFE_NAME.fullmatch(name)) and all(map(system.is_valid_name, name.split("/")))


def _remove_killed_downloads(blobs: Path, etag: str) -> None:
    """The library gives each try at a file a name of its own, and leaves those of killed runs."""
    with contextlib.suppress(OSError):
        for leftover in blobs.glob(f"{glob.escape(etag)}.*incomplete"):
            leftover.unlink()


@dataclass(frozen=True)
class HubModel:
    """Files are asked for by name, as transformers does, because not every mirror can list them."""

    repository: str
    file: str | None
    tag: str | None = None  # the end of a GGUF file's name, such as Q4_K_M
    revision: str | None = None

    def __str__(self) -> str:
        name = ":".join(filter(None, [self.repository, self.file or self.tag]))
        return f"{name}@{self.revision}" if self.revision else name

    def _refusal(self, error: BaseException) -> FileError | None:
        """If the answer is about the whole repository."""
        errors = _library().errors
        if isinstance(error, errors.GatedRepoError):
            return FileError(f"{self.repository} is gated: accept its terms on the Hub and set HF_TOKEN")
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            hint = "if it is private, set HF_TOKEN"
            return MissingFileError(f"{self.repository} is not a file, a folder or a model on the Hub; {hint}")
        if isinstance(error, errors.RevisionNotFoundError):
            return MissingFileError(f"{self.repository} has no revision {self.revision or 'main'}")
        return None

    def _failure(self, error: BaseException, what: str) -> FileError:
        origin = (isinstance(error, _library().errors.LocalEntryNotFoundError) and error.__cause__) or error
        if _library().constants.HF_HUB_OFFLINE:
            reason = "HF_HUB_OFFLINE is set"
        else:
            reason = " ".join(str(origin).split())[:300] or type(origin).__name__
        is_local = isinstance(origin, OSError) and origin.errno is not None  # such as a full disk
        kind = Unreachable if _is_outage(origin) and not is_local else FileError
        return kind(f"{self.repository} is not a file or folder, and {what} cannot be downloaded: {reason}")

    def _look_up(self, name: str, commit: str | None) -> object:
        library = _library()
        try:
            return library.try_to_load_from_cache(self.repository, name, revision=commit or self.revision)
        except library.errors.HFValidationError:  # no repository has such a name, which the download will report
            return None

    def cached(self, name: str, commit: str | None = None) -> Path | None:
        """The file, if it has been downloaded."""
        found = self._look_up(name, commit)
        return Path(found) if isinstance(found, str) else None

    def is_known_to_lack(self, name: str, commit: str | None = None) -> bool:
        """From an earlier answer of the Hub's. Mirrors may not give such answers."""
        found = self._look_up(name, commit)
        return found is not None and not isinstance(found, str)

    def cached_listing(self, commit: str) -> list[str] | None:
        """The library keeps one, in its later versions, when it downloads a whole repository."""
        library = _library()
        if hasattr(library, "get_cached_repo_tree"):
            with contextlib.suppress(library.errors.CachedRepoTreeNotFoundError):
                return [file.path for file in library.get_cached_repo_tree(self.repository, revision=commit)]
        return None

    def download(self, name: str, progress: bool, commit: str | None = None) -> Path | None:
        """None only if the Hub says that there is no such file, or has said so."""
        library, revision = _library(), commit or self.revision
        if commit and (path := self.cached(name, commit)):
            return path
        if commit and self.is_known_to_lack(name, commit):
            return None

        def ask_for_etag() -> str | None:
            with contextlib.suppress(library.errors.EntryNotFoundError):  # which the download then records
                return library.get_hf_file_metadata(url, timeout=library.constants.HF_HUB_ETAG_TIMEOUT).etag
            return None

        try:
            url = library.hf_hub_url(self.repository, name, revision=revision)
            etag = _tried_thrice(ask_for_etag)
            with _progress_bars(progress):
                path = Path(library.hf_hub_download(self.repository, name, revision=revision))
        except Exception as error:
            refusal = self._refusal(error)
            if not refusal and _status_of(error) == 404:
                return None
            if path := self.cached(name, commit):
                return path
            raise refusal or self._failure(error, f"its {name}") from error
        if etag and system.is_valid_name(etag):  # the path is REPOSITORY/snapshots/COMMIT/name, and may be no link
            _remove_killed_downloads(path.parents[name.count("/") + 2] / "blobs", etag)
        return path

    def list_files(self, commit: str | None = None) -> list[str]:
        """The library's `list_repo_files` has no time limit."""
        library, revision = _library(), quote(commit or self.revision or "main", safe="")
        url = f"{library.constants.ENDPOINT}/api/models/{self.repository}/tree/{revision}?recursive=true"

        def read_page() -> Any:
            headers, timeout = library.utils.build_hf_headers(), library.constants.HF_HUB_ETAG_TIMEOUT
            response = library.utils.get_session().get(url, headers=headers, timeout=timeout)
            library.utils.hf_raise_for_status(response)
            return response

        names = []
        try:
            library.utils.validate_repo_id(self.repository)
            for _ in range(MAX_PAGES):
                page = _tried_thrice(read_page)
                names += [entry["path"] for entry in page.json() if entry["type"] == "file"]
                if not (url := page.links.get("next", {}).get("url")):
                    return list(filter(_is_safe_name, names))
        except Exception as error:
            failure = self._failure(error, "the list of its files")
            if not isinstance(failure, Unreachable):  # as on a mirror
                failure = FileError(f"{failure}; to use a GGUF file, name one with :FILE.gguf")
            raise self._refusal(error) or failure from error
        raise FileError(f"the list of the files of {self.repository} has over {MAX_PAGES} pages")

    def downloaded_files(self) -> list[str]:
        """Of this revision, whichever program fetched them."""
        library = _library()
        try:
            repositories = library.scan_cache_dir().repos
        except library.errors.CacheNotFound:
            return []
        return [
            file.file_path.relative_to(snapshot.snapshot_path).as_posix()
            for repository in repositories
            if (repository.repo_type, repository.repo_id) == ("model", self.repository)
            for snapshot in repository.revisions
            if (self.revision or "main") in (*snapshot.refs, snapshot.commit_hash)
            for file in snapshot.files
        ]
