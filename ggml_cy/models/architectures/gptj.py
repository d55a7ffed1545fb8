"""GPT-J: attention and MLP side by side on one norm, and rotary positions on part of each head."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.gpt2 import import_sizes
from ggml_cy.models.architectures.parts import Parts


class GPTJ(Transformer):
    name = "gptj"
    biased = r"ffn_\w+|\w+_norm|output"
    renames: ClassVar[dict[str, str | None]] = {
        "wte": "token_embd",
        "ln_f": "output_norm",
        "lm_head": "output",
        r"h\.(\d+)\.ln_1": r"blk.\1.attn_norm",
        r"h\.(\d+)\.attn\.([qkv])_proj": r"blk.\1.attn_\2",
        r"h\.(\d+)\.attn\.out_proj": r"blk.\1.attn_output",
        r"h\.(\d+)\.mlp\.fc_in": r"blk.\1.ffn_up",
        r"h\.(\d+)\.mlp\.fc_out": r"blk.\1.ffn_down",
        r"h\.\d+\.attn\.(bias|masked_bias|embed_positions)": None,
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("adjacent")
        blocks = [
            nn.ParallelBlock(
                parts.layer_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary),
                None,
                parts.mlp(layer, "gelu"),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return import_sizes(config, "gelu_new") | {"rope.dimension_count": config.count("rotary_dim")}
