"""SmolLM3: Llama in which every fourth layer has no rotary positions."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.llama import Llama, refuse_sliding_layers
from ggml_cy.models.architectures.parts import Parts

PERIOD = 4  # in files that do not list the layers that rotate


class SmolLM3(Llama):
    name = "smollm3"
    ties_output = True
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 4, "rope_theta": 2e6}

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        blocks = []
        for number, layer in enumerate(parts.layers):
            rotates = parts.is_marked("attention.rope_pattern", number, PERIOD)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    parts.attention(layer, rotary=rotary if rotates else None),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    parts.gated_mlp(layer, "silu"),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        refuse_sliding_layers(config)
        settings = super().import_checkpoint(config, weights)
        if given := config.list_of("no_rope_layers", int, []):  # in spite of its name, 1 means that a layer rotates
            return settings | {"attention.rope_pattern": np.array(given[: settings["block_count"]]) != 0}
        period = config.count("no_rope_layer_interval", PERIOD)
        numbers = np.arange(1, min(settings["block_count"], len(weights)) + 1)
        return settings | {"attention.rope_pattern": numbers % period != 0}
