"""GLM-4, with rotary positions on half of each head. The dense models have norms before and after each branch."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    chain,
    followed_by,
)
from ggml_cy.models.architectures.deepseek import DeepSeek3
from ggml_cy.models.architectures.importing import (
    EXPERT_RENAMES,
    QK_NORM_RENAMES,
)
from ggml_cy.models.architectures.llama import QKV, Llama
from ggml_cy.models.architectures.parts import SIGMOID_GATING, Parts


class GLM4(Llama):
    name = "glm4"
    permutes_heads = False  # the checkpoint pairs neighbours already
    rotated_share = 0.5
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": QKV}
    config_defaults: ClassVar[dict[str, Any]] = {
        "attention_bias": True,
        "head_dim": 128,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1.5625e-7,
    }
    renames: ClassVar[dict[str, str | None]] = Llama.renames | {
        r"layers\.(\d+)\.mlp\.gate_up_proj": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.post_self_attn_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.post_mlp_layernorm": r"blk.\1.post_ffw_norm",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        parts.settings.require("rope.dimension_sections")  # the files of its vision models pair heads differently
        rotary = parts.rotary(self.pairing)
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                followed_by(parts.attention(layer, rotary=rotary), parts.rms_norm(f"{layer}.post_attention_norm")),
                parts.rms_norm(f"{layer}.ffn_norm"),
                chain(parts.gated_mlp(layer, "silu"), parts.rms_norm(f"{layer}.post_ffw_norm")),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))


class GLM4MoE(Llama):
    name, model_type = "glm4moe", "glm4_moe"
    pairing = "halves"
    rotated_share = 0.5
    biased_if = GLM4.biased_if
    config_defaults: ClassVar[dict[str, Any]] = DeepSeek3.config_defaults | {
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
    }
    renames: ClassVar[dict[str, str | None]] = {
        **Llama.renames,
        **EXPERT_RENAMES,
        **QK_NORM_RENAMES,
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary, has_norms = parts.rotary(self.pairing), "blk.0.attn_q_norm.weight" in parts.weights
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary, **(parts.qk_norms(layer) if has_norms else {})),
                parts.rms_norm(f"{layer}.post_attention_norm"),
                parts.feed_forward(layer, normalize=False, gating=SIGMOID_GATING),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if config.get("use_qk_norm", bool, False) != ("blk.0.attn_q_norm.weight" in weights):
            raise FormatError(f"{config.source}: use_qk_norm does not agree with the checkpoint's tensors")
        return super().import_checkpoint(config, weights) | DeepSeek3.import_experts(config, weights)
