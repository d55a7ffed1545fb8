"""The files that a model has on this machine."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ggml_cy._base.errors import ArgumentError, MissingFileError, file_error
from ggml_cy._base.settings import Settings
from ggml_cy._base.system import system
from ggml_cy.formats import modules

SPLIT_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
CHECKPOINT_FILE = re.compile(
    r".+\.(safetensors|index\.json|model|jinja)|pytorch_model.*\.bin|(merges|vocab)\.txt"
    r"|(.*config.*|modules|tokenizer|vocab|added_tokens|special_tokens_map|chat_template)\.json"
)
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TEMPLATE_FOLDER = "additional_chat_templates"
MODEL_CARD = "README.md"
SENTENCEPIECE_FILES = ("spiece.model", "tokenizer.model")


def files_in(folder: Path) -> list[Path]:
    """With its further chat templates, and the files of its sentence-transformers modules."""
    folders = [folder, folder / TEMPLATE_FOLDER, *(module.folder for module in modules.read_modules(folder))]
    return sorted({file for one in folders if one.is_dir() for file in one.iterdir() if file.is_file()})


def reads_model_card(folder: Path) -> bool:
    """Nothing else tells Qwen3's first rerankers from its language models."""
    return Settings.read(folder / "config.json", optional=True).values.get("model_type") == "qwen3"


def has_vision_config(folder: Path) -> bool:
    return "vision_config" in Settings.read(folder / "config.json", optional=True)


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
