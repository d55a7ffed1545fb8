"""The checkpoints of Qwen3, Qwen3-VL, and the Qwen models with experts."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import ATTENTION, QKV, Qwen2Checkpoint
from ggml_cy.models.checkpoints.rotary import import_sections
from ggml_cy.models.checkpoints.steps import EXPERT_RENAMES, QK_NORM_RENAMES, drop_single_axes, import_experts


class Qwen3Checkpoint(Qwen2Checkpoint):
    biased = ""
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": ATTENTION}
    config_defaults: ClassVar[dict[str, Any]] = Qwen2Checkpoint.config_defaults | {"head_dim": 128}
    renames: ClassVar[dict[str, str | None]] = Qwen2Checkpoint.renames | QK_NORM_RENAMES


class Qwen3VLCheckpoint(Qwen3Checkpoint):
    model_type = "qwen3_vl_text"
    usual_sections = (24, 20, 20)
    config_defaults: ClassVar[dict[str, Any]] = Qwen3Checkpoint.config_defaults | {"rope_theta": 5e5}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("use_sliding_window", False)
        settings = super().import_checkpoint(config, weights) | import_sections(config, cls.usual_sections)
        if "vision_config" in config:
            vision = Settings(config.get("vision_config", dict), config.source)
            settings["n_deepstack_layers"] = len(vision.list_of("deepstack_visual_indexes", int, [8, 16, 24]))
        return settings


def import_qwen_experts(config: Settings, weights: dict[str, Weight], normalizes: bool) -> dict[str, Any]:
    """Which layers are dense shows in the weights."""
    drop_single_axes(weights, "ffn_gate_inp_shexp")
    settings = import_experts(config, weights, "num_experts", "num_local_experts")
    return settings | {"expert_weights_norm": config.get("norm_topk_prob", bool, normalizes)}


class Qwen3MoECheckpoint(Qwen3Checkpoint):
    model_type = "qwen3_moe"
    config_defaults: ClassVar[dict[str, Any]] = Qwen2Checkpoint.config_defaults | {"num_key_value_heads": 4}
    renames: ClassVar[dict[str, str | None]] = Qwen3Checkpoint.renames | EXPERT_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, False)

    @classmethod
    def sliding_layers(cls, config: Settings, n_layers: int) -> list[bool]:
        config.require("layer_types", ["sliding_attention"] * n_layers)
        return [True] * n_layers


class Qwen3VLMoECheckpoint(Qwen3MoECheckpoint, Qwen3VLCheckpoint):
    model_type = "qwen3_vl_moe_text"
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 16, "rope_theta": 5e5}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("norm_topk_prob", True)  # transformers always does it
        width, hidden = config.count("hidden_size"), config.count("moe_intermediate_size")
        shapes = {"ffn_gate_up_exps": (2 * hidden, width), "ffn_down_exps": (width, hidden)}
        for name, weight in weights.items():
            shape = shapes.get(name.removesuffix(".weight").rpartition(".")[2])
            if shape is None or weight.shape[1:] == shape:
                continue
            if weight.shape[1:] == shape[::-1]:  # the published checkpoints have them transposed
                weights[name] = weight.each_rearranged(lambda values: values.swapaxes(1, 2), shape)
        return super().import_checkpoint(config.replace(norm_topk_prob=True), weights)


class Qwen2MoECheckpoint(Qwen2Checkpoint):
    model_type = "qwen2_moe"
    biased = ""
    biased_if: ClassVar[dict[str, str]] = {"qkv_bias": QKV}
    config_defaults: ClassVar[dict[str, Any]] = Qwen2Checkpoint.config_defaults | {
        "num_key_value_heads": 16,
        "qkv_bias": True,
    }
    renames: ClassVar[dict[str, str | None]] = Qwen2Checkpoint.renames | EXPERT_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, False)

    @classmethod
    def sliding_layers(cls, config: Settings, n_layers: int) -> list[bool]:
        if "layer_types" in config:
            return super().sliding_layers(config, n_layers)
        n_first = config.size("max_window_layers", cls.n_full_layers)
        return [number % 2 == 0 and number < n_first for number in range(n_layers)]
