"""Gemma 2 and 3: norms before and after each branch, a GELU gate, and sliding layers between the global ones."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    chain,
    followed_by,
    soft_capped,
)
from ggml_cy.models.architectures.importing import (
    QK_NORM_RENAMES,
    add_one,
    import_window,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import (
    split_by_kind,
)


class Gemma2(Llama):
    name = "gemma2"
    pairing = "halves"
    ties_output = True
    period = 2  # the last layer of each is global
    has_own_period = False  # in config.json
    n_layers_of_27b = 46
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 256,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    renames: ClassVar[dict[str, str | None]] = Llama.renames | {
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.pre_feedforward_layernorm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.post_feedforward_layernorm": r"blk.\1.post_ffw_norm",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        settings, rotary = parts.settings, parts.rotary(self.pairing)
        self.embed = nn.Embedding(self.embedding, self.width**0.5)
        self.logit_cap = settings.get("final_logit_softcapping", float, self.config_defaults["final_logit_softcapping"])
        # The largest model scales its scores differently, which files from llama.cpp do not record.
        size = self.width / self.n_heads if self.n_layers == self.n_layers_of_27b else self.head_size
        scale = settings.positive("attention.scale", size**-0.5)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, self.period)
            attention = parts.attention(layer, window=window, scale=scale, **self.options(parts, layer, window, rotary))
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    followed_by(attention, parts.rms_norm(f"{layer}.post_attention_norm")),
                    parts.rms_norm(f"{layer}.ffn_norm"),
                    chain(parts.gated_mlp(layer, "gelu"), parts.rms_norm(f"{layer}.post_ffw_norm")),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def options(self, parts: Parts, layer: str, window: int | None, rotary: nn.Rotary) -> dict[str, Any]:
        """Of a layer's attention."""
        parts.settings.require("rope.freq_base_swa", rotary.freq_base)
        return {"rotary": rotary, "softcap": parts.settings.get("attn_logit_softcapping", float, 50.0)}

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        return soft_capped(super().__call__(step, caches), self.logit_cap)

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_activation", "gelu_pytorch_tanh")
        config.require("use_bidirectional_attention", False)
        add_one(weights, r"norm\.weight")
        settings = super().import_checkpoint(config.replace(hidden_act=None), weights)
        return settings | {
            "attention.scale": config.positive("query_pre_attn_scalar") ** -0.5,
            "attn_logit_softcapping": config.get("attn_logit_softcapping", float, 0.0),
            "final_logit_softcapping": config.get("final_logit_softcapping", float, 0.0),
            **import_window(config, cls.period, has_own_period=cls.has_own_period),
        }


class Gemma3(Gemma2):
    """It has norms on Q and K in place of the soft caps, and its sliding layers have their own rotary base."""

    name, model_type = "gemma3", "gemma3_text"
    period = 6
    has_own_period = True
    n_layers_of_27b = 62
    config_defaults: ClassVar[dict[str, Any]] = Gemma2.config_defaults | {
        "attn_logit_softcapping": None,
        "final_logit_softcapping": 0.0,
        "rope_theta": 1e6,
        "num_attention_heads": 8,
        "max_position_embeddings": 131072,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma2.renames | QK_NORM_RENAMES

    def options(self, parts: Parts, layer: str, window: int | None, rotary: nn.Rotary) -> dict[str, Any]:
        sliding_base = parts.settings.positive("rope.freq_base_swa", 1e4)
        sliding = nn.Rotary(self.pairing, n_dims=rotary.n_dims, freq_base=sliding_base)
        return {"rotary": sliding if window else rotary, **parts.qk_norms(layer)}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("attn_logit_softcapping")
        config, base = split_by_kind(config, config.positive("rope_local_base_freq", 1e4))
        return super().import_checkpoint(config, weights) | {"rope.freq_base_swa": base}
