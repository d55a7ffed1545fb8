"""The architectures of language models, by their names in GGUF and in transformers."""

from collections.abc import Mapping
from typing import Any

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.deepseek import DeepSeek2, DeepSeek3, GLM4MoELite
from ggml_cy.models.architectures.gemma import Gemma2, Gemma3
from ggml_cy.models.architectures.gemma4 import Gemma4, Gemma4Unified
from ggml_cy.models.architectures.glm4 import GLM4, GLM4MoE
from ggml_cy.models.architectures.gpt2 import GPT2
from ggml_cy.models.architectures.gpt_oss import GPTOSS
from ggml_cy.models.architectures.gptj import GPTJ
from ggml_cy.models.architectures.gptneox import GPTNeoX
from ggml_cy.models.architectures.granite import Granite, GraniteHybrid, GraniteMoE, GraniteMoEShared
from ggml_cy.models.architectures.lfm2 import LFM2, LFM2MoE
from ggml_cy.models.architectures.lfm3 import LFM3
from ggml_cy.models.architectures.llama import Llama, Qwen2, Qwen2VL, Qwen25VL
from ggml_cy.models.architectures.mistral import Ministral, Mistral, Mistral3, Mixtral
from ggml_cy.models.architectures.mpt import MPT
from ggml_cy.models.architectures.muse import MuseGlimmer
from ggml_cy.models.architectures.nemotron_h import NemotronH, NemotronHMoE
from ggml_cy.models.architectures.ollama import in_usual_terms
from ggml_cy.models.architectures.olmo2 import OLMo2, OLMo3
from ggml_cy.models.architectures.phi3 import Phi3
from ggml_cy.models.architectures.qwen3 import Qwen2MoE, Qwen3, Qwen3MoE, Qwen3VL, Qwen3VLMoE
from ggml_cy.models.architectures.qwen4exp import Qwen4Exp
from ggml_cy.models.architectures.qwen35 import Qwen3Next, Qwen35, Qwen35MoE
from ggml_cy.models.architectures.smollm3 import SmolLM3
from ggml_cy.models.architectures.starcoder import StarCoder
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights

# Of those that share a name in GGUF, the first runs the file. The others only read their checkpoints.
ARCHITECTURES: list[type[Network]] = [
    DeepSeek2,
    DeepSeek3,
    GLM4MoELite,
    Gemma2,
    Gemma3,
    Gemma4,
    Gemma4Unified,
    GLM4,
    GLM4MoE,
    GPT2,
    GPTOSS,
    GPTJ,
    GPTNeoX,
    Granite,
    GraniteMoE,
    GraniteMoEShared,
    GraniteHybrid,
    LFM2,
    LFM2MoE,
    LFM3,
    Llama,
    Qwen2,
    Qwen2VL,
    Qwen25VL,
    Mistral,
    Ministral,
    Mixtral,
    Mistral3,
    MPT,
    MuseGlimmer,
    NemotronH,
    NemotronHMoE,
    OLMo2,
    OLMo3,
    Phi3,
    Qwen3,
    Qwen3VL,
    Qwen3MoE,
    Qwen3VLMoE,
    Qwen2MoE,
    Qwen35,
    Qwen35MoE,
    Qwen3Next,
    Qwen4Exp,
    SmolLM3,
    StarCoder,
]


# What Ollama also calls these.
OTHER_NAMES = {"glm4moelite": "deepseek2", "gptoss": "gpt-oss", "qwen25vl": "qwen2vl"}


def architecture(name: str) -> type[Network]:
    for network in ARCHITECTURES:
        if name in (network.name, network.model_type):
            return network
    if name in OTHER_NAMES:
        return architecture(OTHER_NAMES[name])
    known = ", ".join(sorted({network.name for network in ARCHITECTURES}))
    raise UnsupportedError(f"unknown architecture {name!r:.60} for a language model; the known ones are {known}")


def build_network(
    metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object, drafts: bool = True
) -> Network:
    """The network of a GGUF file, on the file's own tensors. Errors name `source`."""
    name = Settings(metadata, source).get("general.architecture", str)
    kind = architecture(name)
    if kind is Qwen35MoE and any(tensor.endswith(".ssm_ba.weight") for tensor in tensors):
        kind = Qwen3Next  # which Ollama may give its successor's name
    if issubclass(kind, Transformer):
        metadata, tensors = in_usual_terms(name, metadata, tensors, source)
    weights = Weights(tensors, source)
    network = kind(Settings(metadata, source, f"{name}."), weights)
    weights.check_all_taken(name)
    if not drafts:
        network.draft_layers = None
    return network
