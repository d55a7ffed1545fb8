"""Muse Glimmer: gated attention between norms, with rotary positions only in the sliding layers."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, rms_norm
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    AdaptedAttention,
    chain,
    followed_by,
    gated_by,
    soft_capped,
)
from ggml_cy.models.architectures.gemma import Gemma2
from ggml_cy.models.architectures.importing import (
    add_one,
    import_window,
    layers_of_type,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.nn.attention import Layer

PERIOD = 4
POST_NORM_EPS = 1e-8


def gated(gate: Layer, attention: nn.Attention, x: Tensor, step: nn.Step, rows: Layer) -> nn.Attention:
    return gated_by(attention, gate(rows(x)))


class MuseGlimmer(Llama):
    name, model_type = "muse-glimmer", "muse_glimmer_text"
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 128,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "sliding_window": 2048,
        "final_logit_softcapping": 20.0,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma2.renames | {
        r"layers\.(\d+)\.self_attn\.gate_proj": r"blk.\1.attn_gate"
    }

    def build(self, parts: Parts) -> nn.Decoder:
        settings, weights, rotary = parts.settings, parts.weights, parts.rotary(self.pairing)
        settings.require("rope.freq_base_swa", rotary.freq_base)
        self.embed = chain(self.embed, functools.partial(rms_norm, eps=parts.rms_eps))
        self.logit_scale = settings.positive("logit_scale", 1.0)
        self.logit_cap = settings.get("final_logit_softcapping", float, 0.0)
        post_eps = settings.get("post_norm_epsilon", float, POST_NORM_EPS)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, PERIOD)
            attention = parts.attention(
                layer, window=window, rotary=rotary if window else None, **parts.qk_norms(layer)
            )
            attention = followed_by(attention, weights.rms_norm(f"{layer}.post_attention_norm", self.width, post_eps))
            gate = weights.linear(f"{layer}.attn_gate", self.n_heads * self.head_size, self.width)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    AdaptedAttention(attention, functools.partial(gated, gate)),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    chain(
                        parts.gated_mlp(layer, "silu"), weights.rms_norm(f"{layer}.post_ffw_norm", self.width, post_eps)
                    ),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return soft_capped(super().__call__(step, caches) * self.logit_scale, self.logit_cap)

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
