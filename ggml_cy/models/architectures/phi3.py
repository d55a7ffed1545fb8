"""Phi-3 and Phi-4: Llama with fused matrices, and rotary frequencies that depend on the length of the context."""

from dataclasses import replace

from ggml_cy import nn
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.phi3 import Phi3Checkpoint


class Phi3(Phi3Checkpoint, Transformer):
    name = "phi3"

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        self.short_context = self.context_length
        self.long_rotary = rotary
        if "rope_factors_long.weight" in parts.weights:
            n_pairs = (rotary.n_dims or self.head_size) // 2
            self.short_context = parts.settings.count("rope.scaling.original_context_length")
            self.long_rotary = replace(rotary, freq_factors=parts.weights.take("rope_factors_long.weight", n_pairs))
            rotary = replace(rotary, freq_factors=parts.weights.take("rope_factors_short.weight", n_pairs))

        window = parts.uniform_window()
        blocks = []
        for layer in parts.layers:
            block = nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary, window=window),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.gated_mlp(layer, "silu"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def choose_context(self, wanted: int | None) -> int:
        """The long frequencies serve short texts less well, so they are used only where a long context is asked for."""
        if wanted is None:
            return min(super().choose_context(None), self.short_context)
        if wanted > self.short_context:
            self.decoder = self.decoder.replaced({"blocks.0.mixer.rotary": self.long_rotary})  # which all layers share
        return wanted
