"""OLMo 2 and 3: a norm after each branch and none before, and norms over all of Q and all of K."""

from dataclasses import dataclass

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import Transformer, identity
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.olmo2 import PERIOD, OLMo2Checkpoint, OLMo3Checkpoint
from ggml_cy.nn.attention import Layer


@dataclass(frozen=True, eq=False)
class AcrossHeads(nn.Module):
    """A norm of all of a token's heads together."""

    norm: Layer

    def __call__(self, heads: Tensor) -> Tensor:
        return self.norm(heads.reshape(len(heads), -1)).reshape(heads.shape)


class OLMo2(OLMo2Checkpoint, Transformer):
    name = "olmo2"

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        global_rotary = parts.rotary("halves")
        sliding_base = settings.get("rope.freq_base_swa", float, global_rotary.freq_base)
        sliding_rotary = nn.Rotary("halves", n_dims=global_rotary.n_dims, freq_base=sliding_base)  # never scaled
        has_window = settings.get("attention.sliding_window", int, 0) != 0
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, PERIOD) if has_window else None
            attention = parts.attention(
                layer,
                q_norm=AcrossHeads(parts.rms_norm(f"{layer}.attn_q_norm", self.n_heads * self.head_size)),
                k_norm=AcrossHeads(parts.rms_norm(f"{layer}.attn_k_norm", self.n_kv_heads * self.head_size)),
                rotary=sliding_rotary if window else global_rotary,
                window=window,
            )
            block = nn.SandwichBlock(
                mixer_norm=identity,
                mixer=attention,
                post_mixer_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp_norm=identity,
                mlp=parts.gated_mlp(layer, "silu"),
                post_mlp_norm=parts.rms_norm(f"{layer}.post_ffw_norm"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))


class OLMo3(OLMo3Checkpoint, OLMo2):
    pass
