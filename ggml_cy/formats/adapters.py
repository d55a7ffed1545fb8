"""Finding LoRA adapters, and reading llama.cpp's. For PEFT's folders, see `peft`."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import fetch_file, fetch_peft_adapter
from ggml_cy.formats.sources import locate

WEIGHTS = "adapter_model.safetensors"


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
    if place.tag:
        place = with_file(place)
    return fetch_file(place, place.file, progress) if place.file else fetch_peft_adapter(place, progress)


def paired(name: str, halves: dict[str, NDArray[Any]], source: Path) -> Factors:
    if len(halves) != 2:
        raise FormatError(f"{source} has only one of the two factors of {name}")
    down, up = (np.array(halves[half], np.float32) for half in "ab")
    if down.ndim != 2 or up.ndim != 2:
        raise UnsupportedError(f"{source} adapts {name}, which is not a matrix")
    if not (down.size and up.size and np.isfinite(down).all() and np.isfinite(up).all()):
        raise FormatError(f"{source}: the factors of {name} are empty, or not finite")
    return Factors(down, up)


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
            down, up = paired(name, halves, path)
            down = down.T if name == "token_embd.weight" else down
            found[name] = Factors(down, up * np.float32(alpha / len(down) if alpha else 1))
        return found
