"""The architectures that embed or rerank. Two are language models without their output matrix."""

from ggml_cy.models.architectures.bert import BERT, NomicBERT, RoBERTa, XLMRoBERTa
from ggml_cy.models.architectures.encoder import Encoder
from ggml_cy.models.architectures.gemma import Gemma3
from ggml_cy.models.architectures.modernbert import ModernBERT
from ggml_cy.models.architectures.qwen3 import Qwen3
from ggml_cy.models.checkpoints.embedders import EmbeddingGemmaCheckpoint, Qwen3EncoderCheckpoint
from ggml_cy.models.checkpoints.encoder import LAST_TOKEN


class EmbeddingGemma(EmbeddingGemmaCheckpoint, Encoder, Gemma3):
    name = "gemma-embedding"


class Qwen3Encoder(Qwen3EncoderCheckpoint, Encoder, Qwen3):
    usual_pooling = rank_pooling = LAST_TOKEN


# Of those that share a name in GGUF, the first runs the file.
ENCODERS: list[type[Encoder]] = [BERT, RoBERTa, XLMRoBERTa, NomicBERT, ModernBERT, EmbeddingGemma, Qwen3Encoder]


def encoder_named(name: str) -> type[Encoder] | None:
    """By its name in GGUF or in config.json."""
    return next((encoder for encoder in ENCODERS if name in (encoder.name, encoder.model_type)), None)
