"""Mistral and Mixtral, which GGUF calls Llama, and Mistral 3, whose queries grow with their position."""

from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._core import Tensor, floor, log
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.mistral import (
    MinistralCheckpoint,
    Mistral3Checkpoint,
    MistralCheckpoint,
    MixtralCheckpoint,
)


class Mistral(MistralCheckpoint, Llama):
    """llama.cpp ignores the window that the first release has."""


class Ministral(MinistralCheckpoint, Mistral):
    pass


class Mixtral(MixtralCheckpoint, Mistral):
    pass


@dataclass(frozen=True, eq=False)
class SharpenedAttention(nn.Attention):
    """Its queries grow with the logarithm of the number of whole periods before them."""

    growth: float
    period: int

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        q, k, v = self.project(x)
        if self.growth:
            n_periods = floor((step.positions.astype("f32") + 0.5) / self.period)
            factors = 1 + self.growth * log(1 + n_periods)
            q = q * factors[:, None, None]
        return self.out(self.attend(q, k, v, step, cache, wanted_only=wanted_only))


class Mistral3(Mistral3Checkpoint, Mistral):
    name = "mistral3"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("adjacent")
        window = parts.uniform_window()
        growth = parts.settings.get("attention.temperature_scale", float, 0.0)
        period = parts.settings.count("rope.scaling.original_context_length", self.context_length)
        blocks = []
        for layer in parts.layers:
            attention = parts.attention(
                layer, kind=SharpenedAttention, rotary=rotary, window=window, growth=growth, period=period
            )
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=attention,
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))
