"""SmolLM3: Llama in which every fourth layer has no rotary positions."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.llama import Llama, refuse_sliding_layers
from ggml_cy.models.architectures.parts import Parts

PERIOD = 4  # GGUF has no key for it


class SmolLM3(Llama):
    name = "smollm3"
    ties_output = True
    _config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 4, "rope_theta": 2e6}

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary if number % PERIOD else None),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.gated_mlp(layer, "silu"),
            )
            for number, layer in enumerate(parts.layers, 1)
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        given = config.get("no_rope_layers", list, [])
        config.require("no_rope_layers", [int(number % PERIOD != 0) for number in range(1, len(given) + 1)])
        if not given:
            config.require("no_rope_layer_interval", PERIOD)
        refuse_sliding_layers(config)
        return super().import_checkpoint(config, weights)
