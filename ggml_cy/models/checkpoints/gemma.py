"""The checkpoints of Gemma 2 and 3, whose norms are stored less 1."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import split_by_kind
from ggml_cy.models.checkpoints.steps import QK_NORM_RENAMES, add_one, import_window


class Gemma2Checkpoint(LlamaCheckpoint):
    permutes_heads = False
    ties_output = True
    period = 2  # the last layer of each is global
    has_own_period = False  # in config.json
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 256,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    renames: ClassVar[dict[str, str | None]] = LlamaCheckpoint.renames | {
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.pre_feedforward_layernorm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.post_feedforward_layernorm": r"blk.\1.post_ffw_norm",
    }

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


class Gemma3Checkpoint(Gemma2Checkpoint):
    model_type = "gemma3_text"
    period = 6
    has_own_period = True
    config_defaults: ClassVar[dict[str, Any]] = Gemma2Checkpoint.config_defaults | {
        "attn_logit_softcapping": None,
        "final_logit_softcapping": 0.0,
        "rope_theta": 1e6,
        "num_attention_heads": 8,
        "max_position_embeddings": 131072,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma2Checkpoint.renames | QK_NORM_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("attn_logit_softcapping")
        config, base = split_by_kind(config, config.positive("rope_local_base_freq", 1e4))
        return super().import_checkpoint(config, weights) | {"rope.freq_base_swa": base}
