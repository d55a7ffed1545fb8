"""The checkpoints of Nemotron-H and Nemotron 3, which call whatever a layer holds its mixer."""

import math
from typing import Any, ClassVar

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.biases import check_router_biases
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING, arrange_mamba, import_experts

# The kind of layer for each name in layers_block_type, and each letter of hybrid_override_pattern.
KINDS = {"linear_attention": "mamba", "mamba": "mamba", "full_attention": "attention", "attention": "attention"}
KINDS |= {"mlp": "mlp", "moe": "moe"}
LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
TENSOR_OF_KIND = {"mamba": "ssm_in", "attention": "attn_q", "mlp": "ffn_up", "moe": "ffn_gate_inp"}

# In transformers, the first name overrides the second.
OTHER_KEYS = {
    "layer_types": "layers_block_type",
    "mamba_conv_bias": "use_conv_bias",
    "mamba_d_conv": "conv_kernel",
    "mamba_n_groups": "n_groups",
    "num_local_experts": "n_routed_experts",
}
LAYER = r"(?:backbone\.)?layers\.(\d+)"


def layer_kinds(config: Settings) -> list[str]:
    """For each layer, one of mamba, attention, mlp and moe."""
    if "hybrid_override_pattern" in config and "layers_block_type" not in config:
        key, known = "hybrid_override_pattern", LETTERS
        names = list(config.get(key, str))
    else:
        key, known = "layers_block_type", KINDS
        names = config.list_of(key, str, ["mamba", "moe", "attention", "mlp"])
    for name in names:
        if name not in known:
            raise UnsupportedError(f"{config.source}: {key} has {name!r:.40}, which is not supported")
    kinds = [known[name] for name in names]
    if "mamba" not in kinds and "attention" not in kinds:
        raise FormatError(f"{config.source}: {key} has no layer that sees earlier tokens")
    return kinds


class NemotronHCheckpoint(LlamaCheckpoint):
    """Nothing is rotated, but Q and K are permuted as in llama.cpp's files, so that an adapter fits either."""

    biased_if: ClassVar[dict[str, str]] = {
        "use_conv_bias": "ssm_conv1d",
        "use_bias": "ssm_(in|out)",
        "mlp_bias": "ffn_(up|down)(_shexp)?|ffn_latent_(up|down)",
    }
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 128,
        "max_position_embeddings": 4096,
        "num_key_value_heads": 8,
        "use_conv_bias": True,
    }
    renames: ClassVar[dict[str, str | None]] = {
        r"(?:backbone\.)?embeddings": "token_embd",
        r"(?:backbone\.)?norm_f": "output_norm",
        "lm_head": "output",
        rf"{LAYER}\.norm": r"blk.\1.attn_norm",
        rf"{LAYER}\.mixer\.(in|out)_proj": r"blk.\1.ssm_\2",
        rf"{LAYER}\.mixer\.(conv1d|norm)": r"blk.\1.ssm_\2",
        rf"{LAYER}\.mixer\.A_log": r"blk.\1.ssm_a",
        rf"{LAYER}\.mixer\.D": r"blk.\1.ssm_d",
        rf"{LAYER}\.mixer\.dt_bias": r"blk.\1.ssm_dt.bias",
        rf"{LAYER}\.mixer\.([qkv])_proj": r"blk.\1.attn_\2",
        rf"{LAYER}\.mixer\.o_proj": r"blk.\1.attn_output",
        rf"{LAYER}\.mixer\.(up|down)_proj": r"blk.\1.ffn_\2",
        rf"{LAYER}\.mixer\.gate": r"blk.\1.ffn_gate_inp",
        rf"{LAYER}\.mixer\.gate\.e_score_correction_bias": r"blk.\1.exp_probs_b.bias",
        rf"{LAYER}\.mixer\.experts\.(\d+)\.(up|down)_proj": r"blk.\1.ffn_\3_exps.\2",
        rf"{LAYER}\.mixer\.experts\.(up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
        rf"{LAYER}\.mixer\.shared_experts\.(up|down)_proj": r"blk.\1.ffn_\2_shexp",
        rf"{LAYER}\.mixer\.fc1_latent_proj": r"blk.\1.ffn_latent_down",
        rf"{LAYER}\.mixer\.fc2_latent_proj": r"blk.\1.ffn_latent_up",
        r"mtp\..*": None,  # layers that only guess further tokens
    }
    peft_modules: ClassVar[dict[str, str]] = {
        **{f"attn_{role}": f"mixer.{role}_proj" for role in "qkv"},
        "attn_output": "mixer.o_proj",
        **{f"ssm_{role}": f"mixer.{role}_proj" for role in ("in", "out")},
        **{f"ffn_{role}": f"mixer.{role}_proj" for role in ("up", "down")},
        **{f"ffn_{role}_shexp": f"mixer.shared_experts.{role}_proj" for role in ("up", "down")},
        "ffn_latent_down": "mixer.fc1_latent_proj",
        "ffn_latent_up": "mixer.fc2_latent_proj",
    }

    @classmethod
    def convert(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        for other, usual in OTHER_KEYS.items():
            if other in config:
                config = config.replace(**{usual: config.raw(other)})
        config = config.replace(num_hidden_layers=len(layer_kinds(config)))
        _, settings, weights = super().convert(config, tensors)
        return "nemotron_h_moe" if "expert_count" in settings else "nemotron_h", settings, weights

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("mlp_hidden_act", "relu2")
        # transformers documents these two, but computes without them.
        config.require("sliding_window")
        config.require("attention_bias", False)
        kinds = layer_kinds(config)
        for number, kind in enumerate(kinds):
            if f"blk.{number}.{TENSOR_OF_KIND[kind]}.weight" not in weights:
                raise FormatError(f"{config.source} makes layer {number} {kind}, which its tensors do not show")

        eps = config.get("layer_norm_epsilon", float, 1e-5)
        unrotated = dict.fromkeys(("rope_parameters", "rope_scaling", "rope_theta", "partial_rotary_factor"))
        plain = config.replace(**unrotated, hidden_act=None, rms_norm_eps=eps, intermediate_size=1)
        settings = super().import_checkpoint(plain, weights)

        # llama.cpp tells the kinds of layer apart by these two lists.
        width_keys = {"mlp": "intermediate_size", "moe": "moe_intermediate_size"}
        n_kv_heads = settings["attention.head_count_kv"]
        settings["feed_forward_length"] = [
            config.count(width_keys[kind]) if kind in width_keys else 0 for kind in kinds
        ]
        settings["attention.head_count_kv"] = [n_kv_heads if kind == "attention" else 0 for kind in kinds]
        settings["attention.layer_norm_epsilon"] = eps
        settings["rope.scaling.finetuned"] = False
        settings |= _import_mamba(config, weights)
        if "moe" in kinds:
            settings |= _import_experts(config, weights)
        return settings


def _import_mamba(config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
    config.require("mamba_hidden_act", "silu", "swish")
    for key in ("time_step_limit", "mamba_dt_limit"):
        config.require(key, [0, math.inf], [0, {"__float__": "Infinity"}])
    n_heads = config.count("mamba_num_heads", 128)
    inner = n_heads * config.count("mamba_head_dim", 64)
    n_groups = config.count("n_groups", 8)
    arrange_mamba(weights, inner, n_groups)
    return {
        "ssm.inner_size": inner,
        "ssm.time_step_rank": n_heads,
        "ssm.state_size": config.count("ssm_state_size", 128),
        "ssm.group_count": n_groups,
        "ssm.conv_kernel": config.count("conv_kernel", 4),
    }


def _import_experts(config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
    check_router_biases(weights, True, config.source)
    settings = import_experts(config, weights, "n_routed_experts") | {
        "expert_gating_func": SIGMOID_GATING,
        "expert_group_count": config.count("n_group", 1),
        "expert_group_used_count": config.count("topk_group", 1),
        "expert_shared_count": 1,
        "expert_weights_norm": config.get("norm_topk_prob", bool, True),
        "expert_weights_scale": config.positive("routed_scaling_factor", 1.0),
    }
    if "moe_latent_size" in config:
        settings["moe_latent_size"] = config.count("moe_latent_size")
    return settings
