"""The checkpoints of Granite, with its MoEs and hybrids."""

import math
from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.steps import (
    arrange_mamba,
    import_experts,
    layers_of_type,
    split_gate_and_up,
)

FACTORS = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


class GraniteCheckpoint(LlamaCheckpoint):
    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        factors = {ours: config.positive(theirs, 1.0) for ours, theirs in FACTORS.items()}
        return super().import_checkpoint(config, weights) | factors


class GraniteMoECheckpoint(GraniteCheckpoint):
    renames: ClassVar[dict[str, str | None]] = GraniteCheckpoint.renames | {
        r"layers\.(\d+)\.block_sparse_moe\.router\.layer": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.block_sparse_moe\.input_linear": r"blk.\1.ffn_gate_up_exps",
        r"layers\.(\d+)\.block_sparse_moe\.output_linear": r"blk.\1.ffn_down_exps",
        r"layers\.(\d+)\.shared_mlp\.input_linear": r"blk.\1.ffn_gate_up_shexp",
        r"layers\.(\d+)\.shared_mlp\.output_linear": r"blk.\1.ffn_down_shexp",
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        **dict.fromkeys(["ffn_gate", "ffn_up", "ffn_gate_shexp", "ffn_up_shexp"], "shared_mlp.input_linear"),
        **dict.fromkeys(["ffn_down", "ffn_down_shexp"], "shared_mlp.output_linear"),
        "ssm_in": "mamba.in_proj",
        "ssm_out": "mamba.out_proj",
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


class GraniteMoESharedCheckpoint(GraniteMoECheckpoint):
    model_type = "granitemoeshared"


class GraniteHybridCheckpoint(GraniteMoECheckpoint):
    """Granite 4. In GGUF, those without Mamba layers go by the older names."""

    model_type = "granitemoehybrid"
    biased_if: ClassVar[dict[str, str]] = GraniteCheckpoint.biased_if | {
        "mamba_conv_bias": "ssm_conv1d",
        "mamba_proj_bias": "ssm_(in|out)",
    }
    config_defaults: ClassVar[dict[str, Any]] = {"mamba_conv_bias": True}
    renames: ClassVar[dict[str, str | None]] = GraniteMoECheckpoint.renames | {
        r"layers\.(\d+)\.mamba\.(in|out)_proj": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.mamba\.(conv1d|norm)": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.mamba\.A_log": r"blk.\1.ssm_a",
        r"layers\.(\d+)\.mamba\.D": r"blk.\1.ssm_d",
        r"layers\.(\d+)\.mamba\.dt_bias": r"blk.\1.ssm_dt.bias",
    }

    @classmethod
    def convert(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        name, settings, weights = super().convert(config, tensors)
        if "ssm.state_size" not in settings:
            name = "granitemoe" if "expert_count" in settings else "granite"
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
        arrange_mamba(weights, inner, n_groups)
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
