"""Qwen3, which is Llama with a norm on each head of Q and K, and the Qwen models with experts."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.importing import (
    EXPERT_RENAMES,
    QK_NORM_RENAMES,
    drop_single_axes,
    import_experts,
)
from ggml_cy.models.architectures.llama import ATTENTION, QKV, Qwen2
from ggml_cy.models.architectures.parts import Parts


class Qwen3(Qwen2):
    name = "qwen3"
    biased = ""
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": ATTENTION}
    _config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 128, "num_key_value_heads": 32}
    renames: ClassVar[dict[str, str | None]] = Qwen2.renames | QK_NORM_RENAMES

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary, **parts.qk_norms(layer)),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.feed_forward(layer),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))


class Qwen3VL(Qwen3):
    """For text, its sections of rotary positions are all one."""

    model_type = "qwen3_vl_text"
    _config_defaults: ClassVar[dict[str, Any]] = Qwen3._config_defaults | {"rope_theta": 5e5}


class Qwen3VLFile(Qwen3):
    """The text model, as llama.cpp names it."""

    name = "qwen3vl"


def import_qwen_experts(config: Settings, weights: dict[str, Weight], normalizes: bool) -> dict[str, Any]:
    """Which layers are dense shows in the weights."""
    drop_single_axes(weights, "ffn_gate_inp_shexp")
    settings = import_experts(config, weights, "num_experts", "num_local_experts")
    return settings | {"expert_weights_norm": config.get("norm_topk_prob", bool, normalizes)}


class Qwen3MoE(Qwen3):
    name, model_type = "qwen3moe", "qwen3_moe"
    _config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 4}
    renames: ClassVar[dict[str, str | None]] = Qwen3.renames | EXPERT_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, False)


class Qwen2MoE(Qwen2):
    name, model_type = "qwen2moe", "qwen2_moe"
    biased = ""
    biased_if: ClassVar[dict[str, str]] = {"qkv_bias": QKV}
    _config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 16, "qkv_bias": True}
    renames: ClassVar[dict[str, str | None]] = Qwen2.renames | EXPERT_RENAMES

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.feed_forward(layer, normalize=False),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, False)
