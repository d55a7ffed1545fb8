"""What can be said of a model without loading it."""

import contextlib
import functools
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.errors import Error
from ggml_cy._core import GGUF
from ggml_cy.formats.conversion.mixes import MIXES
from ggml_cy.formats.folders import files_of
from ggml_cy.formats.storage import digest
from ggml_cy.models import EmbeddingModel, LanguageModel, Model, Tokenizer
from ggml_cy.models.encoders import has_own_encoder
from ggml_cy.models.loading import Files, family_of
from ggml_cy.models.mmproj import find_mmproj
from ggml_cy.text.chat import ChatTemplate, implied_template
from ggml_cy.text.effort import can_reason
from ggml_cy.text.infill import infill_markers

TEMPLATE_KEY = "tokenizer.chat_template"


class Facts(NamedTuple):
    """What is not known, as for a checkpoint that has not been converted, is empty."""

    size: int
    modified: float
    version: str  # it changes with the files
    architecture: str = ""
    mix: str = ""
    n_parameters: int = 0
    kind: type[Model] | None = None


def _from_metadata(facts: Facts, metadata: Mapping[str, Any]) -> Facts:
    mix = next((name for name, one in MIXES.items() if one.file_type == metadata.get("general.file_type")), "")
    return facts._replace(architecture=str(metadata.get("general.architecture", "")), mix=mix)


@functools.lru_cache(maxsize=1024)
def _from_file(path: Path, size: int, modified: float, version: str) -> Facts:
    facts = Facts(size, modified, version)
    with contextlib.suppress(Error), GGUF(path) as file:
        n_parameters = sum(math.prod(tensor.shape) for tensor in file.tensors.values())
        facts = _from_metadata(facts, file.metadata)._replace(n_parameters=n_parameters)
        facts = facts._replace(kind=family_of(file).model)
    return facts


def facts_of(path: Path, metadata: Mapping[str, Any] | None = None) -> Facts:
    """A loaded model has its `metadata`, and may have lost its file."""
    try:
        states = [(state.st_size, state.st_mtime) for state in map(Path.stat, files_of(path))]
    except (OSError, Error):
        states = []
    modified = max((when for _, when in states), default=time.time())
    facts = Facts(sum(size for size, _ in states), modified, digest((path.name, states)))
    if states and path.is_file():
        facts = _from_file(path, facts.size, facts.modified, facts.version)
    return _from_metadata(facts, metadata) if metadata else facts


class Abilities(NamedTuple):
    metadata: Mapping[str, Any]
    names: list[str]  # as Ollama calls them


def _of_language_model(metadata: Mapping[str, Any], tokenizer: Tokenizer, takes_pictures: bool) -> Abilities:
    source = metadata.get(f"{TEMPLATE_KEY}.tool_use") or metadata.get(TEMPLATE_KEY) or implied_template(tokenizer)
    template = ChatTemplate(str(source), tokenizer)
    has = {
        "completion": True,
        "tools": template.markup.calls,
        "thinking": can_reason(template),
        "insert": infill_markers(tokenizer),
        "vision": takes_pictures,
    }
    return Abilities(metadata, [name for name, is_able in has.items() if is_able])


def abilities_of_model(model: Model) -> Abilities:
    if isinstance(model, LanguageModel):
        return _of_language_model(model.metadata, model.tokenizer, model.takes_pictures)
    return Abilities(model.metadata, ["embedding"] if isinstance(model, EmbeddingModel) else [])


def abilities_of_files(files: Files) -> Abilities:
    with GGUF(files.gguf) as file:
        kind = family_of(file).model
        if not issubclass(kind, LanguageModel):
            return Abilities(file.metadata, ["embedding"] if issubclass(kind, EmbeddingModel) else [])
        takes_pictures = has_own_encoder(file) or find_mmproj(file, files.place, progress=False).found is not None
        return _of_language_model(file.metadata, Tokenizer(file.metadata, file.path), takes_pictures)
