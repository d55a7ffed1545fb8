"""Language models as one family, whose members are the registered architectures."""

import re
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.conversion.generation_config import import_generation_config
from ggml_cy.formats.conversion.vocabulary import import_vocabulary
from ggml_cy.formats.modules import read_modules
from ggml_cy.formats.quantized_checkpoints import decoded
from ggml_cy.models import architectures, vision
from ggml_cy.models.checkpoints.gemma4 import ASSISTANT, Gemma4AssistantCheckpoint
from ggml_cy.models.language.adapting import with_adapter_merged
from ggml_cy.models.language.model import LanguageModel
from ggml_cy.models.mmproj import FROM_MULTIMODAL
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import placeholders

# The types of multimodal checkpoints, and that of their text model if they do not name it.
MULTIMODAL = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "idefics3": "llama",
    "lfm2_vl": "lfm2",
    "lfm3_vl": "lfm3",
    "mistral3": "mistral",
    "muse_glimmer": "muse_glimmer_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "qwen4_exp": "qwen4_exp_text",
    "smolvlm": "llama",
}
FLAT = ("qwen2_5_vl", "qwen2_vl")  # these were published with the text model's settings at the top of config.json
FROM_THE_TOP = ("tie_word_embeddings", "quantization_config", "vision_config")  # these override the text model's
TEXT_TENSOR = re.compile(
    r"(?:model\.)?(?:language_model|text_model)\.(.+)|((?:lm_head|mtp|model\.(?:embed_tokens|layers|norm))\..+)"
)


def _is_multimodal(config: Settings) -> bool:
    kind = config.get("model_type", str)
    return kind in FLAT or (kind in MULTIMODAL and "text_config" in config)


def _text_model(config: Settings, tensors: dict[str, Weight]) -> tuple[Settings, dict[str, Weight]]:
    """Of a multimodal checkpoint."""
    inherited = {key: config.values[key] for key in ("bos_token_id", "eos_token_id") if key in config}
    text_type = MULTIMODAL[config.get("model_type", str)]
    nested = config.get("text_config", dict, {**config.values, "model_type": text_type})
    own = {"model_type": text_type, **inherited, **nested}
    overriding = {key: config.values[key] for key in FROM_THE_TOP if key in config}
    kept = {}
    for name, tensor in tensors.items():
        if match := TEXT_TENSOR.fullmatch(name):
            kept[match[1] or match[2]] = tensor
    return Settings(own | overriding, config.source), kept


@register
class LanguageFamily(Family):
    name = "language"
    model = LanguageModel

    @classmethod
    def names(cls) -> list[tuple[str, str | None]]:
        names = [(network.name, network.model_type) for network in architectures.ARCHITECTURES]
        names += [(name, other) for other, name in architectures.OTHER_NAMES.items()]
        multimodal = []
        for outer_type, text_type in MULTIMODAL.items():
            multimodal += [(name, outer_type) for name, model_type in names if text_type in (name, model_type)]
        return [*names, *multimodal]

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        tensors, kind = read_weights(folder), config.get("model_type", str)
        if read_modules(folder):
            raise UnsupportedError(
                f"{folder} has modules.json, so it embeds or reranks, which is not supported for {kind}"
            )
        is_multimodal = _is_multimodal(config)
        if is_multimodal:
            config, tensors = _text_model(config, tensors)
        network = architectures.architecture(config.get("model_type", str))
        config = Settings({**network.config_defaults, **config.values}, config.source)
        config.require("is_causal", True)
        name, settings, weights = network.convert(config, decoded(config, tensors))

        metadata: dict[str, Any] = {"general.architecture": name}
        metadata |= {f"{name}.{key}": value for key, value in settings.items()}
        vocab_size = architectures.build_network(metadata, placeholders(weights), folder).vocab_size
        if is_multimodal:
            metadata["general.description"] = f"{FROM_MULTIMODAL}{kind} checkpoint"
        metadata |= import_generation_config(folder, config, vocab_size)
        return metadata | import_vocabulary(folder, config, vocab_size), weights

    @classmethod
    def read_encoder(cls, folder: Path, config: Settings) -> Contents | None:
        if not _is_multimodal(config):
            return None
        if not vision.has_encoder(config):
            raise UnsupportedError(f"the encoder of pictures of {config.get('model_type', str)} is not supported")
        if not (contents := vision.read_checkpoint(folder, config)):
            raise UnsupportedError(f"{folder} lacks the weights of its encoder of pictures")
        return contents

    @classmethod
    def with_adapter(cls, contents: Contents, folder: Path) -> Contents:
        metadata, weights = contents
        return metadata, with_adapter_merged(metadata, weights, folder)


@register
class AssistantFamily(Family):
    """Gemma 4's assistant is converted as a model is, but only a model can load it."""

    name = ASSISTANT
    model = LanguageModel

    @classmethod
    def names(cls) -> list[tuple[str, str | None]]:
        return [(cls.name, "gemma4_assistant"), (cls.name, "gemma4_unified_assistant")]

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        outer = {key: config.values[key] for key in ("backbone_hidden_size", "tie_word_embeddings") if key in config}
        kind = Gemma4AssistantCheckpoint
        config = Settings(kind.config_defaults | config.get("text_config", dict) | outer, config.source)
        name, settings, weights = kind.convert(config, decoded(config, read_weights(folder)))
        metadata: dict[str, Any] = {"general.architecture": name}
        metadata |= {f"{name}.{key}": value for key, value in settings.items()}
        return metadata | import_vocabulary(folder, config, config.count("vocab_size")), weights
