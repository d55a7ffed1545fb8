"""GPT-2: learned positions, LayerNorm and GELU."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gpt2 import GPT2Checkpoint


class GPT2(GPT2Checkpoint, Transformer):
    name = "gpt2"

    def build(self, parts: Parts) -> nn.Decoder:
        self.embed_positions = self.embed_positions or parts.learned_positions()  # which it cannot do without
        blocks = []
        for layer in parts.layers:
            block = nn.Block(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer),
                mlp_norm=parts.layer_norm(f"{layer}.ffn_norm"),
                mlp=parts.mlp(layer, "gelu"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))
