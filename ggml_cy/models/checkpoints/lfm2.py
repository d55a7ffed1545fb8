"""The checkpoints of LFM2 and its MoE."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.biases import check_router_biases
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.steps import (
    NUMBERED_ROLES,
    SIGMOID_GATING,
    drop_single_axes,
    import_experts,
    layers_of_type,
)


class LFM2Checkpoint(LlamaCheckpoint):
    permutes_heads = False
    ties_output = True
    biased_if: ClassVar[dict[str, str]] = {"conv_bias": r"shortconv\.\w+"}
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "rope_theta": 1e6}
    renames: ClassVar[dict[str, str | None]] = {
        **LlamaCheckpoint.renames,
        "embedding_norm": "token_embd_norm",  # in spite of both names, it comes last
        r"layers\.(\d+)\.operator_norm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.ffn_norm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.self_attn\.out_proj": r"blk.\1.attn_output",
        r"layers\.(\d+)\.self_attn\.([qk])_layernorm": r"blk.\1.attn_\2_norm",
        r"layers\.(\d+)\.conv\.(conv|in_proj|out_proj)": r"blk.\1.shortconv.\2",
        **{rf"layers\.(\d+)\.feed_forward\.{theirs}": rf"blk.\1.ffn_{ours}" for theirs, ours in NUMBERED_ROLES.items()},
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        "attn_output": "self_attn.out_proj",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.out_proj": "conv.out_proj",
        **{f"ffn_{ours}": f"feed_forward.{theirs}" for theirs, ours in NUMBERED_ROLES.items()},
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if "layer_types" in config:
            convolves = layers_of_type(config, "conv")
        else:
            n_layers = min(config.count("num_hidden_layers"), len(weights))
            attending = config.list_of("full_attn_idxs", int, list(range(n_layers)))
            convolves = [number not in attending for number in range(n_layers)]
        drop_single_axes(weights, r"shortconv\.conv\.weight")
        # The config gives the MLP's width before several adjustments.
        hidden = [w.shape[-1] for name, w in weights.items() if name.endswith(".ffn_down.weight") and w.shape]
        plain = config.replace(
            rms_norm_eps=config.get("norm_eps", float, 1e-5), intermediate_size=max(hidden, default=1)
        )
        settings = super().import_checkpoint(plain, weights)
        return settings | {
            "attention.head_count_kv": [0 if is_conv else settings["attention.head_count_kv"] for is_conv in convolves],
            "shortconv.l_cache": config.count("conv_L_cache", 3),
        }


class LFM2MoECheckpoint(LFM2Checkpoint):
    model_type = "lfm2_moe"
    renames: ClassVar[dict[str, str | None]] = {
        **LFM2Checkpoint.renames,
        r"layers\.(\d+)\.feed_forward\.gate": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.feed_forward\.expert_bias": r"blk.\1.exp_probs_b.bias",
        r"layers\.(\d+)\.feed_forward\.experts\.(gate_up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
        **{
            rf"layers\.(\d+)\.feed_forward\.experts\.(\d+)\.{theirs}": rf"blk.\1.ffn_{ours}_exps.\2"
            for theirs, ours in NUMBERED_ROLES.items()
        },
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        check_router_biases(weights, config.get("use_expert_bias", bool, True), config.source)
        return {
            **super().import_checkpoint(config, weights),
            **import_experts(config, weights, "num_experts"),
            "leading_dense_block_count": config.size("num_dense_layers", 2),
            "expert_gating_func": SIGMOID_GATING,
            "expert_weights_norm": config.get("norm_topk_prob", bool, True),
            "expert_weights_scale": config.positive("routed_scaling_factor", 1.0),
        }
