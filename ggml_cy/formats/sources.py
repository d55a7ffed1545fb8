"""Where a model comes from: a file, a folder or the Hugging Face Hub."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ggml_cy._checks import checked_path
from ggml_cy._errors import ArgumentError, DTypeError, FileError, MissingFileError, file_error
from ggml_cy._locks import delays_fork
from ggml_cy._settings import Settings
from ggml_cy.formats import modules, sentencepiece
from ggml_cy.formats.checkpoint import shards_of

_REPOSITORY = r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)"
_FILE = r"(?P<file>\w[\w./+-]*\.(gguf|bin|weights))"
_HOST = r"(https?://)?(www\.)?(huggingface|hf)\.co/"
HUB_ID = re.compile(rf"({_HOST})?{_REPOSITORY}(/|:{_FILE}|:(?P<tag>\w[\w.-]*))?", re.ASCII)
HUB_PAGE = re.compile(rf"{_HOST}{_REPOSITORY}/(tree|blob|resolve)/(?P<revision>[\w.%-]+)(/|/{_FILE})?(\?.*)?", re.ASCII)
REVISION = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,9}", re.ASCII)
CHECKPOINT_PART = re.compile(r".+\.safetensors|pytorch_model.*\.bin")
SPLIT_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
CHECKPOINT_FILE = re.compile(
    r".+\.(safetensors|index\.json|model|jinja)|pytorch_model.*\.bin|(merges|vocab)\.txt"
    r"|(.*config.*|modules|tokenizer|vocab|added_tokens|special_tokens_map)\.json"
)
TOKENIZER_FILES = ("tokenizer.json", *sentencepiece.FILE_NAMES, "vocab.json", "vocab.txt")  # the first one serves
ADAPTER_CONFIG = "adapter_config.json"
OPTIONAL_FILES = ("generation_config.json", "tokenizer_config.json", "chat_template.jinja", ADAPTER_CONFIG)
OLDER_TOKEN_FILES = ("merges.txt", "added_tokens.json", "special_tokens_map.json")  # tokenizer.json holds these itself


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

    def not_downloadable(self, error: BaseException) -> FileError:
        cause = str(error).strip().partition("\n")[0]
        return FileError(f"{self.repository} is not a file or folder, and cannot be downloaded from the Hub: {cause}")

    def download(self, name: str, progress: bool, commit: str | None = None) -> Path | None:
        """None if the repository has no such file."""
        with delays_fork:
            from huggingface_hub import constants, errors, hf_hub_download
            from huggingface_hub.utils.tqdm import (
                are_progress_bars_disabled,
                disable_progress_bars,
                enable_progress_bars,
            )

        silences = not progress and not are_progress_bars_disabled()
        if silences:
            disable_progress_bars()
        try:
            return Path(hf_hub_download(self.repository, name, revision=commit or self.revision))
        except errors.GatedRepoError:
            raise FileError(f"{self.repository} is gated: accept its terms on the Hub and set HF_TOKEN") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise MissingFileError(f"{self.repository} is not a file, a folder or a model on the Hub") from None
        except errors.RevisionNotFoundError:
            raise MissingFileError(f"{self.repository} has no revision {self.revision}") from None
        except Exception as error:  # the library lets through the errors of whichever HTTP client it uses
            if commit and constants.HF_HUB_OFFLINE and isinstance(error, errors.LocalEntryNotFoundError):
                return None  # the download of this commit did not find it
            origin = error.__cause__ or error
            if getattr(getattr(origin, "response", None), "status_code", None) == 404:
                return None
            raise self.not_downloadable(origin) from error
        finally:
            if silences:
                enable_progress_bars()

    def config_folder(self) -> Path:
        """The folder is named after its commit."""
        if path := self.download("config.json", progress=False):
            return path.parent
        if self.download(ADAPTER_CONFIG, progress=False):
            raise MissingFileError(
                f"{self.repository} holds only an adapter; load its base model, with this as adapter="
            )
        raise MissingFileError(f"the Hub has no config.json for {self.repository}; to use a GGUF file, add :FILE.gguf")

    def fetch_checkpoint(self, folder: Path, progress: bool) -> None:
        if not self.download("model.safetensors", progress, folder.name):
            index = self.download("model.safetensors.index.json", False, folder.name)
            for shard in shards_of(index) if index else []:
                self.download(shard, progress, folder.name)
        tokenizer = next((name for name in TOKENIZER_FILES if self.download(name, False, folder.name)), None)
        for name in OPTIONAL_FILES + (() if tokenizer == "tokenizer.json" else OLDER_TOKEN_FILES):
            self.download(name, False, folder.name)
        if self.download(modules.LISTING, False, folder.name):
            for name in modules.file_names(folder):
                self.download(name, False, folder.name)

    def fetch_file(self, name: str, progress: bool) -> Path:
        """With its other parts, if it is split. What is already here needs no network."""
        with delays_fork:
            from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, name, revision=self.revision)
        if not (path := Path(cached) if isinstance(cached, str) else self.download(name, progress)):
            raise MissingFileError(f"{self.repository} has no file {name}")
        split, commit = SPLIT_SUFFIX.search(name), path.parents[name.count("/")].name
        for i in range(int(split[1]) if split else 0):
            if not self.download(part := SPLIT_SUFFIX.sub(rf"-{i + 1:05}-of-\1.gguf", name), progress, commit):
                raise MissingFileError(f"{self.repository} has no file {part}")
        return path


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
    if not match or match["repository"].endswith((".gguf", ".bin", ".safetensors", ".weights")):
        raise MissingFileError(f"there is no file or folder {os.fspath(source)!r}")
    if in_address := unquote(match.groupdict().get("revision", "")):
        if revision not in (None, in_address) or not REVISION.fullmatch(in_address):
            raise ArgumentError(f"the revision {in_address!r} in the address is invalid, or is not the one given")
        revision = in_address
    return HubModel(
        match["repository"], match["file"], match.groupdict().get("tag"), None if revision == "main" else revision
    )


def files_in(folder: Path) -> list[Path]:
    """With those of its sentence-transformers modules."""
    folders = [folder, *(module.folder for module in modules.read_modules(folder))]
    return sorted({file for one in folders if one.is_dir() for file in one.iterdir() if file.is_file()})


def files_of(path: Path) -> list[Path]:
    """What a local model is read from: a checkpoint's files, or the parts of a split file."""
    if path.is_dir():
        return [file for file in files_in(path) if CHECKPOINT_FILE.fullmatch(file.name)]
    if split := SPLIT_SUFFIX.search(path.name):
        return sorted(path.parent.glob(f"{glob.escape(path.name[: split.start()])}-?????-of-{split[1]}.gguf"))
    return [path]


def state_of(files: Iterable[Path]) -> list[tuple[str | int, ...]]:
    """It changes with any write, because no program can set a file's ctime back."""
    try:
        stats = [(file.name, file.stat()) for file in files]
    except OSError as error:
        raise file_error(error, "read", error.filename) from None
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def check_not_input(output: str | os.PathLike[str], source: Path) -> None:
    if os.path.exists(output) and any(file.exists() and file.samefile(output) for file in files_of(source)):
        raise ArgumentError(f"{os.fspath(output)} is the source itself, or a part of it; choose another output")


def config_of(folder: Path) -> Settings:
    if not (folder / "config.json").exists():
        if (folder / ADAPTER_CONFIG).exists():
            raise MissingFileError(f"{folder} holds only an adapter; load its base model, with this as adapter=")
        hint = next((f"; to use a GGUF file, name it: {file.name}" for file in sorted(folder.glob("*.gguf"))), "")
        raise MissingFileError(f"{folder} has no config.json, so it is not a transformers checkpoint{hint}")
    return Settings._read(folder / "config.json")
