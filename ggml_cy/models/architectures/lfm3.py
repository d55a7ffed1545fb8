"""LFM3: LFM2 with a norm after each branch, a gate on each head, and a window in every other layer that attends."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._core import Tensor, sigmoid
from ggml_cy.models.architectures.lfm2 import LFM2
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.lfm3 import LFM3Checkpoint
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.blocks import Stateful


@dataclass(frozen=True, eq=False)
class HeadGatedAttention(nn.Attention):
    """`gate` gives a number for each head. What that head has attended to is multiplied by its sigmoid."""

    _: KW_ONLY
    gate: Layer

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        q, k, v = self.project(x)
        mixed = self.attend(q, k, v, step, cache, wanted_only=wanted_only)
        gates = sigmoid(self.gate(x[step.wanted] if wanted_only else x))  # (rows, heads)
        heads = mixed.reshape(len(mixed), self.n_heads, -1) * gates[..., None]
        return self.out(heads.reshape(mixed.shape))


class LFM3(LFM3Checkpoint, LFM2):
    name = "lfm3"
    takes_pictures = False

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        sliding_base = parts.settings.positive("rope.freq_base_swa", rotary.freq_base)
        sliding_rotary = nn.Rotary("halves", n_dims=rotary.n_dims, freq_base=sliding_base)
        blocks = []
        for number, layer in enumerate(parts.layers):
            mixer: Stateful
            if parts.has_keys(layer):
                window = parts.optional_window(number, all_slide=True)
                mixer = self.attention(parts, layer, sliding_rotary if window else rotary, window)
            else:
                mixer = self.convolution(parts, f"{layer}.shortconv")
            blocks.append(self.block(parts, layer, mixer))
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary, window: int | None) -> nn.Attention:
        options = {"rotary": rotary, "window": window, **parts.qk_norms(layer)}
        if f"{layer}.attn_gate.weight" not in parts.weights:
            return parts.attention(layer, **options)
        n_heads, _ = parts.head_counts(layer)
        gate = parts.weights.linear(f"{layer}.attn_gate", n_heads, self.width)
        return parts.attention(layer, kind=HeadGatedAttention, gate=gate, **options)

    def block(self, parts: Parts, layer: str, mixer: Stateful) -> Stateful:
        mixer_norm = parts.rms_norm(f"{layer}.attn_norm")
        mlp_norm = parts.rms_norm(f"{layer}.ffn_norm")
        mlp = parts.gated_mlp(layer, "silu")
        if f"{layer}.post_ffw_norm.weight" not in parts.weights:
            return nn.Block(mixer_norm, mixer, mlp_norm, mlp)
        return nn.SandwichBlock(
            mixer_norm=mixer_norm,
            mixer=mixer,
            post_mixer_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
            mlp_norm=mlp_norm,
            mlp=mlp,
            post_mlp_norm=parts.rms_norm(f"{layer}.post_ffw_norm"),
        )
