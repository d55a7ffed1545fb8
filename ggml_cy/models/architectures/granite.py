"""Granite: Llama with factors on its embeddings, attention scores, residual branches and logits.

Some have experts, and Granite 4's hybrids have Mamba-2 in most layers.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, rms_norm
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    chain,
)
from ggml_cy.models.architectures.importing import (
    drop_single_axes,
    import_experts,
    import_rates,
    layers_of_type,
    split_gate_and_up,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts

FACTORS = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


class Granite(Llama):
    name = "granite"

    def build(self, parts: Parts) -> nn.Decoder:
        settings, rotary = parts.settings, parts.rotary(self.pairing)
        rotates = settings.get("rope.scaling.finetuned", bool, True)  # which is what this family means by that key
        self.embed = nn.Embedding(self.embedding, settings.positive("embedding_scale", 1.0))
        self.logit_divisor = settings.positive("logit_scale", 1.0)
        options: dict[str, Any] = {
            "rotary": rotary if rotates else None,
            "scale": settings.positive("attention.scale", self.head_size**-0.5),
        }
        residual_scale = settings.positive("residual_scale", 1.0)

        def scaled(x: Tensor) -> Tensor:
            return x * residual_scale

        blocks = []
        for layer in parts.layers:
            mixer = parts.attention(layer, **options) if parts.has_keys(layer) else self.mamba(parts, layer)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    dataclasses.replace(mixer, out=chain(mixer.out, scaled)),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    chain(parts.feed_forward(layer), scaled),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def mamba(self, parts: Parts, layer: str) -> nn.Mamba2:
        settings, weights, eps = parts.settings, parts.weights, parts.rms_eps
        inner, n_heads = settings.count("ssm.inner_size"), settings.count("ssm.time_step_rank")
        state_size, n_groups = settings.count("ssm.state_size"), settings.count("ssm.group_count")
        if inner % n_heads or n_heads % n_groups:
            raise FormatError(f"{settings.source}: ssm.inner_size is not whole groups of whole heads")
        channels = inner + 2 * n_groups * state_size
        gains = weights.take_padded(f"{layer}.ssm_norm.weight", n_groups, inner // n_groups)
        return nn.Mamba2(
            weights.linear(f"{layer}.ssm_in", inner + channels + n_heads, self.width),
            weights.linear(f"{layer}.ssm_out", self.width, inner),
            conv_weight=weights.take(f"{layer}.ssm_conv1d.weight", channels, settings.count("ssm.conv_kernel")),
            conv_bias=weights.optional(f"{layer}.ssm_conv1d.bias", channels),
            rates=weights.take(f"{layer}.ssm_a", n_heads, 1)[:, 0],
            dt_bias=weights.take(f"{layer}.ssm_dt.bias", n_heads),
            skip=weights.take(f"{layer}.ssm_d", n_heads, 1)[:, 0],
            norm=lambda y: rms_norm(y.reshape(len(y), *gains.shape), gains, eps=eps).reshape(y.shape),
            head_size=inner // n_heads,
            state_size=state_size,
            n_groups=n_groups,
        )

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return super().__call__(step, caches) / self.logit_divisor

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        factors = {ours: config.positive(theirs, 1.0) for ours, theirs in FACTORS.items()}
        return super().import_checkpoint(config, weights) | factors


class GraniteMoE(Granite):
    name = "granitemoe"
    renames: ClassVar[dict[str, str | None]] = Granite.renames | {
        r"layers\.(\d+)\.block_sparse_moe\.router\.layer": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.block_sparse_moe\.input_linear": r"blk.\1.ffn_gate_up_exps",
        r"layers\.(\d+)\.block_sparse_moe\.output_linear": r"blk.\1.ffn_down_exps",
        r"layers\.(\d+)\.shared_mlp\.input_linear": r"blk.\1.ffn_gate_up_shexp",
        r"layers\.(\d+)\.shared_mlp\.output_linear": r"blk.\1.ffn_down_shexp",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        settings = super().import_checkpoint(config, weights)
        if config.size("num_local_experts", 8):
            return settings | import_experts(config, weights, "num_local_experts")
        split_gate_and_up(weights, config.source)
        for name in list(weights):  # the shared MLP is the only one
            weights[name.replace("_shexp", "")] = weights.pop(name)
        return settings | {"feed_forward_length": config.count("shared_intermediate_size", 1024)}


class GraniteMoEShared(GraniteMoE):
    model_type = "granitemoeshared"


class GraniteHybrid(GraniteMoE):
    """The checkpoints of Granite 4. In GGUF, those without Mamba layers go by the older names."""

    name, model_type = "granitehybrid", "granitemoehybrid"
    biased_if: ClassVar[dict[str, str]] = Granite.biased_if | {
        "mamba_conv_bias": "ssm_conv1d",
        "mamba_proj_bias": "ssm_(in|out)",
    }
    config_defaults: ClassVar[dict[str, Any]] = {"mamba_conv_bias": True}
    renames: ClassVar[dict[str, str | None]] = GraniteMoE.renames | {
        r"layers\.(\d+)\.mamba\.(in|out)_proj": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.mamba\.(conv1d|norm)": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.mamba\.A_log": r"blk.\1.ssm_a",
        r"layers\.(\d+)\.mamba\.D": r"blk.\1.ssm_d",
        r"layers\.(\d+)\.mamba\.dt_bias": r"blk.\1.ssm_dt.bias",
    }

    @classmethod
    def _import(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        name, settings, weights = super()._import(config, tensors)
        if "ssm.state_size" not in settings:
            name = GraniteMoE.name if "expert_count" in settings else Granite.name
        return name, settings, weights

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        settings = super().import_checkpoint(config, weights)
        settings["rope.scaling.finetuned"] = config.choice("position_embedding_type", "nope", "rope") == "rope"
        are_mamba = layers_of_type(config, "mamba", "linear_attention")
        if not any(are_mamba):
            return settings

        config.require("time_step_limit", [0, math.inf], [0, {"__float__": "Infinity"}])
        inner, n_heads = config.count("mamba_expand") * config.count("hidden_size"), config.count("mamba_n_heads")
        n_groups = config.count("mamba_n_groups")
        config.require("mamba_d_head", "auto", inner // n_heads)
        import_rates(weights)
        drop_single_axes(weights, r"ssm_conv1d\.weight")
        for name, weight in weights.items():
            if name.endswith((".ssm_a", ".ssm_d")):
                weights[name] = weight.rearranged(np.asarray, (*weight.shape, 1))
            elif name.endswith(".ssm_norm.weight") and weight.shape == (inner,) and inner % n_groups == 0:
                weights[name] = weight.rearranged(np.asarray, (n_groups, inner // n_groups))
        return settings | {
            "attention.head_count_kv": [
                0 if is_mamba else settings["attention.head_count_kv"] for is_mamba in are_mamba
            ],
            "ssm.inner_size": inner,
            "ssm.time_step_rank": n_heads,
            "ssm.state_size": config.count("mamba_d_state"),
            "ssm.group_count": n_groups,
            "ssm.conv_kernel": config.count("mamba_d_conv"),
        }
