"""The base of the networks that turn a whole text into vectors."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.importing import CHECKPOINT_ACTIVATIONS

MEAN, FIRST_TOKEN, LAST_TOKEN, RANK = 1, 2, 3, 4  # the values of pooling_type


class Encoder(Transformer):
    """It gives hidden states in place of logits. A classifier's tensors are named cls, cls.norm and cls.output."""

    is_causal = False
    usual_pooling: ClassVar[int] = MEAN  # of an embedder that does not say
    rank_pooling: ClassVar[int] = FIRST_TOKEN
    rank_activation: ClassVar[str] = "tanh"  # after cls
    needs_pooler: ClassVar[bool] = False  # whether a classifier always has cls
    prefixes: ClassVar[str] = ""  # a pattern for what a checkpoint with a head puts before its other names

    def embeddings(self, step: nn.Step, token_types: Tensor) -> Tensor:
        return self.embed(step.tokens)

    def hidden_states(self, step: nn.Step, token_types: Tensor, caches: Sequence[Any]) -> Tensor:
        """(wanted, width). A token's type is 0 or, in the second text of a pair, 1."""
        return self.decoder(self.embeddings(step, token_types), step, caches)

    @classmethod
    def _import(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        config.require("is_causal", cls.is_causal)
        name, settings, weights = super()._import(config.replace(is_causal=None), tensors)
        return name, settings | {"attention.causal": cls.is_causal}, weights

    @classmethod
    def _renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        tensors = {re.sub(f"^(?:{cls.prefixes})", "", name): tensor for name, tensor in tensors.items()}
        tensors.pop("lm_head.weight", None)
        return super()._renamed(config.replace(tie_word_embeddings=True), tensors)


def activation_in(config: Settings, key: str, default: str) -> str:
    return CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]
