"""GLM-4: norms before and after each branch, one matrix for gate and up, and rotary positions on half of each head."""

import dataclasses
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._core import Tensor, silu
from ggml_cy._errors import FormatError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import Parts, chain
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.rotary import rotary_settings


class GLM4(Llama):
    name = "glm4"
    permutes_heads = False  # the checkpoint pairs neighbours already
    _config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 128, "num_key_value_heads": 2, "rms_norm_eps": 1.5625e-7}
    renames: ClassVar[dict[str, str | None]] = Llama.renames | {
        r"layers\.(\d+)\.mlp\.gate_up_proj": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.post_self_attn_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.post_mlp_layernorm": r"blk.\1.post_ffw_norm",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary, weights, hidden = parts.rotary(self.pairing), parts.weights, self.hidden_width

        def gated(both: Tensor) -> Tensor:
            return silu(both[:, :hidden]) * both[:, hidden:]

        blocks = []
        for layer in parts.layers:
            attention = parts.attention(layer, rotary=rotary)
            out = chain(attention.out, parts.rms_norm(f"{layer}.post_attention_norm"))
            up = weights.linear(f"{layer}.ffn_up", 2 * hidden, self.width)
            down = weights.linear(f"{layer}.ffn_down", self.width, hidden)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    dataclasses.replace(attention, out=out),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    chain(nn.MLP(up, down, gated), parts.rms_norm(f"{layer}.post_ffw_norm")),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        share = rotary_settings(config).get(
            "partial_rotary_factor", float, config.get("partial_rotary_factor", float, 0.5)
        )
        if not 0 < share <= 1:
            raise FormatError(f"{config.source}: partial_rotary_factor should be above 0 and at most 1, got {share}")
        return super().import_checkpoint(config, weights) | {
            "rope.dimension_count": int(config.count("head_dim") * share)
        }
