"""The checkpoints of Phi-3 and Phi-4."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import (
    rotary_settings,
)


class Phi3Checkpoint(LlamaCheckpoint):
    permutes_heads = False
    rotated_share = 1.0
    config_defaults: ClassVar[dict[str, Any]] = {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}
    renames: ClassVar[dict[str, str | None]] = LlamaCheckpoint.renames | {
        r"layers\.(\d+)\.self_attn\.qkv_proj": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.mlp\.gate_up_proj": r"blk.\1.ffn_up",
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        "attn_qkv": "self_attn.qkv_proj",
        "ffn_up": "mlp.gate_up_proj",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        given, trained = rotary_settings(config), config.count("original_max_position_embeddings")
        settings: dict[str, Any] = {
            "rope.scaling.original_context_length": trained,
            "attention.sliding_window": config.size("sliding_window", 0),
        }
        if "long_factor" in given:
            given.require("rope_type", "longrope", "su", "yarn")  # older configs have the last two
            for kind in ("short", "long"):
                listed = given.get(f"{kind}_factor", list)
                factors = [
                    Settings({f"{kind}_factor": one}, config.source).positive(f"{kind}_factor") for one in listed
                ]
                weights[f"rope_factors_{kind}.weight"] = Weight(
                    (len(factors),), "f32", functools.partial(np.array, factors)
                )
            factor = given.positive("factor", config.count("max_position_embeddings") / trained)
            magnitude = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(trained, 2)))
            settings["rope.scaling.attn_factor"] = given.positive("attention_factor", magnitude)
            config = config.replace(rope_scaling=None, rope_parameters={**given.values, "rope_type": "default"})
        return settings | super().import_checkpoint(config, weights)
