"""GPT-NeoX, Pythia and Dolly v2: rotary positions on part of each head, and a parallel or serial residual."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gptneox import GPTNeoXCheckpoint


class GPTNeoX(GPTNeoXCheckpoint, Transformer):
    name = "gptneox"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        is_parallel = parts.settings.get("use_parallel_residual", bool, False)
        kind = nn.ParallelBlock if is_parallel else nn.Block
        blocks = []
        for layer in parts.layers:
            block = kind(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary),
                mlp_norm=parts.layer_norm(f"{layer}.ffn_norm"),
                mlp=parts.mlp(layer, "gelu_erf"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))
