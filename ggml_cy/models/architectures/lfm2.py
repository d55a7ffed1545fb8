"""LFM2: gated short convolutions, with attention in a few layers."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.lfm2 import LFM2Checkpoint, LFM2MoECheckpoint
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING
from ggml_cy.nn.blocks import Stateful


class LFM2(LFM2Checkpoint, Transformer):
    name = "lfm2"
    takes_pictures = True

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        window = parts.uniform_window()
        blocks = []
        for layer in parts.layers:
            mixer: Stateful
            if parts.has_keys(layer):
                mixer = parts.attention(layer, rotary=rotary, window=window, **parts.qk_norms(layer))
            else:
                mixer = self.convolution(parts, f"{layer}.shortconv")
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=mixer,
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer, gating=SIGMOID_GATING),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("token_embd_norm"))  # in spite of its name, it comes last

    def convolution(self, parts: Parts, name: str) -> nn.ShortConv:
        weights = parts.weights
        n_taps = parts.settings.count("shortconv.l_cache")
        return nn.ShortConv(
            weights.linear(f"{name}.in_proj", 3 * self.width, self.width),
            weights.linear(f"{name}.out_proj", self.width, self.width),
            conv_weight=weights.take(f"{name}.conv.weight", self.width, n_taps),
            conv_bias=weights.optional(f"{name}.conv.bias", self.width),
        )


class LFM2MoE(LFM2MoECheckpoint, LFM2):
    name = "lfm2moe"
