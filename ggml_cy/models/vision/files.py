"""Where an encoder comes from: a transformers checkpoint, an mmproj file, or Ollama's single file."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, one_line
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, Tensor
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.conversion.mixes import fitting_type
from ggml_cy.formats.quantized_checkpoints import decoded
from ggml_cy.generation.planner import Planner
from ggml_cy.models.vision.encoder import ENCODERS, PREFIX, OpenFile, VisionEncoder, vision_settings
from ggml_cy.models.vision.importing import new_name, read_processor
from ggml_cy.models.vision.runner import Runner
from ggml_cy.models.weights import Weights, placeholders

# A checkpoint's tensors of the text model, of the layers that draft for it, and of an encoder of sound.
NOT_FOR_PICTURES = re.compile(
    r"(model\.)?(language_model|text_model|lm_head|embed_tokens|layers|norm|mtp|audio_tower|embed_audio)\."
)
FOR_PICTURES = re.compile(r"(v|mm(?!\.a\.)|(model\.)?(vision_tower|multi_modal_projector))\.")  # in a GGUF file
# The tensors show these, or an encoder that has no use for them has pictures of any size.
HARMLESS_KEYS = ("projector_type", "feed_forward_length", "image_size")


def _build(
    kind: type[VisionEncoder], settings: Settings, tensors: Mapping[str, Tensor], planner: Planner
) -> VisionEncoder:
    weights = Weights(tensors, settings.source)
    encoder = kind(settings, weights, Runner(planner))
    for name in weights.unused:
        raise UnsupportedError(
            f"{settings.source} has a tensor {name!r:.120}, which {kind.projector_type} does not use"
        )
    return encoder


# ---- Checkpoints


def _kind_in(config: Settings) -> type[VisionEncoder] | None:
    model_type = config.get("model_type", str, "")
    return next((kind for kind in ENCODERS.values() if model_type in kind.model_types), None)


def has_encoder(config: Settings) -> bool:
    """Whether a checkpoint with this config.json is of a family whose encoder is supported."""
    return _kind_in(config) is not None


def read_checkpoint(folder: Path, config: Settings) -> Contents | None:
    """The metadata and the weights of a checkpoint's mmproj file, or None if it has no encoder that is supported."""
    kind = _kind_in(config)
    if kind is None:
        return None
    tensors = {name: weight for name, weight in read_weights(folder).items() if not NOT_FOR_PICTURES.match(name)}
    if not tensors:
        return None
    weights: dict[str, Weight] = {}
    for name, weight in decoded(config, tensors).items():
        if ours := new_name(name, kind.renames):
            weights[ours] = weight
    keys = kind.import_checkpoint(config, read_processor(folder), weights)
    _build(kind, vision_settings(keys, folder), placeholders(weights), Planner(1, Backend("cpu")))

    metadata: dict[str, Any] = {
        "general.architecture": "clip",
        "general.type": "mmproj",
        "clip.has_vision_encoder": True,
        "clip.projector_type": kind.projector_type,
    }
    # llama.cpp knows these two, and quick GELU. It ignores "activation", which is a key of our own.
    if keys.get("activation") in ("gelu", "gelu_erf"):
        metadata["clip.use_gelu"] = True
    elif keys.get("activation") == "silu":
        metadata["clip.use_silu"] = True
    return metadata | {PREFIX + key: value for key, value in keys.items()}, weights


def mmproj_types(weights: Mapping[str, Weight], mix: str | None) -> dict[str, str]:
    """The type of each weight, beside a text model of that mix. None keeps the matrices' types.

    Beside a quantized model, the matrices of the tower's blocks are Q8_0, and never less. Towers have outliers, and an
    encoder is a small part of a file.
    """
    types = {}
    for name, weight in weights.items():
        wanted = weight.dtype if mix is None else mix
        if not _is_matrix(name, weight):
            types[name] = "f32"
        elif wanted in ("f32", "f16", "bf16"):
            types[name] = wanted
        elif mix is not None and name.startswith("v.blk."):
            types[name] = fitting_type("q8_0", weight.shape[1])
        else:
            types[name] = "f16"
    return types


def _is_matrix(name: str, weight: Weight) -> bool:
    """Kernels, tables of positions and vectors are small, and stay in F32."""
    return len(weight.shape) == 2 and name.endswith(".weight") and "_embd" not in name


# ---- GGUF files


def _own_handle(file: GGUF, is_mapped: bool) -> GGUF:
    """The caller closes its own, which would copy the weights."""
    own = GGUF(file.path)
    if is_mapped:
        own.use_mapped_tensors()
    else:
        own.use_private_tensors()
    return own


def _vision_tensors(file: GGUF) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in file.tensors.items() if FOR_PICTURES.match(name)}


def _warn_of_unread_keys(settings: Settings) -> None:
    """A value of 0 turns a feature off."""
    for key in settings.unasked():
        value = settings.raw(key)
        is_off = isinstance(value, int | float | np.ndarray) and not np.any(value)
        if not (is_off or key in HARMLESS_KEYS):
            message = "%s has the setting %.80s, which this encoder does not use"
            logging.getLogger("ggml_cy").warning(message, settings.source, one_line(PREFIX + key))


def encoder_in_mmproj(file: GGUF, planner: Planner, *, is_mapped: bool = False) -> VisionEncoder:
    """The caller may close the file. With `is_mapped`, the weights are never packed."""
    clip = Settings(file.metadata, file.path, "clip.")
    if file.metadata.get("general.architecture") != "clip":
        raise FormatError(f"{file.path} is not an mmproj file")
    if not clip.get("has_vision_encoder", bool, True):
        raise UnsupportedError(f"{file.path} has no encoder of pictures")
    name = clip.get("vision.projector_type", str, clip.get("projector_type", str, "mlp"))
    if name not in ENCODERS:
        known = ", ".join(sorted(ENCODERS))
        raise UnsupportedError(f"{file.path} has a projector of the type {name!r:.60}; the known ones are {known}")

    keys = {key.removeprefix(PREFIX): value for key, value in file.metadata.items() if key.startswith(PREFIX)}
    for activation in ("gelu", "silu"):
        if clip.get(f"use_{activation}", bool, False):
            keys.setdefault("activation", activation)
    settings = vision_settings(keys, file.path)
    settings.require("feature_layer")

    own = _own_handle(file, is_mapped)
    tensors = {name: tensor for name, tensor in own.tensors.items() if not re.match(r"(mm\.)?a\.", name)}  # not sound
    encoder = _build(ENCODERS[name], settings, tensors, planner)
    encoder.file = OpenFile(own)
    _warn_of_unread_keys(settings)
    return encoder


def encoder_in_model(file: GGUF, planner: Planner, *, is_mapped: bool = False) -> VisionEncoder | None:
    """The one that Ollama keeps beside a text model, or None if there is none that is supported."""
    architecture = file.metadata.get("general.architecture")
    kind = next((kind for kind in ENCODERS.values() if architecture in kind.ollama_names), None)
    if kind is None or not _vision_tensors(file):
        return None
    own = _own_handle(file, is_mapped)
    tensors = _vision_tensors(own)
    keys = kind.import_ollama(Settings(file.metadata, file.path, f"{architecture}."), tensors)
    encoder = _build(kind, vision_settings(keys, file.path), tensors, planner)
    encoder.file = OpenFile(own)
    return encoder
