"""The architectures by name, which is the same in GGUF and in transformers."""

from collections.abc import Mapping
from typing import Any

from ggml_cy._core import Tensor
from ggml_cy._errors import UnsupportedError
from ggml_cy.models.gpt2 import GPT2
from ggml_cy.models.llama import Llama, Qwen2
from ggml_cy.models.network import Network, Weights
from ggml_cy.models.settings import Settings

ARCHITECTURES: dict[str, type[Network]] = {"gpt2": GPT2, "llama": Llama, "qwen2": Qwen2}


def architecture(name: str) -> type[Network]:
    if name not in ARCHITECTURES:
        raise UnsupportedError(f"unknown architecture {name!r:.60}; the known ones are {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]


def build_network(metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object) -> Network:
    settings, weights = Settings(metadata, source), Weights(tensors, source)
    name = settings.get("general.architecture", str)
    network = architecture(name)(settings.under(f"{name}."), weights)
    if weights.unused:
        raise UnsupportedError(f"{source} has a tensor {next(iter(weights.unused))!r}, which {name} does not use")
    return network
