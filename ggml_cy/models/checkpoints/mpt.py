"""The checkpoints of MPT and Replit."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.base import TransformerCheckpoint


class MPTCheckpoint(TransformerCheckpoint):
    ties_output = True
    renames: ClassVar[dict[str, str | None]] = {
        "wte": "token_embd",
        "wpe": "position_embd",
        "norm_f": "output_norm",
        "lm_head": "output",
        r"blocks\.(\d+)\.norm_1": r"blk.\1.attn_norm",
        r"blocks\.(\d+)\.attn\.Wqkv": r"blk.\1.attn_qkv",
        r"blocks\.(\d+)\.attn\.out_proj": r"blk.\1.attn_output",
        r"blocks\.(\d+)\.norm_2": r"blk.\1.ffn_norm",
        r"blocks\.(\d+)\.ffn\.(up|down)_proj": r"blk.\1.ffn_\2",
    }
    peft_layers = "transformer.blocks"
    peft_modules: ClassVar[dict[str, str]] = {
        "attn_qkv": "attn.Wqkv",
        "attn_output": "attn.out_proj",
        "ffn_up": "ffn.up_proj",
        "ffn_down": "ffn.down_proj",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        attention = Settings(config.get("attn_config", dict, {}), config.source)
        for key, supported in {"qk_ln": False, "prefix_lm": False, "rope": False, "softmax_scale": None}.items():
            attention.require(key, supported)
        config.require("logit_scale", None)
        config.require("norm_type", "low_precision_layernorm", "layernorm")
        width, n_heads = config.count("d_model"), config.count("n_heads")
        kind = attention.get("attn_type", str, "multihead_attention")
        if kind == "multihead_attention":
            n_kv_heads = n_heads
        elif kind == "multiquery_attention":
            n_kv_heads = 1
        else:
            n_kv_heads = attention.count("kv_n_heads")
        max_bias = attention.get("alibi_bias_max", float, 8)
        up = weights.get("blk.0.ffn_up.weight")  # transformers ignores expansion_ratio, so the weights are asked

        settings = {
            "context_length": config.count("max_seq_len"),
            "embedding_length": width,
            "feed_forward_length": up.shape[0] if up and up.shape else 4 * width,
            "block_count": config.count("n_layers"),
            "attention.head_count": n_heads,
            "attention.head_count_kv": n_kv_heads,
            "attention.layer_norm_epsilon": config.get("layer_norm_epsilon", float, 1e-5),
            "attention.max_alibi_bias": max_bias if attention.get("alibi", bool, True) else 0.0,
        }
        if clamp := attention.get("clip_qkv", float, 0):
            settings["attention.clamp_kqv"] = clamp
        return settings
