"""Language models as one family, whose members are the registered architectures."""

import logging
import re
from pathlib import Path
from typing import Any

from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Contents, Weight, read_weights
from ggml_cy.formats.quantized_checkpoints import decoded
from ggml_cy.formats.vocabulary import import_vocabulary
from ggml_cy.models import architectures
from ggml_cy.models.language.model import LanguageModel
from ggml_cy.models.registry import Family, register
from ggml_cy.models.weights import placeholders

# The types of multimodal checkpoints, and that of their text model if they do not name it.
MULTIMODAL = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "mistral3": "mistral",
    "muse_glimmer": "muse_glimmer_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
}
TEXT_TENSOR = re.compile(r"(?:model\.)?language_model\.(.+)|(lm_head\..+)")


def _text_model(config: Settings, tensors: dict[str, Weight]) -> tuple[Settings, dict[str, Weight]]:
    """Of a multimodal checkpoint."""
    inherited = {key: config.values[key] for key in ("bos_token_id", "eos_token_id") if key in config}
    own = {"model_type": MULTIMODAL[config.get("model_type", str)], **inherited, **config.get("text_config", dict)}
    overriding = {key: config.values[key] for key in ("tie_word_embeddings", "quantization_config") if key in config}
    kept = {match[1] or match[2]: tensor for name, tensor in tensors.items() if (match := TEXT_TENSOR.fullmatch(name))}
    return Settings(own | overriding, config.source), kept


@register
class LanguageFamily(Family):
    name = "language"
    model = LanguageModel

    @classmethod
    def _names(cls) -> list[tuple[str, str | None]]:
        names = [(network.name, network.model_type) for network in architectures.ARCHITECTURES]
        return names + [(name, outer) for outer, inner in MULTIMODAL.items() for name, kind in names if kind == inner]

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        tensors, kind = read_weights(folder), config.get("model_type", str)
        is_multimodal = kind in MULTIMODAL and "text_config" in config
        if is_multimodal:
            config, tensors = _text_model(config, tensors)
        network = architectures.architecture(config.get("model_type", str))
        config = Settings({**network._config_defaults, **config.values}, config.source)
        name, settings, weights = network._import(config, decoded(config, tensors))

        metadata: dict[str, Any] = {"general.architecture": name}
        metadata |= {f"{name}.{key}": value for key, value in settings.items()}
        vocab_size = architectures.build_network(metadata, placeholders(weights), folder).vocab_size
        if is_multimodal:
            metadata["general.description"] = f"The text model of a multimodal {kind} checkpoint"
            logging.getLogger("ggml_cy").warning("%s is multimodal; only its text model is used", kind)
        return metadata | import_vocabulary(folder, config, vocab_size), weights
