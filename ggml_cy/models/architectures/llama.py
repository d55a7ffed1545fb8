"""Llama and Qwen2: RMSNorm, rotary positions, grouped heads and SwiGLU."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint, Qwen2Checkpoint, Qwen2VLCheckpoint, Qwen25VLCheckpoint


class Llama(LlamaCheckpoint, Transformer):
    name = "llama"
    takes_pictures = True

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = self.read_rotary(parts)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.optional_window(number, all_slide=True)
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, window=window),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def read_rotary(self, parts: Parts) -> nn.Rotary:
        return parts.rotary("adjacent")


class Qwen2(Qwen2Checkpoint, Llama):
    name = "qwen2"
    takes_pictures = False

    def read_rotary(self, parts: Parts) -> nn.Rotary:
        return parts.rotary("halves")


class Qwen2VL(Qwen2VLCheckpoint, Qwen2):
    name = "qwen2vl"
    takes_pictures = has_position_axes = True

    def read_rotary(self, parts: Parts) -> nn.Rotary:
        return parts.rotary_in_sections(self.usual_sections, interleaved=False)


class Qwen25VL(Qwen25VLCheckpoint, Qwen2VL):
    pass
