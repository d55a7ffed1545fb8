"""Where a model comes from: a file, a folder or the Hugging Face Hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ggml_cy._errors import DTypeError, FileError, MissingFileError, file_error
from ggml_cy.models.settings import Settings

HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<file>\w[\w./+-]*\.gguf))?", re.ASCII)
SPLIT_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
CHECKPOINT_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


@dataclass(frozen=True)
class HubModel:
    repository: str
    file: str | None

    def download(self, patterns: list[str], progress: bool) -> Path:
        from huggingface_hub import errors, snapshot_download
        from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

        silences = not progress and not are_progress_bars_disabled()
        if silences:
            disable_progress_bars()
        try:
            return Path(snapshot_download(self.repository, allow_patterns=patterns))
        except errors.GatedRepoError:
            raise FileError(f"{self.repository} is gated: accept its terms on the Hub and set HF_TOKEN") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise MissingFileError(f"{self.repository} is not a file, a folder or a model on the Hub") from None
        except Exception as error:  # the library lets through the errors of whichever HTTP client it uses
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise FileError(
                f"{self.repository} is not a file or folder, and cannot be downloaded from the Hub: {cause}"
            ) from error
        finally:
            if silences:
                enable_progress_bars()

    def fetch(self, progress: bool) -> Path:
        """The checkpoint's folder, or the GGUF file. A file that is already here needs no network."""
        if self.file is None:
            return self.download(CHECKPOINT_FILES, progress)
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.repository, self.file)
        if isinstance(cached, str) and not SPLIT_SUFFIX.search(self.file):
            return Path(cached)
        path = self.download([SPLIT_SUFFIX.sub(r"-*-of-\1.gguf", self.file)], progress) / self.file
        if not path.exists():
            raise MissingFileError(f"{self.repository} has no file {self.file}")
        return path


def locate(source: str | os.PathLike[str]) -> Path | HubModel:
    """A path that exists wins over a model of the same name on the Hub."""
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"expected a path or a Hub id, got {type(source).__name__}")
    path = Path(os.path.expanduser(source))
    try:
        if os.fspath(source) and path.exists():
            return path.parent if path.suffix == ".safetensors" else path
    except OSError as error:
        raise file_error(error, "open", source) from None
    match = HUB_ID.fullmatch(source) if isinstance(source, str) else None
    if not match or match["repository"].endswith((".gguf", ".bin", ".safetensors")):
        raise MissingFileError(f"there is no file or folder {os.fspath(source)!r}")
    return HubModel(match["repository"], match["file"])


def config_of(folder: Path) -> Settings:
    if not (folder / "config.json").exists():
        hint = next((f"; to use a GGUF file, name it: {file.name}" for file in sorted(folder.glob("*.gguf"))), "")
        raise MissingFileError(f"{folder} has no config.json, so it is not a transformers checkpoint{hint}")
    return Settings.read(folder / "config.json")
