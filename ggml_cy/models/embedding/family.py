"""Embedders and rerankers, for the registry."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, ClassVar

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Contents, read_weights
from ggml_cy.formats.modules import read_modules
from ggml_cy.models.architectures.embedders import ENCODERS, encoder_named
from ggml_cy.models.embedding.embedder import EmbeddingModel
from ggml_cy.models.embedding.heads import has_classifier
from ggml_cy.models.embedding.importing import import_encoder
from ggml_cy.models.embedding.qwen3_reranker import has_qwen3_reranker_card
from ggml_cy.models.embedding.reranker import Reranker
from ggml_cy.models.registry import Family, register


@register
class EmbeddingFamily(Family):
    """Gemma 3 and Qwen3 are language models too, unless their files say otherwise."""

    name = "embedding"
    model: ClassVar[type[Any]] = EmbeddingModel
    last_norm = ""
    merges_adapter = True

    @classmethod
    def names(cls) -> list[tuple[str, str | None]]:
        return [(encoder.name, encoder.model_type) for encoder in ENCODERS]

    @classmethod
    def takes_checkpoint(cls, folder: Path, config: Settings) -> bool:
        kind = config.get("model_type", str)
        if kind not in ("gemma3_text", "qwen3") or read_modules(folder):
            return True
        if kind == "gemma3_text":
            return config.get("use_bidirectional_attention", bool, False)
        return has_qwen3_reranker_card(folder) or "score.weight" in read_weights(folder)

    @classmethod
    def takes_file(cls, metadata: Mapping[str, Any], tensor_names: Container[str]) -> bool:
        name = metadata["general.architecture"]
        return name != "gemma3_text" and (name != "qwen3" or "qwen3.pooling_type" in metadata)

    @classmethod
    def read_checkpoint(cls, folder: Path, config: Settings) -> Contents:
        if not (encoder := encoder_named(config.get("model_type", str))):
            raise UnsupportedError(f"{folder} is not a checkpoint of an encoder")
        return import_encoder(folder, config, encoder)


@register
class RerankerFamily(EmbeddingFamily):
    name = "reranker"
    model = Reranker

    @classmethod
    def takes_file(cls, metadata: Mapping[str, Any], tensor_names: Container[str]) -> bool:
        return has_classifier(tensor_names)
