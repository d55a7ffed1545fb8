"""The base of the networks that turn a whole text into vectors."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.checkpoints.encoder import FIRST_TOKEN, LAST_TOKEN, MEAN, RANK, EncoderCheckpoint

__all__ = ["FIRST_TOKEN", "LAST_TOKEN", "MEAN", "RANK", "Encoder"]


class Encoder(EncoderCheckpoint, Transformer):
    """It gives hidden states in place of logits. A classifier's tensors are named cls, cls.norm and cls.output."""

    usual_pooling: ClassVar[int] = MEAN  # of an embedder that does not say
    rank_pooling: ClassVar[int] = FIRST_TOKEN
    rank_activation: ClassVar[str] = "tanh"  # after cls
    needs_pooler: ClassVar[bool] = False  # whether a classifier always has cls

    def embeddings(self, step: nn.Step, token_types: Tensor) -> Tensor:
        return self.embed(step.tokens)

    def hidden_states(self, step: nn.Step, token_types: Tensor, caches: Sequence[Any]) -> Tensor:
        """(wanted, width). A token's type is 0 or, in the second text of a pair, 1."""
        return self.decoder(self.embeddings(step, token_types), step, caches)
