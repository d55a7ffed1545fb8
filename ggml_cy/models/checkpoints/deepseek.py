"""The checkpoints of DeepSeek V2 and V3, and GLM-4.7-Flash."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.biases import check_router_biases
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import rotary_settings, yarn_magnitude
from ggml_cy.models.checkpoints.steps import EXPERT_RENAMES, SIGMOID_GATING, SOFTMAX_GATING, import_experts


def import_routing(config: Settings, weights: dict[str, Weight], gating: int, has_groups: bool) -> dict[str, Any]:
    check_router_biases(weights, gating == SIGMOID_GATING, config.source)
    config.require("scoring_func", "sigmoid" if gating == SIGMOID_GATING else "softmax")
    groups = {}
    if has_groups:
        groups["expert_group_count"] = config.count("n_group")
        groups["expert_group_used_count"] = config.count("topk_group")
    return {
        **import_experts(config, weights, "n_routed_experts"),
        **groups,
        "leading_dense_block_count": sum(name.endswith(".ffn_down.weight") for name in weights),
        "expert_shared_count": config.size("n_shared_experts", 0),
        "expert_gating_func": gating,
        "expert_weights_norm": config.get("norm_topk_prob", bool),
        "expert_weights_scale": config.positive("routed_scaling_factor"),
    }


class DeepSeek2Checkpoint(LlamaCheckpoint):
    model_type = "deepseek_v2"
    permutes_heads = False  # the checkpoint pairs neighbours already
    biased_if: ClassVar[dict[str, str]] = {
        "attention_bias": "attn_(q_a|kv_a_mqa|output)",
        "mlp_bias": "ffn_(gate|up|down)(_shexp)?",
    }
    config_defaults: ClassVar[dict[str, Any]] = {"norm_topk_prob": False, "n_shared_experts": 2}
    renames: ClassVar[dict[str, str | None]] = {
        **LlamaCheckpoint.renames,
        **EXPERT_RENAMES,
        r"layers\.(\d+)\.self_attn\.(q_a|q_b|kv_b)_proj": r"blk.\1.attn_\2",
        r"layers\.(\d+)\.self_attn\.(q_a|kv_a)_layernorm": r"blk.\1.attn_\2_norm",
        r"layers\.(\d+)\.self_attn\.kv_a_proj_with_mqa": r"blk.\1.attn_kv_a_mqa",
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        "attn_q_a": "self_attn.q_a_proj",
        "attn_q_b": "self_attn.q_b_proj",
        "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("rope_interleave", True)
        n_heads, latent = config.count("num_attention_heads"), config.count("kv_lora_rank")
        config.require("num_key_value_heads", n_heads)
        unrotated, rotated, value_size = (config.count(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
        for name in [name for name in weights if name.endswith(".attn_kv_b.weight")]:
            both = weights.pop(name)
            if both.shape != (n_heads * (unrotated + value_size), latent):
                raise FormatError(f"{config.source}: {name} has shape {both.shape}, which is not whole heads")
            by_head = both.rearranged(np.asarray, (n_heads, unrotated + value_size, latent))
            weights[name.replace("kv_b", "k_b")] = by_head.each_rearranged(
                lambda w: w[:, :unrotated].swapaxes(1, 2), (latent, unrotated)
            )
            weights[name.replace("kv_b", "v_b")] = by_head.each_rearranged(
                lambda w: w[:, unrotated:], (value_size, latent)
            )

        settings = super().import_checkpoint(config.replace(head_dim=rotated), weights)
        given = rotary_settings(config)
        if settings.get("rope.scaling.type") == "yarn":  # in this family, the key is the whole magnitude
            settings["rope.scaling.attn_factor"] *= yarn_magnitude(settings["rope.scaling.factor"])
        if "rope.scaling.factor" in settings:
            settings["rope.scaling.yarn_log_multiplier"] = 0.1 * given.get("mscale_all_dim", float, 0.0)
        elif given.get("rope_type", str, "default") != "default":
            given.require("mscale_all_dim", 0)
        return {
            **settings,
            **cls.import_experts(config, weights),
            "attention.head_count_kv": 1,
            "attention.key_length": latent + rotated,
            "attention.value_length": latent,
            "attention.key_length_mla": unrotated + rotated,
            "attention.value_length_mla": value_size,
            "attention.kv_lora_rank": latent,
            "attention.q_lora_rank": config.size("q_lora_rank", 0),
        }

    @classmethod
    def import_experts(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("norm_topk_prob", False)  # which transformers ignores, and DeepSeek's own code does not
        has_groups = config.choice("topk_method", "greedy", "group_limited_greedy") != "greedy"
        return import_routing(config, weights, SOFTMAX_GATING, has_groups)


class DeepSeek3Checkpoint(DeepSeek2Checkpoint):
    model_type = "deepseek_v3"
    runs_draft_layer = True
    config_defaults: ClassVar[dict[str, Any]] = {
        "norm_topk_prob": True,
        "n_shared_experts": 1,
        "num_nextn_predict_layers": 1,
    }

    @classmethod
    def import_experts(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("topk_method", "noaux_tc")
        return import_routing(config, weights, SIGMOID_GATING, has_groups=True)


class GLM4MoELiteCheckpoint(DeepSeek3Checkpoint):
    model_type = "glm4_moe_lite"
    config_defaults: ClassVar[dict[str, Any]] = DeepSeek3Checkpoint.config_defaults | {"rms_norm_eps": 1e-5}
