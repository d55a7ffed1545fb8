"""ModernBERT: norms before each branch, rotary positions, GEGLU, and a global layer before each run of local ones."""

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy.models.architectures.common import identity
from ggml_cy.models.architectures.encoder import Encoder
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.encoder import MEAN, activation_in
from ggml_cy.models.checkpoints.modernbert import ModernBERTCheckpoint


class ModernBERT(ModernBERTCheckpoint, Encoder):
    name = "modern-bert"
    rank_pooling = MEAN
    rank_activation = "gelu"

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.embedding_norm = parts.layer_norm("token_embd_norm")
        global_rotary = parts.rotary("halves")
        local_rotary = nn.Rotary("halves", freq_base=settings.positive("rope.freq_base_swa", 1e4))
        window = parts.uniform_window()
        period = settings.count("attention.sliding_window_pattern", 3)
        activation = activation_in(settings, "hidden_activation", "gelu")
        blocks = []
        for number, layer in enumerate(parts.layers):
            if number % period == 0:
                attention = parts.attention(layer, rotary=global_rotary)
            else:
                attention = parts.attention(layer, rotary=local_rotary, window=window)
            block = nn.Block(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm") if number > 0 else identity,
                mixer=attention,
                mlp_norm=parts.layer_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, activation),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))

    def embeddings(self, step: nn.Step, token_types: Tensor) -> Tensor:
        return self.embedding_norm(self.embed(step.tokens))
