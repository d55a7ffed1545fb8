"""What the bundled architectures share."""

import abc
from collections.abc import Sequence
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, tanh
from ggml_cy.models.architectures.audit import check_unread_keys
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints import TransformerCheckpoint
from ggml_cy.models.checkpoints.biases import check_biases
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.states import State


def identity(x: Tensor) -> Tensor:
    return x


def soft_capped(logits: Tensor, cap: float) -> Tensor:
    return tanh(logits / cap) * cap if cap else logits


class Transformer(TransformerCheckpoint, Network):
    """The `Network` of embeddings, a decoder and the output matrix. A subclass builds the decoder from `Parts`.

    Layers that draft further tokens are not among `Parts.layers`, and are skipped unless `build` reads them. It refuses
    a file with a setting that would change the result if `build` has not read it.
    """

    def __init__(self, settings: Settings, weights: Weights) -> None:
        check_biases(weights.unused, self.biased, None, weights.source)
        super().__init__(settings, weights)
        if not self.n_heads:
            raise FormatError(f"{settings.source}: {settings.prefix}attention.head_count should be a positive count")
        settings.require("attention.causal", self.is_causal)
        n_drafts = self.count_draft_layers(settings)
        self.n_layers -= n_drafts
        if self.n_layers <= 0:
            raise FormatError(f"{settings.source}: block_count should be above nextn_predict_layers")

        parts = Parts(self, settings, weights)
        self.embed: Layer = nn.Embedding(self.embedding)
        self.embed_positions: Layer | None = None
        if "position_embd.weight" in weights:
            self.embed_positions = parts.learned_positions()
        self.decoder: nn.Decoder = self.build(parts)
        check_unread_keys(settings)
        n_drafts = min(n_drafts, len(weights.unused))  # a damaged file may claim billions
        for number in range(self.n_layers, self.n_layers + n_drafts):
            weights.drop(rf"blk\.{number}\.")

    def count_draft_layers(self, settings: Settings) -> int:
        return settings.size("nextn_predict_layers", 0)

    @abc.abstractmethod
    def build(self, parts: Parts) -> nn.Decoder:
        """The blocks and the last norm. It may also replace `embed`."""

    def layer_states(self) -> list[State]:
        return self.decoder.states

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return self.logits(self.last_hidden(step, caches))

    def embedded(self, step: nn.Step) -> Tensor:
        x = self.with_pictures(self.embed(step.tokens), step)  # (tokens, width)
        if self.embed_positions is not None:
            x = x + self.embed_positions(step.positions)
        return x

    def last_hidden(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return self.decoder(self.embedded(step), step, caches)  # (wanted, width)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)
