"""Muse Glimmer: gated attention between norms, with rotary positions only in the sliding layers."""

import functools
from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._core import Tensor, rms_norm, sigmoid
from ggml_cy.models.architectures.common import Transformer, soft_capped
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.muse import PERIOD, POST_NORM_EPS, MuseGlimmerCheckpoint
from ggml_cy.nn.attention import Layer


@dataclass(frozen=True, eq=False)
class OutputGatedAttention(nn.Attention):
    """What the heads give is multiplied by `sigmoid(gate(x))`."""

    gate: Layer

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        q, k, v = self.project(x)
        mixed = self.attend(q, k, v, step, cache, wanted_only=wanted_only)
        if wanted_only:
            x = x[step.wanted]
        return self.out(mixed * sigmoid(self.gate(x)))


class MuseGlimmer(MuseGlimmerCheckpoint, Transformer):
    name = "muse-glimmer"

    def build(self, parts: Parts) -> nn.Decoder:
        settings, weights = parts.settings, parts.weights
        self.embed = nn.Sequential(self.embed, functools.partial(rms_norm, eps=parts.rms_eps))
        rotary = parts.rotary("adjacent")
        settings.require("rope.freq_base_swa", rotary.freq_base)
        post_eps = settings.get("post_norm_epsilon", float, POST_NORM_EPS)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, PERIOD)
            attention = parts.attention(
                layer,
                kind=OutputGatedAttention,
                gate=weights.linear(f"{layer}.attn_gate", self.n_heads * self.head_size, self.width),
                window=window,
                rotary=rotary if window else None,
                **parts.qk_norms(layer),
            )
            block = nn.SandwichBlock(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=attention,
                post_mixer_norm=weights.rms_norm(f"{layer}.post_attention_norm", self.width, post_eps),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, "silu"),
                post_mlp_norm=weights.rms_norm(f"{layer}.post_ffw_norm", self.width, post_eps),
            )
            blocks.append(block)
        self.logit_scale = settings.positive("logit_scale", 1.0)
        self.logit_cap = settings.get("final_logit_softcapping", float, 0.0)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def logits(self, hidden: Tensor) -> Tensor:
        return soft_capped(self.output(hidden) * self.logit_scale, self.logit_cap)
