"""The architectures that embed or rerank. Two are language models without their output matrix."""

from typing import Any, ClassVar

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.bert import BERT, NomicBERT, RoBERTa, XLMRoBERTa
from ggml_cy.models.architectures.encoder import LAST_TOKEN, Encoder
from ggml_cy.models.architectures.gemma import Gemma3
from ggml_cy.models.architectures.modernbert import ModernBERT
from ggml_cy.models.architectures.qwen3 import Qwen3


class EmbeddingGemma(Encoder, Gemma3):
    name, model_type = "gemma-embedding", "gemma3_text"

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if not config.get("use_bidirectional_attention", bool, False):
            raise UnsupportedError(f"{config.source}: a Gemma 3 that embeds needs use_bidirectional_attention")
        return super().import_checkpoint(config.replace(use_bidirectional_attention=None), weights)


class Qwen3Encoder(Encoder, Qwen3):
    is_causal = True
    usual_pooling = rank_pooling = LAST_TOKEN
    renames: ClassVar[dict[str, str | None]] = Qwen3.renames | {"score": "cls.output"}


# Of those that share a name in GGUF, the first runs the file.
ENCODERS: list[type[Encoder]] = [BERT, RoBERTa, XLMRoBERTa, NomicBERT, ModernBERT, EmbeddingGemma, Qwen3Encoder]


def encoder_named(name: str) -> type[Encoder] | None:
    """By its name in GGUF or in config.json."""
    return next((encoder for encoder in ENCODERS if name in (encoder.name, encoder.model_type)), None)
