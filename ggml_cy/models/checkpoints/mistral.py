"""The checkpoints of Mistral, Mixtral and Mistral 3."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import rotary_settings
from ggml_cy.models.checkpoints.steps import (
    EXPERT_RENAMES,
    NUMBERED_ROLES,
    import_experts,
    import_sliding_layers,
    import_uniform_window,
    layers_of_type,
)


class MistralCheckpoint(LlamaCheckpoint):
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
        if all(slides):
            return settings | import_uniform_window(config)
        return settings | import_sliding_layers(config, slides)


class MinistralCheckpoint(MistralCheckpoint):
    model_type = "ministral"


class MixtralCheckpoint(MistralCheckpoint):
    model_type = "mixtral"
    has_layer_types = False
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6}
    renames: ClassVar[dict[str, str | None]] = {
        **LlamaCheckpoint.renames,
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


class Mistral3Checkpoint(MistralCheckpoint):
    model_type = "ministral3"
    has_layer_types = False
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        given = rotary_settings(config)
        return super().import_checkpoint(config, weights) | {
            "attention.temperature_scale": given.get("llama_4_scaling_beta", float),
            "rope.scaling.original_context_length": given.count("original_max_position_embeddings"),
        }
