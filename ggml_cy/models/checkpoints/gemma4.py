"""The checkpoints of Gemma 4."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.gemma import Gemma3Checkpoint
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import rotary_settings, rotated_dimensions, split_by_kind
from ggml_cy.models.checkpoints.steps import import_experts, layers_of_type

ASSISTANT = "gemma4-assistant"
NO_ROTATION = 1e30  # as a frequency factor


class Gemma4Checkpoint(LlamaCheckpoint):
    model_type = "gemma4_text"
    permutes_heads = False
    ties_output = True
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 256,
        "global_head_dim": 512,
        "num_key_value_heads": 4,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma3Checkpoint.renames | {
        "embed_tokens_per_layer": "per_layer_token_embd",
        "per_layer_model_projection": "per_layer_model_proj",
        "per_layer_projection_norm": "per_layer_proj_norm",
        r"layers\.(\d+)\.per_layer_input_gate": r"blk.\1.inp_gate",
        r"layers\.(\d+)\.per_layer_projection": r"blk.\1.proj",
        r"layers\.(\d+)\.post_per_layer_input_norm": r"blk.\1.post_norm",
        r"layers\.(\d+)\.layer_scalar": r"blk.\1.layer_output_scale.weight",
        r"layers\.(\d+)\.(pre|post)_feedforward_layernorm_([12])": r"blk.\1.\2_ffw_norm_\3",
        r"layers\.(\d+)\.router\.proj": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.router\.scale": r"blk.\1.ffn_gate_inp.scale",
        r"layers\.(\d+)\.router\.per_expert_scale": r"blk.\1.ffn_down_exps.scale",
        r"layers\.(\d+)\.experts\.(gate_up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_activation", "gelu_pytorch_tanh")
        config.require("use_bidirectional_attention", "vision")
        slides = layers_of_type(config, "sliding_attention")
        global_size, n_kv_heads = import_heads(config, slides)
        flat, sliding_base = split_by_kind(config, config.positive("rope_theta", 1e4))
        given, sliding_size = rotary_settings(flat), config.count("head_dim")
        given.require("rope_type", "proportional")
        given.require("factor", 1)
        n_turning = rotated_dimensions(flat, global_size, 1.0) // 2
        n_pairs = global_size // 2
        weights["rope_freqs.weight"] = Weight(
            (n_pairs,), "f32", lambda: np.where(np.arange(n_pairs) < n_turning, 1, NO_ROTATION)
        )

        n_shared = config.size("num_kv_shared_layers", 0)
        hidden = config.count("intermediate_size")
        shared_hidden = 2 * hidden if config.get("use_double_wide_mlp", bool, False) else hidden
        widths = [hidden if number < len(slides) - n_shared else shared_hidden for number in range(len(slides))]
        plain = config.replace(
            hidden_act=None,
            per_layer_config=None,
            rope_scaling=None,
            head_dim=global_size,
            rope_parameters={"rope_theta": given.positive("rope_theta")},
        )
        settings = super().import_checkpoint(plain, weights)
        if config.get("enable_moe_block", bool, False):
            settings |= import_experts(
                config.replace(num_experts_per_tok=config.count("top_k_experts")), weights, "num_experts"
            )
        return settings | {
            "feed_forward_length": widths,
            "attention.head_count_kv": n_kv_heads,
            "attention.key_length_swa": sliding_size,
            "attention.value_length_swa": sliding_size,
            "attention.sliding_window": config.count("sliding_window"),
            "attention.sliding_window_pattern": np.array(slides),
            "attention.shared_kv_layers": n_shared,
            "rope.dimension_count_swa": sliding_size,
            "rope.freq_base_swa": sliding_base,
            "embedding_length_per_layer_input": config.size("hidden_size_per_layer_input"),
            "final_logit_softcapping": config.get("final_logit_softcapping", float, 0.0),
            "mm.bidirectional_attention": "use_bidirectional_attention" in config,
            "mm.whole_pictures": cls.model_type == Gemma4UnifiedCheckpoint.model_type,
            "padding_token_id": config.size("pad_token_id", 0),
        }


class Gemma4UnifiedCheckpoint(Gemma4Checkpoint):
    model_type = "gemma4_unified_text"
    config_defaults: ClassVar[dict[str, Any]] = Gemma4Checkpoint.config_defaults | {
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
    }


class Gemma4AssistantCheckpoint(Gemma4Checkpoint):
    name = ASSISTANT
    renames: ClassVar[dict[str, str | None]] = Gemma4Checkpoint.renames | {
        r"(pre|post)_projection": r"nextn.\1_projection",
        r"masked_embedding\..*": None,  # these pick the likeliest rows of the output matrix, and we multiply all
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        settings = super().import_checkpoint(config, weights)
        model_width = config.count("backbone_hidden_size")
        return settings | {"embedding_length_out": model_width, "nextn_predict_layers": settings["block_count"]}


def import_heads(config: Settings, slides: list[bool]) -> tuple[int, list[int]]:
    """The head size of the global layers, and each layer's heads of keys."""
    usual = {"head_dim": config.count("head_dim"), "num_key_value_heads": config.count("num_key_value_heads")}
    if "per_layer_config" in config:  # newer configs
        given = Settings(config.get("per_layer_config", dict), config.source)
        changes = {key.lstrip("0") or "0": given.get(key, dict) for key in given.values}
        layers = [Settings(usual | changes.get(str(number), {}), config.source) for number in range(len(slides))]
    else:
        is_shared = config.get("attention_k_eq_v", bool, False) and "num_global_key_value_heads" in config
        n_global = config.count("num_global_key_value_heads" if is_shared else "num_key_value_heads")
        wide = {"head_dim": config.count("global_head_dim"), "num_key_value_heads": n_global}
        layers = [Settings(usual if is_sliding else wide, config.source) for is_sliding in slides]
    sizes = {(is_sliding, layer.count("head_dim")) for is_sliding, layer in zip(slides, layers, strict=True)}
    global_size = max((size for is_sliding, size in sizes if not is_sliding), default=usual["head_dim"])
    is_plain = sizes <= {(True, usual["head_dim"]), (False, global_size)}
    if not is_plain or any(layer.values.keys() - usual.keys() for layer in layers):
        raise UnsupportedError(f"{config.source}: per_layer_config may only give the global layers other heads")
    return global_size, [layer.count("num_key_value_heads") for layer in layers]
