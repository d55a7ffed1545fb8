"""The checkpoints of GPT-2, whose matrices are stored transposed."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.base import TransformerCheckpoint
from ggml_cy.models.checkpoints.steps import import_activation


def import_sizes(config: Settings, activation: str) -> dict[str, Any]:
    """The settings that GPT-J and StarCoder name as GPT-2 does."""
    config.require("scale_attn_weights", True)
    config.require("add_cross_attention", False)
    return {
        "context_length": config.count("n_positions"),
        "embedding_length": config.count("n_embd"),
        "feed_forward_length": config.count("n_inner", 4 * config.count("n_embd")),
        "block_count": config.count("n_layer"),
        "attention.head_count": config.count("n_head"),
        "attention.layer_norm_epsilon": config.get("layer_norm_epsilon", float, 1e-5),
        **import_activation(config, "activation_function", activation),
    }


class GPT2Checkpoint(TransformerCheckpoint):
    ties_output = True
    biased = r"(attn|ffn)_\w+|output_norm"
    renames: ClassVar[dict[str, str | None]] = {
        "wte": "token_embd",
        "wpe": "position_embd",
        "ln_f": "output_norm",
        "lm_head": "output",
        r"h\.(\d+)\.ln_1": r"blk.\1.attn_norm",
        r"h\.(\d+)\.attn\.c_attn": r"blk.\1.attn_qkv",
        r"h\.(\d+)\.attn\.c_proj": r"blk.\1.attn_output",
        r"h\.(\d+)\.ln_2": r"blk.\1.ffn_norm",
        r"h\.(\d+)\.mlp\.c_fc": r"blk.\1.ffn_up",
        r"h\.(\d+)\.mlp\.c_proj": r"blk.\1.ffn_down",
        r"(h\.\d+\.attn\.)?(masked_)?bias": None,  # the causal mask, saved as a buffer
    }
    peft_layers = "transformer.h"
    peft_modules: ClassVar[dict[str, str]] = {
        "attn_qkv": "attn.c_attn",
        "attn_output": "attn.c_proj",
        "ffn_up": "mlp.c_fc",
        "ffn_down": "mlp.c_proj",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("scale_attn_by_inverse_layer_idx", False)
        for name, weight in weights.items():
            if name.startswith("blk.") and len(weight.shape) == 2:  # saved as (inputs, outputs)
                weights[name] = weight.rearranged(np.transpose, weight.shape[::-1])
        return import_sizes(config, "gelu_new")
