"""OLMo 2 and 3: a norm after each branch and none before, and norms over all of Q and all of K."""

import dataclasses
from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    chain,
    identity,
    with_separate_projections,
)
from ggml_cy.models.architectures.importing import (
    QK_NORM_RENAMES,
    import_window,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import (
    split_by_kind,
)

PERIOD = 4  # in OLMo 3, the last layer of each is global
USUAL_BASE = 5e5  # of its rotary positions


class OLMo2(Llama):
    name = "olmo2"
    pairing = "halves"
    config_defaults: ClassVar[dict[str, Any]] = {"rms_norm_eps": 1e-5}
    renames: ClassVar[dict[str, str | None]] = (
        Llama.renames
        | QK_NORM_RENAMES
        | {
            r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
            r"layers\.(\d+)\.post_feedforward_layernorm": r"blk.\1.post_ffw_norm",
        }
    )

    def build(self, parts: Parts) -> nn.Decoder:
        settings, rotary = parts.settings, parts.rotary(self.pairing)
        sliding_base = settings.get("rope.freq_base_swa", float, rotary.freq_base)
        unscaled = nn.Rotary(self.pairing, n_dims=rotary.n_dims, freq_base=sliding_base)
        blocks = []
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, PERIOD) if settings.get("attention.sliding_window", int, 0) else None
            attention = parts.attention(layer, window=window, rotary=unscaled if window else rotary)
            q, k, v = with_separate_projections(attention).projections
            q = chain(q, parts.rms_norm(f"{layer}.attn_q_norm", self.n_heads * self.head_size))
            k = chain(k, parts.rms_norm(f"{layer}.attn_k_norm", self.n_kv_heads * self.head_size))
            out = chain(attention.out, parts.rms_norm(f"{layer}.post_attention_norm"))
            mlp = chain(parts.gated_mlp(layer, "silu"), parts.rms_norm(f"{layer}.post_ffw_norm"))
            blocks.append(
                nn.Block(identity, dataclasses.replace(attention, projections=[q, k, v], out=out), identity, mlp)
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))


class OLMo3(OLMo2):
    model_type = "olmo3"
    config_defaults: ClassVar[dict[str, Any]] = {
        "rms_norm_eps": 1e-5,
        "sliding_window": 4096,
        "rope_theta": USUAL_BASE,
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if not config.get("rope_parameters", dict, {}).get("sliding_attention"):
            config.require("rope_theta", USUAL_BASE)  # transformers 4 gave it to the sliding layers too, and 5 does not
        config, sliding_base = split_by_kind(config, USUAL_BASE)
        settings = super().import_checkpoint(config, weights)
        return settings | import_window(config, PERIOD) | {"rope.freq_base_swa": sliding_base}
