"""What the bundled architectures share."""

import abc
import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, sigmoid, tanh
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.audit import check_biases, check_unread_keys
from ggml_cy.models.architectures.importing import stack_experts
from ggml_cy.models.architectures.parts import Parts, rows_of
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.states import State


def identity(x: Tensor) -> Tensor:
    return x


def chain(*layers: Layer) -> Layer:
    def chained(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return chained


def followed_by(attention: nn.Attention, layer: Layer) -> nn.Attention:
    return dataclasses.replace(attention, out=chain(attention.out, layer))


def gated_by(attention: nn.Attention, gate: Tensor) -> nn.Attention:
    """What the heads give is multiplied by the sigmoid of `gate`."""
    return dataclasses.replace(attention, out=lambda mixed: attention.out(mixed * sigmoid(gate)))


def with_separate_projections(attention: nn.Attention) -> nn.Attention:
    """For a file that has fused those of Q, K and V."""
    if len(attention.projections) > 1 or not isinstance(fused := attention.projections[0], nn.Linear):
        return attention
    size, n_rows = attention.n_kv_heads * attention.head_size, len(fused.weight)
    bounds = [0, n_rows - 2 * size, n_rows - size, n_rows]
    return dataclasses.replace(attention, projections=[rows_of(fused, *rows) for rows in itertools.pairwise(bounds)])


def soft_capped(logits: Tensor, cap: float) -> Tensor:
    return tanh(logits / cap) * cap if cap else logits


@dataclasses.dataclass(frozen=True, eq=False)
class AdaptedAttention:
    """Attention with a part that depends on the step. `adapt(attention, x, step, rows)` gives the one to use.

    `rows` picks, from something with a row for each token, those that the result will have.
    """

    attention: nn.Attention
    adapt: Callable[[nn.Attention, Tensor, nn.Step, Layer], nn.Attention]

    @property
    def state(self) -> State:
        return self.attention.state

    def __call__(self, x: Tensor, step: nn.Step, cache: nn.KVCache, *, wanted_only: bool = False) -> Tensor:
        adapted = self.adapt(self.attention, x, step, (lambda t: t[step.wanted]) if wanted_only else identity)
        return adapted(x, step, cache, wanted_only=wanted_only)


class Transformer(Network):
    """Embeddings, a decoder and the output matrix. A subclass builds the decoder."""

    is_causal: ClassVar[bool] = True
    # Patterns of the tensors that have a bias: always, and where a flag of config.json says so.
    biased: ClassVar[str] = ""
    biased_if: ClassVar[dict[str, str]] = {}

    def __init__(self, settings: Settings, weights: Weights) -> None:
        check_biases(weights.unused, self.biased, None, weights.source)
        super().__init__(settings, weights)
        if not self.n_heads:
            raise FormatError(f"{settings.source}: {settings.prefix}attention.head_count should be a positive count")
        settings.require("attention.causal", self.is_causal)
        n_drafts = settings.size("nextn_predict_layers", 0)  # trailing layers that only guess further tokens
        self.n_layers = Settings({"block_count": self.n_layers - n_drafts}, settings.source).count("block_count")
        for number in range(self.n_layers, self.n_layers + min(n_drafts, len(weights.unused))):
            weights.drop(rf"blk\.{number}\.")
        parts = Parts(self, settings, weights)
        self.embed: Layer = nn.Embedding(self.embedding)
        self.embed_positions = parts.learned_positions() if "position_embd.weight" in weights else None
        self.decoder = self.build(parts)
        check_unread_keys(settings)

    @abc.abstractmethod
    def build(self, parts: Parts) -> nn.Decoder: ...

    def layer_states(self) -> list[State]:
        return self.decoder.states

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        x = self.embed(step.tokens)
        if self.embed_positions is not None:
            x = x + self.embed_positions(step.positions)
        return self.output(self.decoder(x, step, caches))

    @classmethod
    def _renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        if config.size("num_nextn_predict_layers", 0):
            n_layers = config.count("num_hidden_layers")
            layers = {name: re.match(r"model\.layers\.(\d{1,9})\.", name) for name in tensors}
            tensors = {name: tensors[name] for name, layer in layers.items() if not layer or int(layer[1]) < n_layers}
        weights = super()._renamed(config, tensors)
        stack_experts(weights, config.source)
        expected = "|".join(
            [cls.biased, *(kinds for key, kinds in cls.biased_if.items() if config.get(key, bool, False))]
        )
        check_biases(weights, expected, expected if cls.biased_if else None, config.source)
        return weights
