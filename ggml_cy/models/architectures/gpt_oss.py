"""gpt-oss: experts with biases and a clamped gate, attention sinks, and a window in every other layer."""

import functools
from dataclasses import replace

from ggml_cy import nn
from ggml_cy._core import swiglu_oai
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gpt_oss import ALPHA, LIMIT, PERIOD, GPTOSSCheckpoint


class GPTOSS(GPTOSSCheckpoint, Transformer):
    name = "gpt-oss"

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        rotary = parts.rotary("halves", rounds_ramp=False)
        settings.require("rope.freq_base_swa", rotary.freq_base)
        # These two keys are our own.
        alpha = settings.get("swiglu_alpha", float, ALPHA)
        limit = settings.positive("swiglu_limit", LIMIT)
        gating = functools.partial(swiglu_oai, alpha=alpha, limit=limit)
        blocks = []
        for number, layer in enumerate(parts.layers):
            sinks = parts.weights.take(f"{layer}.attn_sinks.weight", self.n_heads)
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, window=parts.window(number, PERIOD), sinks=sinks),
                mlp_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp=replace(parts.experts(layer, "silu"), gating=gating),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))
