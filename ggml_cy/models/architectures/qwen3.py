"""Qwen3: Llama with a norm on each head of Q and K."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy.models.architectures.common import Parts
from ggml_cy.models.architectures.llama import Llama


class Qwen3(Llama):
    name = "qwen3"
    pairing = "halves"
    _config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 128, "num_key_value_heads": 32}
    renames: ClassVar[dict[str, str | None]] = Llama.renames | {
        r"layers\.(\d+)\.self_attn\.([qk])_norm": r"blk.\1.attn_\2_norm"
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary, **parts.qk_norms(layer)),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.gated_mlp(layer, "silu"),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))
