"""The architectures of language models, by their names in GGUF and in transformers."""

from collections.abc import Mapping
from typing import Any

from ggml_cy._core import Tensor
from ggml_cy._errors import UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.models.architectures.gemma import Gemma2, Gemma3
from ggml_cy.models.architectures.glm4 import GLM4
from ggml_cy.models.architectures.gpt2 import GPT2
from ggml_cy.models.architectures.gptj import GPTJ
from ggml_cy.models.architectures.gptneox import GPTNeoX
from ggml_cy.models.architectures.granite import Granite, Granite4
from ggml_cy.models.architectures.llama import Llama, Mistral, Qwen2
from ggml_cy.models.architectures.mpt import MPT
from ggml_cy.models.architectures.olmo2 import OLMo2, OLMo3
from ggml_cy.models.architectures.qwen3 import Qwen3
from ggml_cy.models.architectures.smollm3 import SmolLM3
from ggml_cy.models.architectures.starcoder import StarCoder
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights

# Of those that share a name in GGUF, the first runs the file. The others only read their checkpoints.
ARCHITECTURES: list[type[Network]] = [
    Gemma2,
    Gemma3,
    GLM4,
    GPT2,
    GPTJ,
    GPTNeoX,
    Granite,
    Granite4,
    Llama,
    Mistral,
    MPT,
    OLMo2,
    OLMo3,
    Qwen2,
    Qwen3,
    SmolLM3,
    StarCoder,
]


def architecture(name: str) -> type[Network]:
    for network in ARCHITECTURES:
        if name in (network.name, network.model_type):
            return network
    known = ", ".join(sorted({network.name for network in ARCHITECTURES}))
    raise UnsupportedError(f"unknown architecture {name!r:.60} for a language model; the known ones are {known}")


def build_network(metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object) -> Network:
    settings, weights = Settings(metadata, source), Weights(tensors, source)
    name = settings.get("general.architecture", str)
    network = architecture(name)(Settings(metadata, source, f"{name}."), weights)
    weights._check_all_taken(name)
    return network
