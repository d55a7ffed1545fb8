"""GPT-J: attention and MLP side by side on one norm, and rotary positions on part of each head."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gptj import GPTJCheckpoint


class GPTJ(GPTJCheckpoint, Transformer):
    name = "gptj"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("adjacent")
        blocks = []
        for layer in parts.layers:
            block = nn.ParallelBlock(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary),
                mlp_norm=None,
                mlp=parts.mlp(layer, "gelu"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))
