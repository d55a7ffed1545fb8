"""Granite: Llama with factors on its embeddings, attention scores, residual branches and logits.

Some have experts, and Granite 4's hybrids have Mamba-2 in most layers.
"""

from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.granite import (
    GraniteCheckpoint,
    GraniteHybridCheckpoint,
    GraniteMoECheckpoint,
    GraniteMoESharedCheckpoint,
)
from ggml_cy.nn.blocks import Stateful


@dataclass(frozen=True, eq=False)
class ScaledBlock(nn.Block):
    """Each branch is multiplied by `scale` before the sum."""

    scale: float

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        mixed = self.mixer(self.mixer_norm(x), step, cache, wanted_only=wanted_only)
        if wanted_only:
            x = x[step.wanted]
        x = x + mixed * self.scale
        return x + self.mlp(self.mlp_norm(x)) * self.scale


class Granite(GraniteCheckpoint, Transformer):
    name = "granite"

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.embed = nn.Embedding(self.embedding, settings.positive("embedding_scale", 1.0))
        rotary: nn.Rotary | None = parts.rotary("adjacent")
        if not settings.get("rope.scaling.finetuned", bool, True):  # which, in this family, says whether it rotates
            rotary = None
        self.is_granite_4 = "rope.scaling.finetuned" in settings  # earlier ones always rotate, and do not say so
        attention_scale = settings.positive("attention.scale", self.head_size**-0.5)
        residual_scale = settings.positive("residual_scale", 1.0)
        blocks = []
        for layer in parts.layers:
            mixer: Stateful
            if parts.has_keys(layer):
                mixer = parts.attention(layer, rotary=rotary, scale=attention_scale)
            else:
                mixer = parts.mamba(layer)
            block = ScaledBlock(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=mixer,
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer),
                scale=residual_scale,
            )
            blocks.append(block)
        self.logit_divisor = settings.positive("logit_scale", 1.0)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def names_in_peft(self) -> dict[str, str]:
        return GraniteMoECheckpoint.peft_modules if self.is_granite_4 else self.peft_modules

    def logits(self, hidden: Tensor) -> Tensor:
        return super().logits(hidden / self.logit_divisor)  # which has far fewer numbers than the logits


class GraniteMoE(GraniteMoECheckpoint, Granite):
    name = "granitemoe"


class GraniteMoEShared(GraniteMoESharedCheckpoint, GraniteMoE):
    pass


class GraniteHybrid(GraniteHybridCheckpoint, GraniteMoE):
    name = "granitehybrid"
