"""Reading any source of a model as GGUF metadata and weights that are not in memory yet."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ggml_cy._core import GGUF, Context, Tensor
from ggml_cy.models.architectures import architecture, build_network
from ggml_cy.models.checkpoint import Weight, read_weights
from ggml_cy.models.network import Weights
from ggml_cy.models.settings import Settings
from ggml_cy.models.sources import HubModel, config_of, locate
from ggml_cy.models.vocabulary import import_vocabulary
from ggml_cy.models.whisper import files as whisper_files
from ggml_cy.models.whisper import network as whisper
from ggml_cy.models.yolo.network import read_darknet

Contents = tuple[dict[str, Any], dict[str, Weight]]


def _placeholders(weights: Mapping[str, Weight]) -> dict[str, Tensor]:
    """Building a network on these finds a missing or misshapen tensor before any is converted."""
    return {name: Context().input(weight.shape) for name, weight in weights.items()}


def _read_whisper(folder: Path, config: Settings) -> Contents:
    metadata, weights = whisper_files.import_checkpoint(config, read_weights(folder))
    network = whisper.Whisper(Settings(metadata, folder, f"{whisper.NAME}."), Weights(_placeholders(weights), folder))
    return metadata | import_vocabulary(folder, config, network.vocab_size), weights


def _read_language_model(folder: Path, config: Settings) -> Contents:
    network = architecture(config.get("model_type", str))
    weights = {ours: weight for theirs, weight in read_weights(folder).items() if (ours := network._rename(theirs))}
    if config.get("tie_word_embeddings", bool, network.ties_output) and "output.weight" in weights:
        weights.setdefault("token_embd.weight", weights.pop("output.weight"))
    metadata: dict[str, Any] = {"general.architecture": network.name}
    metadata |= {f"{network.name}.{key}": value for key, value in network.import_checkpoint(config, weights).items()}
    vocab_size = build_network(metadata, _placeholders(weights), folder).vocab_size
    return metadata | import_vocabulary(folder, config, vocab_size), weights


def foreign_reader(path: Path) -> Callable[[Path], Contents] | None:
    """For a file that is not GGUF. Whatever is not recognised is left for the GGUF reader to diagnose."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        start = file.read(8)
    if whisper_files.is_whisper_cpp(start):
        return whisper_files.read_whisper_cpp
    return read_darknet if path.suffix.lower() == ".weights" and not start.startswith(b"GGUF") else None


def _fetch(model: HubModel, progress: bool) -> Path:
    if model.file:
        return model.fetch_file(model.file, progress)
    folder = model.config_folder()
    if (kind := config_of(folder).get("model_type", str)) != whisper.NAME:
        architecture(kind)  # refuses an unknown one before its weights are downloaded
    model.fetch_checkpoint(folder, progress)
    return folder


def read_source(source: str | os.PathLike[str], progress: bool) -> Contents:
    place = locate(source)
    name = place.repository if isinstance(place, HubModel) else place.resolve().name
    path = _fetch(place, progress) if isinstance(place, HubModel) else place
    if path.is_dir():
        config = config_of(path)
        is_whisper = config.get("model_type", str) == whisper.NAME
        metadata, weights = (_read_whisper if is_whisper else _read_language_model)(path, config)
        return metadata | {"general.name": name}, weights
    if reader := foreign_reader(path):
        return reader(path)
    with GGUF(path) as file:
        return file.typed_metadata(), {key: Weight(t.shape, t.dtype, t.numpy, t.raw) for key, t in file.tensors.items()}
