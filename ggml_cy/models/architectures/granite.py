"""Granite: Llama with factors on its embeddings, attention scores, residual branches and logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._core import Tensor
from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import Parts, chain
from ggml_cy.models.architectures.llama import Llama

FACTORS = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


class Granite(Llama):
    name = "granite"

    def build(self, parts: Parts) -> nn.Decoder:
        settings, rotary = parts.settings, parts.rotary(self.pairing)
        settings.require("rope.scaling.finetuned", True)  # in this family, false turns rotary positions off
        self.embed = nn.Embedding(self.embedding, settings._positive("embedding_scale", 1.0))
        self.logit_divisor = settings._positive("logit_scale")
        score_scale = settings._positive("attention.scale", self.head_size**-0.5)
        residual_scale = settings._positive("residual_scale", 1.0)

        def scaled(x: Tensor) -> Tensor:
            return x * residual_scale

        blocks = []
        for layer in parts.layers:
            attention = parts.attention(layer, rotary=rotary, scale=score_scale)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    dataclasses.replace(attention, out=chain(attention.out, scaled)),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    chain(parts.gated_mlp(layer, "silu"), scaled),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return super().__call__(step, caches) / self.logit_divisor

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        factors = {ours: config._positive(theirs, 1.0) for ours, theirs in FACTORS.items()}
        return super().import_checkpoint(config, weights) | factors


class Granite4(Granite):
    """The checkpoints of Granite 4 that have neither experts nor Mamba layers."""

    model_type = "granitemoehybrid"
    _config_defaults: ClassVar[dict[str, Any]] = {"shared_intermediate_size": 1024}
    renames: ClassVar[dict[str, str | None]] = Granite.renames | {
        r"layers\.(\d+)\.shared_mlp\.input_linear": r"blk.\1.ffn_gate_up",
        r"layers\.(\d+)\.shared_mlp\.output_linear": r"blk.\1.ffn_down",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if config.values.get("position_embedding_type") != "rope":
            raise UnsupportedError(f"{config.source}: position_embedding_type must be 'rope'")
        hidden = config.count("shared_intermediate_size")
        for name in [name for name in weights if ".ffn_gate_up." in name]:
            both = weights.pop(name)
            if both.shape[:1] != (2 * hidden,):
                raise FormatError(f"{config.source}: {name} should have {2 * hidden} rows, got shape {both.shape}")
            shape = (hidden, *both.shape[1:])
            weights[name.replace("gate_up", "gate")] = both.rearranged(lambda rows: rows[:hidden], shape)
            weights[name.replace("gate_up", "up")] = both.rearranged(lambda rows: rows[hidden:], shape)
        return super().import_checkpoint(config, weights) | {"feed_forward_length": hidden}
