"""Gemma 2 and 3: norms before and after each branch, a GELU gate, and sliding layers between the global ones."""

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import Transformer, soft_capped
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gemma import Gemma2Checkpoint, Gemma3Checkpoint


class Gemma2(Gemma2Checkpoint, Transformer):
    name = "gemma2"
    n_layers_of_27b = 46
    usual_logit_cap = 30.0

    def build(self, parts: Parts) -> nn.Decoder:
        self.embed = nn.Embedding(self.embedding, self.width**0.5)
        rotary = parts.rotary("halves")
        # The largest model scales its scores differently, which files from llama.cpp do not record.
        size = self.width / self.n_heads if self.n_layers == self.n_layers_of_27b else self.head_size
        scale = parts.settings.positive("attention.scale", size**-0.5)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, self.period)
            block = nn.SandwichBlock(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=self.attention(parts, layer, rotary, window, scale),
                post_mixer_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, "gelu"),
                post_mlp_norm=parts.rms_norm(f"{layer}.post_ffw_norm"),
            )
            blocks.append(block)
        self.logit_cap = parts.settings.get("final_logit_softcapping", float, self.usual_logit_cap)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary, window: int | None, scale: float) -> nn.Attention:
        parts.settings.require("rope.freq_base_swa", rotary.freq_base)
        softcap = parts.settings.get("attn_logit_softcapping", float, 50.0)
        return parts.attention(layer, rotary=rotary, window=window, scale=scale, softcap=softcap)

    def logits(self, hidden: Tensor) -> Tensor:
        return soft_capped(self.output(hidden), self.logit_cap)


class Gemma3(Gemma3Checkpoint, Gemma2):
    """It has norms on Q and K in place of the soft caps, and its sliding layers have their own rotary base.

    In every layer, a picture's tokens see each other both ways.
    """

    name = "gemma3"
    takes_pictures = True
    n_layers_of_27b = 62
    usual_logit_cap = 0.0

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary, window: int | None, scale: float) -> nn.Attention:
        sliding_base = parts.settings.positive("rope.freq_base_swa", 1e4)
        if window is not None:
            rotary = nn.Rotary("halves", n_dims=rotary.n_dims, freq_base=sliding_base)
        return parts.attention(layer, rotary=rotary, window=window, scale=scale, two_way=True, **parts.qk_norms(layer))
