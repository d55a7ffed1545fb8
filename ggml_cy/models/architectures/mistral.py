"""Mistral and Mixtral, which GGUF calls Llama, and Mistral 3, whose queries grow with their position."""

import dataclasses
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, floor, log
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    AdaptedAttention,
)
from ggml_cy.models.architectures.importing import (
    EXPERT_RENAMES,
    NUMBERED_ROLES,
    import_experts,
    import_sliding_layers,
    import_uniform_window,
    layers_of_type,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import (
    rotary_settings,
)
from ggml_cy.nn.attention import Layer


class Mistral(Llama):
    """llama.cpp ignores the window that the first release has."""

    model_type = "mistral"
    has_layer_types = True  # with them, transformers takes it for Ministral
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "sliding_window": 4096}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        settings = super().import_checkpoint(config, weights)
        if "layer_types" not in config:
            return settings | import_uniform_window(config)
        if not cls.has_layer_types:
            config.require("layer_types")
        slides = layers_of_type(config, "sliding_attention")
        return settings | (import_uniform_window(config) if all(slides) else import_sliding_layers(config, slides))


class Ministral(Mistral):
    model_type = "ministral"


class Mixtral(Mistral):
    model_type = "mixtral"
    has_layer_types = False
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6}
    renames: ClassVar[dict[str, str | None]] = {
        **Llama.renames,
        **EXPERT_RENAMES,
        r"layers\.(\d+)\.block_sparse_moe\.gate": r"blk.\1.ffn_gate_inp",
        **{
            rf"layers\.(\d+)\.block_sparse_moe\.experts\.(\d+)\.{theirs}": rf"blk.\1.ffn_{ours}_exps.\2"
            for theirs, ours in NUMBERED_ROLES.items()
        },
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_experts(config, weights, "num_local_experts")


class Mistral3(Mistral):
    name, model_type = "mistral3", "ministral3"
    has_layer_types = False
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5}

    def build(self, parts: Parts) -> nn.Decoder:
        rotary, window = parts.rotary(self.pairing), parts.uniform_window()
        growth = parts.settings.get("attention.temperature_scale", float, 0.0)
        period = parts.settings.count("rope.scaling.original_context_length", self.context_length)

        def sharpened(attention: nn.Attention, x: Tensor, step: nn.Step, rows: Layer) -> nn.Attention:
            factors = 1 + growth * log(1 + floor((step.positions.astype("f32") + 0.5) / period))
            return dataclasses.replace(attention, q_norm=lambda q: q * factors[:, None, None]) if growth else attention

        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                AdaptedAttention(parts.attention(layer, rotary=rotary, window=window), sharpened),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.feed_forward(layer),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        given = rotary_settings(config)
        return super().import_checkpoint(config, weights) | {
            "attention.temperature_scale": given.get("llama_4_scaling_beta", float),
            "rope.scaling.original_context_length": given.count("original_max_position_embeddings"),
        }
