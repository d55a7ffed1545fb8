"""SmolLM3: Llama in which every fourth layer has no rotary positions."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.smollm3 import PERIOD, SmolLM3Checkpoint


class SmolLM3(SmolLM3Checkpoint, Transformer):
    name = "smollm3"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("adjacent")
        blocks = []
        for number, layer in enumerate(parts.layers):
            rotates = parts.is_marked("attention.rope_pattern", number, PERIOD)
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary if rotates else None),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, "silu"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))
