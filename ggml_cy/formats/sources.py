"""Where a model comes from: a file, a folder or the Hugging Face Hub."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import ArgumentError, DTypeError, MissingFileError, file_error
from ggml_cy._base.settings import Settings
from ggml_cy._base.system import system
from ggml_cy.formats import modules
from ggml_cy.formats.hub import HubModel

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
    r"|(.*config.*|modules|tokenizer|vocab|added_tokens|special_tokens_map|chat_template)\.json"
)
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TEMPLATE_FOLDER = "additional_chat_templates"
MODEL_CARD = "README.md"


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


def files_in(folder: Path) -> list[Path]:
    """With its further chat templates, and the files of its sentence-transformers modules."""
    folders = [folder, folder / TEMPLATE_FOLDER, *(module.folder for module in modules.read_modules(folder))]
    return sorted({file for one in folders if one.is_dir() for file in one.iterdir() if file.is_file()})


def reads_model_card(folder: Path) -> bool:
    """Nothing else tells Qwen3's first rerankers from its language models."""
    return Settings.read(folder / "config.json", optional=True).values.get("model_type") == "qwen3"


def files_of(path: Path) -> list[Path]:
    """What a local model is read from: a checkpoint's files, or the parts of a split file."""
    if path.is_dir():
        card = MODEL_CARD if reads_model_card(path) else None
        return [file for file in files_in(path) if CHECKPOINT_FILE.fullmatch(file.name) or file.name == card]
    if split := SPLIT_SUFFIX.search(path.name):
        return sorted(path.parent.glob(f"{glob.escape(path.name[: split.start()])}-?????-of-{split[1]}.gguf"))
    return [path]


def state_of(files: Iterable[Path]) -> list[tuple[str | int, ...]]:
    """It changes with any write, even if the size stays and the time of modification is set back."""
    try:
        stats = [(file.name, file.stat(), system.change_time(file)) for file in files]
    except OSError as error:
        raise file_error(error, "read", error.filename) from None
    return [(name, stat.st_size, stat.st_mtime_ns, changed) for name, stat, changed in stats]


def check_not_input(output: str | os.PathLike[str], source: Path) -> None:
    if system.is_pipe_or_device(output):
        return
    if os.path.exists(output) and any(file.exists() and file.samefile(output) for file in files_of(source)):
        raise ArgumentError(f"{os.fspath(output)} is the source itself, or a part of it; choose another output")


def config_of(folder: Path) -> Settings:
    if not (folder / "config.json").exists():
        if (folder / ADAPTER_CONFIG).exists():
            raise MissingFileError(f"{folder} holds only an adapter; load its base model, with this as adapter=")
        hint = next((f"; to use a GGUF file, name it: {file.name}" for file in sorted(folder.glob("*.gguf"))), "")
        raise MissingFileError(f"{folder} has no config.json, so it is not a transformers checkpoint{hint}")
    return Settings.read(folder / "config.json")
