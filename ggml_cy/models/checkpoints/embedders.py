"""The checkpoints of the language models that embed or rerank."""

from typing import Any, ClassVar

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.encoder import EncoderCheckpoint
from ggml_cy.models.checkpoints.gemma import Gemma3Checkpoint
from ggml_cy.models.checkpoints.qwen3 import Qwen3Checkpoint


class EmbeddingGemmaCheckpoint(EncoderCheckpoint, Gemma3Checkpoint):
    model_type = "gemma3_text"

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if not config.get("use_bidirectional_attention", bool, False):
            raise UnsupportedError(f"{config.source}: a Gemma 3 that embeds needs use_bidirectional_attention")
        return super().import_checkpoint(config.replace(use_bidirectional_attention=None), weights)


class Qwen3EncoderCheckpoint(EncoderCheckpoint, Qwen3Checkpoint):
    is_causal = True
    renames: ClassVar[dict[str, str | None]] = Qwen3Checkpoint.renames | {"score": "cls.output"}
