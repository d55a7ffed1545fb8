"""Qwen3, which is Llama with a norm on each head of Q and K, and the Qwen models with experts."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.qwen3 import (
    Qwen2MoECheckpoint,
    Qwen3Checkpoint,
    Qwen3MoECheckpoint,
    Qwen3VLCheckpoint,
    Qwen3VLMoECheckpoint,
)


class Qwen3(Qwen3Checkpoint, Transformer):
    name = "qwen3"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = self.read_rotary(parts)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.optional_window(number)
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, window=window, **parts.qk_norms(layer)),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def read_rotary(self, parts: Parts) -> nn.Rotary:
        return parts.rotary("halves")


class Qwen3MoE(Qwen3MoECheckpoint, Qwen3):
    name = "qwen3moe"


class Qwen3VL(Qwen3VLCheckpoint, Qwen3):
    pass


class Qwen3VLFile(Qwen3):
    """The text model, as llama.cpp names it."""

    name = "qwen3vl"


class Qwen3VLMoE(Qwen3VLMoECheckpoint, Qwen3MoE):
    pass


class Qwen2MoE(Qwen2MoECheckpoint, Transformer):
    name = "qwen2moe"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        blocks = []
        for number, layer in enumerate(parts.layers):
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, window=parts.optional_window(number)),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer, normalize=False),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))
