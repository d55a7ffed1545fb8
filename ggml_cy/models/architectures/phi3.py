"""Phi-3 and Phi-4: Llama with fused matrices, and rotary frequencies that depend on the length of the context."""

import dataclasses
import functools
import math
from typing import Any, ClassVar

import numpy as np

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import (
    rotary_settings,
)


class Phi3(Llama):
    name = "phi3"
    pairing = "halves"
    rotated_share = 1.0
    config_defaults: ClassVar[dict[str, Any]] = {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}
    renames: ClassVar[dict[str, str | None]] = Llama.renames | {
        r"layers\.(\d+)\.self_attn\.qkv_proj": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.mlp\.gate_up_proj": r"blk.\1.ffn_up",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        self.rotary, window = parts.rotary(self.pairing), parts.uniform_window()
        self.short_context = self.context_length
        self.long_rotary = self.rotary
        if "rope_factors_long.weight" in parts.weights:
            n_pairs = (self.rotary.n_dims or self.head_size) // 2
            self.short_context = parts.settings.count("rope.scaling.original_context_length")
            self.rotary, self.long_rotary = (
                dataclasses.replace(
                    self.rotary, freq_factors=parts.weights.take(f"rope_factors_{kind}.weight", n_pairs)
                )
                for kind in ("short", "long")
            )
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=self.rotate, window=window),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.gated_mlp(layer, "silu"),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        return self.rotary(x, positions)

    def _choose_context(self, wanted: int | None) -> int:
        """The long frequencies serve short texts less well, so they are used only where a long context is asked for."""
        if wanted is not None and wanted > self.short_context:
            self.rotary = self.long_rotary
        return min(super()._choose_context(None), self.short_context) if wanted is None else wanted

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        given, trained = rotary_settings(config), config.count("original_max_position_embeddings")
        settings: dict[str, Any] = {
            "rope.scaling.original_context_length": trained,
            "attention.sliding_window": config.size("sliding_window", 0),
        }
        if "long_factor" in given:
            given.require("rope_type", "longrope", "su", "yarn")  # older configs have the last two
            for kind in ("short", "long"):
                listed = given.get(f"{kind}_factor", list)
                factors = [
                    Settings({f"{kind}_factor": one}, config.source).positive(f"{kind}_factor") for one in listed
                ]
                weights[f"rope_factors_{kind}.weight"] = Weight(
                    (len(factors),), "f32", functools.partial(np.array, factors)
                )
            factor = given.positive("factor", config.count("max_position_embeddings") / trained)
            magnitude = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(trained, 2)))
            settings["rope.scaling.attn_factor"] = given.positive("attention_factor", magnitude)
            config = config.replace(rope_scaling=None, rope_parameters={**given.values, "rope_type": "default"})
        return settings | super().import_checkpoint(config, weights)
