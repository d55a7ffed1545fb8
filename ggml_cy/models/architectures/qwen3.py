"""Qwen3, which is Llama with a norm on each head of Q and K, and the Qwen models with experts."""

from collections.abc import Sequence
from typing import Any

from ggml_cy import nn
from ggml_cy._core import Tensor, where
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


class DeepStackDecoder(nn.Decoder):
    """A picture's token has further rows from the encoder. Row 1 is added to what layer 0 gives, and so on."""

    def __call__(self, x: Tensor, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        pictures = step.pictures
        if pictures is None:
            return super().__call__(x, step, caches)
        for number, (block, cache) in enumerate(zip(self.blocks, caches, strict=True)):
            is_last = number == len(self.blocks) - 1
            x = block(x, step, cache, wanted_only=is_last)
            if number + 1 < pictures.rows.shape[1]:
                mask, rows = pictures.mask, pictures.rows[:, number + 1]
                if is_last:
                    mask, rows = mask[step.wanted], rows[step.wanted]
                x = where(mask, x + rows, x)
        return self.norm(x)


class Qwen3VL(Qwen3VLCheckpoint, Qwen3):
    name = "qwen3vl"
    takes_pictures = has_position_axes = True

    def build(self, parts: Parts) -> nn.Decoder:
        self.n_deepstack_layers = None  # Ollama's files do not say
        if "n_deepstack_layers" in parts.settings:
            self.n_deepstack_layers = parts.settings.size("n_deepstack_layers")
        decoder = super().build(parts)
        return DeepStackDecoder(decoder.blocks, decoder.norm)

    def read_rotary(self, parts: Parts) -> nn.Rotary:
        return parts.rotary_in_sections(self.usual_sections, interleaved=True)


Qwen3VLFile = Qwen3VL  # as stored pickles name it


class Qwen3VLMoE(Qwen3VLMoECheckpoint, Qwen3VL):
    name = "qwen3vlmoe"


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
