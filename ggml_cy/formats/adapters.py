"""Reading LoRA adapters: PEFT's folders, and llama.cpp's GGUF files."""

import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import GGUF
from ggml_cy._errors import FormatError, MissingFileError, UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import read_shard
from ggml_cy.formats.sources import ADAPTER_CONFIG, HubModel, locate

WEIGHTS = "adapter_model.safetensors"
PEFT_NAME = re.compile(r"base_model\.model\.(.+)\.lora_(embedding_)?([AB])(?:\.weight)?")
# These say how it was trained or which tensors it has, and the tensors speak for themselves.
HARMLESS = {
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    *("r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("lora_dropout", "fan_in_fan_out", "megatron_config", "megatron_core", "qalora_group_size", "eva_config"),
    "runtime_config",
}


class Factors(NamedTuple):
    """A weight of shape (outputs, inputs) gains `up @ down`. An embedding's inputs are its tokens."""

    down: NDArray[np.float32]
    up: NDArray[np.float32]

    def with_rows(self, rows: NDArray[np.intp] | slice) -> "Factors":
        return Factors(self.down, self.up[rows])


def fetch_adapter(source: str | os.PathLike[str], progress: bool) -> Path:
    place = locate(source)
    if not isinstance(place, HubModel):
        return place
    if place.file:
        return place.fetch_file(place.file, progress)
    if not (config := place.download(ADAPTER_CONFIG, progress=False)):
        raise MissingFileError(f"the Hub has no {ADAPTER_CONFIG} for {place}; to use a GGUF adapter, add :FILE.gguf")
    place.download(WEIGHTS, progress, config.parent.name)
    return config.parent


def _paired(name: str, halves: dict[str, NDArray[Any]], source: Path) -> Factors:
    if len(halves) != 2:
        raise FormatError(f"{source} has only one of the two factors of {name}")
    down, up = (np.array(halves[half], np.float32) for half in "ab")
    if down.ndim != 2 or up.ndim != 2:
        raise UnsupportedError(f"{source} adapts {name}, which is not a matrix")
    if not (down.size and up.size and np.isfinite(down).all() and np.isfinite(up).all()):
        raise FormatError(f"{source}: the factors of {name} are empty, or not finite")
    return Factors(down, up)


def _alpha(config: Settings, module: str) -> float:
    """PEFT takes these keys as regular expressions. We take the plain ones, whose cost is bounded."""
    overrides = Settings(config.get("alpha_pattern", dict, {}), config.source)
    for key in overrides.values:
        if not re.fullmatch(r"\^?(\w|\\?\.)+", key):
            raise UnsupportedError(f"{config.source}: alpha_pattern may name modules, but has the pattern {key!r:.60}")
        if re.search(rf"(^|\.){key}$", module):
            return overrides.get(key, float)
    return config.get("lora_alpha", float, 8.0)


def read_peft(folder: Path) -> dict[str, Factors]:
    """By the names of the weights in a transformers checkpoint."""
    config = Settings._read(folder / ADAPTER_CONFIG)
    config.require("peft_type", "LORA")
    config.require("bias", "none")
    config.require("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")  # the others change the base
    is_stabilized = config.get("use_rslora", bool, False)
    for key in set(config._unasked()) - HARMLESS - {"lora_alpha", "alpha_pattern"}:
        config.require(key, False, {}, [])
    if not (folder / WEIGHTS).exists():
        raise MissingFileError(f"{folder} has no {WEIGHTS}; a pickled adapter_model.bin is never opened")

    modules: dict[str, dict[str, NDArray[Any]]] = {}
    for name, weight in read_shard(folder / WEIGHTS).items():
        if match := PEFT_NAME.fullmatch(name):
            modules.setdefault(match[1], {})[match[3].lower()] = weight.read()
        elif not name.endswith((".base_layer.weight", ".base_layer.bias")):  # PEFT's copies of frozen embeddings
            raise UnsupportedError(f"{folder} has a tensor {name!r}, which is no LoRA factor")
    found = {}
    for module, halves in modules.items():
        down, up = _paired(module, halves, folder)
        rank = math.sqrt(len(down)) if is_stabilized else len(down)
        found[f"{module}.weight"] = Factors(down, up * np.float32(_alpha(config, module) / rank))
    return found


def read_lora_gguf(path: Path, architecture: str) -> dict[str, Factors]:
    with GGUF(path) as file:
        settings = Settings(file.metadata, path)
        if settings.get("general.type", str, "model") != "adapter":
            raise FormatError(f"{path} is not an adapter")
        settings.require("adapter.type", "lora")
        settings.require("adapter.alora.invocation_tokens")
        if (named := settings.get("general.architecture", str)) != architecture:
            raise FormatError(f"{path} is an adapter for {named!r:.40}, but the model is {architecture}")
        alpha = settings.get("adapter.lora.alpha", float, 0.0)
        weights: dict[str, dict[str, NDArray[Any]]] = {}
        for name, tensor in file.tensors.items():
            if not name.endswith((".lora_a", ".lora_b")):
                raise UnsupportedError(f"{path} has a tensor {name!r}, which is no LoRA factor")
            weights.setdefault(name[: -len(".lora_a")], {})[name[-1]] = tensor.numpy()
        found = {}
        for name, halves in weights.items():
            down, up = _paired(name, halves, path)
            down = down.T if name == "token_embd.weight" else down
            found[name] = Factors(down, up * np.float32(alpha / len(down) if alpha else 1))
        return found
