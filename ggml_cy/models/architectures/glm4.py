"""GLM-4, with rotary positions on half of each head. The dense models have norms before and after each branch."""

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.drafts import read_draft_layer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.glm4 import GLM4Checkpoint, GLM4MoECheckpoint
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING


class GLM4(GLM4Checkpoint, Transformer):
    name = "glm4"

    def build(self, parts: Parts) -> nn.Decoder:
        parts.settings.require("rope.dimension_sections")  # the files of its vision models pair heads differently
        rotary = parts.rotary("adjacent")
        blocks = []
        for layer in parts.layers:
            block = nn.SandwichBlock(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary),
                post_mixer_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, "silu"),
                post_mlp_norm=parts.rms_norm(f"{layer}.post_ffw_norm"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))


class GLM4MoE(GLM4MoECheckpoint, Transformer):
    name = "glm4moe"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        has_qk_norms = "blk.0.attn_q_norm.weight" in parts.weights

        def block(layer: str) -> nn.Block:
            qk_norms = parts.qk_norms(layer) if has_qk_norms else {}
            return nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, **qk_norms),
                mlp_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp=parts.feed_forward(layer, normalize=False, gating=SIGMOID_GATING),
            )

        decoder = nn.Decoder([block(layer) for layer in parts.layers], parts.rms_norm("output_norm"))
        self.draft_layers = read_draft_layer(parts, block, decoder.norm)
        return decoder
