"""MPT and Replit: ALiBi in place of positions, and an optional clamp on Q, K and V."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.mpt import MPTCheckpoint


class MPT(MPTCheckpoint, Transformer):
    name = "mpt"

    def build(self, parts: Parts) -> nn.Decoder:
        blocks = []
        for layer in parts.layers:
            block = nn.Block(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer),
                mlp_norm=parts.layer_norm(f"{layer}.ffn_norm"),
                mlp=parts.mlp(layer, "gelu_erf"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))
