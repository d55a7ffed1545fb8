"""Giving a language model its encoder of pictures, once the two are known to fit."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError, Error, FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF
from ggml_cy.formats.peft import check_leaves_encoder
from ggml_cy.formats.sources import fetch_named_file
from ggml_cy.generation.planner import Planner
from ggml_cy.models.vision import VisionEncoder, encoder_in_mmproj, encoder_in_model
from ggml_cy.models.vision.encoder import ENCODERS

# How the architectures of each projector's text models start. Widths alone do not tell them apart.
TEXT_MODELS = {
    "gemma3": ("gemma3",),
    "gemma4uv": ("gemma4",),
    "gemma4v": ("gemma4",),
    "idefics3": ("llama", "granite"),
    "lfm2": ("lfm",),
    "pixtral": ("llama", "mistral"),
    "qwen2.5vl_merger": ("qwen2vl", "qwen25vl"),
    "qwen3vl_merger": ("qwen3vl", "qwen35", "qwen4"),
}


class Search(NamedTuple):
    """What came of looking for a model's mmproj."""

    found: Path | None
    why_not: str = ""


def has_own_encoder(file: GGUF) -> bool:
    """As Ollama's files do."""
    return any(name.startswith("v.") for name in file.tensors)


def _has_token_of(kind: type[VisionEncoder], metadata: Mapping[str, Any]) -> bool:
    return kind.placeholder in metadata.get("tokenizer.ggml.tokens", ())


def _suits(projector_type: str, metadata: Mapping[str, Any]) -> bool:
    return str(metadata["general.architecture"]).startswith(TEXT_MODELS.get(projector_type, ""))


def may_take_pictures(metadata: Mapping[str, Any]) -> bool:
    """Whether any encoder that we have could go with this text model."""
    return any(_suits(name, metadata) and _has_token_of(kind, metadata) for name, kind in ENCODERS.items())


def check_fits(mmproj: GGUF, model: GGUF) -> None:
    if mmproj.metadata.get("general.architecture") != "clip":
        raise FormatError(f"{mmproj.path} is not an mmproj file")
    clip = Settings(mmproj.metadata, mmproj.path, "clip.")
    projector_type = clip.get("vision.projector_type", str, clip.get("projector_type", str, ""))
    architecture = model.metadata["general.architecture"]
    misfit = f"{mmproj.path} belongs to another model"
    if not _suits(projector_type, model.metadata):
        raise ArgumentError(f"{misfit}: its projector is {projector_type}, and this model is {architecture}")
    if projector_type not in ENCODERS:  # which opening it will say
        return
    theirs, ours = clip.count("vision.projection_dim"), model.metadata.get(f"{architecture}.embedding_length")
    if theirs != ours:
        raise ArgumentError(f"{misfit}: it gives rows of {theirs} numbers, and this model takes {ours}")
    if not _has_token_of(kind := ENCODERS[projector_type], model.metadata):
        raise ArgumentError(f"{misfit}: this model's vocabulary has no {kind.placeholder}")


def _in_mmproj(path: Path, model: GGUF, planner: Planner, is_mapped: bool) -> VisionEncoder:
    with GGUF(path) as mmproj:
        check_fits(mmproj, model)
        return encoder_in_mmproj(mmproj, planner, is_mapped=is_mapped)


def _encoder_or_reason(model: GGUF, mmproj: Any, planner: Planner, is_mapped: bool) -> VisionEncoder | str:
    if mmproj is False:
        return "it was loaded with mmproj=False"
    if mmproj is None:
        mmproj = Search(None, "it was given no mmproj")
    if not isinstance(mmproj, Search):
        return _in_mmproj(fetch_named_file(mmproj, "mmproj", progress=False), model, planner, is_mapped)
    try:
        if mmproj.found:
            return _in_mmproj(mmproj.found, model, planner, is_mapped)
        if not has_own_encoder(model):
            return mmproj.why_not
        encoder = encoder_in_model(model, planner, is_mapped=is_mapped)
    except Error as error:
        return str(error)
    return encoder or f"the encoder in its file is not supported for {model.metadata['general.architecture']}"


def encoder_for(
    model: GGUF, mmproj: Any, adapters: Iterable[Path], planner: Planner, is_mapped: bool
) -> tuple[VisionEncoder | None, str]:
    """The encoder, or else why there is none. It raises only for an mmproj that the caller has named."""
    encoder = _encoder_or_reason(model, mmproj, planner, is_mapped)
    if isinstance(encoder, str):
        return None, encoder
    try:
        for folder in filter(Path.is_dir, adapters):
            check_leaves_encoder(folder)
    except UnsupportedError as error:
        return None, str(error)
    return encoder, ""
