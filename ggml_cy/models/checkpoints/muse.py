"""The checkpoints of Muse Glimmer."""

import functools
from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.gemma import Gemma2Checkpoint
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.steps import (
    add_one,
    import_window,
    layers_of_type,
)

PERIOD = 4
POST_NORM_EPS = 1e-8


class MuseGlimmerCheckpoint(LlamaCheckpoint):
    model_type = "muse_glimmer_text"
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 128,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "sliding_window": 2048,
        "final_logit_softcapping": 20.0,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma2Checkpoint.renames | {
        r"layers\.(\d+)\.self_attn\.gate_proj": r"blk.\1.attn_gate"
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {"attn_gate": "self_attn.gate_proj"}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_activation", "silu")
        add_one(weights, r"blk\..*norm\.weight")
        settings = super().import_checkpoint(config, weights) | import_window(config, PERIOD)
        if "layer_rope_theta" in config:
            slides = layers_of_type(config, "sliding_attention")
            config.require("layer_rope_theta", [settings["rope.freq_base"] * is_sliding for is_sliding in slides])

        # The checkpoint's norms of Q and K have no weights, and Q has a factor.
        size, gains = settings["attention.key_length"], {"q": config.positive("qk_scale_factor"), "k": 1.0}
        for name in [name for name in weights if name.endswith(".attn_q.weight")]:
            for part, gain in gains.items():
                weights[name.replace("attn_q", f"attn_{part}_norm")] = Weight(
                    (size,), "f32", functools.partial(np.full, size, gain)
                )
        return settings | {
            "logit_scale": config.positive("output_multiplier"),
            "final_logit_softcapping": config.get("final_logit_softcapping", float, 0.0),
            "post_norm_epsilon": config.get("post_norm_eps", float, POST_NORM_EPS),
        }
