"""The checkpoints of GLM-4 and its MoEs."""

from typing import Any, ClassVar

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.deepseek import DeepSeek3Checkpoint
from ggml_cy.models.checkpoints.llama import QKV, LlamaCheckpoint
from ggml_cy.models.checkpoints.steps import EXPERT_RENAMES, QK_NORM_RENAMES


class GLM4Checkpoint(LlamaCheckpoint):
    permutes_heads = False  # the checkpoint pairs neighbours already
    rotated_share = 0.5
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": QKV}
    config_defaults: ClassVar[dict[str, Any]] = {
        "attention_bias": True,
        "head_dim": 128,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1.5625e-7,
    }
    renames: ClassVar[dict[str, str | None]] = LlamaCheckpoint.renames | {
        r"layers\.(\d+)\.mlp\.gate_up_proj": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.post_self_attn_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.post_mlp_layernorm": r"blk.\1.post_ffw_norm",
    }
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {"ffn_up": "mlp.gate_up_proj"}


class GLM4MoECheckpoint(LlamaCheckpoint):
    model_type = "glm4_moe"
    runs_draft_layer = True
    permutes_heads = False
    rotated_share = 0.5
    biased_if = GLM4Checkpoint.biased_if
    config_defaults: ClassVar[dict[str, Any]] = DeepSeek3Checkpoint.config_defaults | {
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
    }
    renames: ClassVar[dict[str, str | None]] = {
        **LlamaCheckpoint.renames,
        **EXPERT_RENAMES,
        **QK_NORM_RENAMES,
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if config.get("use_qk_norm", bool, False) != ("blk.0.attn_q_norm.weight" in weights):
            raise FormatError(f"{config.source}: use_qk_norm does not agree with the checkpoint's tensors")
        return super().import_checkpoint(config, weights) | DeepSeek3Checkpoint.import_experts(config, weights)
