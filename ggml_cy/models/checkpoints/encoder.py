"""What the checkpoints of embedders and rerankers share."""

import re
from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.base import TransformerCheckpoint
from ggml_cy.models.checkpoints.steps import CHECKPOINT_ACTIVATIONS

MEAN, FIRST_TOKEN, LAST_TOKEN, RANK = 1, 2, 3, 4  # the values of pooling_type


class EncoderCheckpoint(TransformerCheckpoint):
    is_causal = False
    prefixes: ClassVar[str] = ""  # a pattern for what a checkpoint with a head puts before its other names

    @classmethod
    def convert(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        config.require("is_causal", cls.is_causal)
        name, settings, weights = super().convert(config.replace(is_causal=None), tensors)
        return name, settings | {"attention.causal": cls.is_causal}, weights

    @classmethod
    def renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        tensors = {re.sub(f"^(?:{cls.prefixes})", "", name): tensor for name, tensor in tensors.items()}
        tensors.pop("lm_head.weight", None)
        return super().renamed(config.replace(tie_word_embeddings=True), tensors)


def activation_in(config: Settings, key: str, default: str) -> str:
    return CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]
