"""Llama and its relatives: RMSNorm, rotary positions, grouped heads and SwiGLU."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight, regrouped
from ggml_cy.models.architectures.common import Parts, Transformer
from ggml_cy.models.architectures.rotary import import_rotation


class Llama(Transformer):
    name = "llama"
    pairing = "adjacent"
    permutes_heads = True  # if the pairing is adjacent
    renames: ClassVar[dict[str, str | None]] = {
        "embed_tokens": "token_embd",
        "norm": "output_norm",
        "lm_head": "output",
        r"layers\.(\d+)\.input_layernorm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.self_attn\.([qkv])_proj": r"blk.\1.attn_\2",
        r"layers\.(\d+)\.self_attn\.o_proj": r"blk.\1.attn_output",
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.mlp\.(gate|up|down)_proj": r"blk.\1.ffn_\2",
        r".*rotary_emb\.inv_freq": None,
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary(self.pairing)
        window = parts.settings.get("attention.sliding_window", int, 0) or None
        blocks = [
            nn.Block(
                parts.rms_norm(f"{layer}.attn_norm"),
                parts.attention(layer, rotary=rotary, window=window),
                parts.rms_norm(f"{layer}.ffn_norm"),
                parts.gated_mlp(layer, "silu"),
            )
            for layer in parts.layers
        ]
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_act", "silu")
        config.require("use_sliding_window", False)
        n_heads = config.count("num_attention_heads")
        head_size = config.count("head_dim", config.count("hidden_size") // n_heads)
        for name, weight in weights.items():
            if cls.pairing == "adjacent" and cls.permutes_heads and (".attn_q." in name or ".attn_k." in name):
                # transformers rotates each head's two halves together, and GGUF its neighbouring rows.
                weights[name] = regrouped(weight, (-1, 2, head_size // 2, 1), f"{config.source}: {name}")
        return {
            **import_sizes(config),
            "attention.head_count_kv": config.count("num_key_value_heads", n_heads),
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", float, 1e-6),
            **import_rotation(config, head_size, weights),
        }


class Mistral(Llama):
    """In GGUF it is a Llama. llama.cpp ignores the window that the first release has."""

    model_type = "mistral"
    _config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 8, "sliding_window": 4096}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("layer_types")
        window = {"attention.sliding_window": config.count("sliding_window")} if "sliding_window" in config else {}
        return super().import_checkpoint(config, weights) | window


class Qwen2(Llama):
    name = "qwen2"
    pairing = "halves"


def import_sizes(config: Settings) -> dict[str, Any]:
    return {
        "context_length": config.count("max_position_embeddings"),
        "embedding_length": config.count("hidden_size"),
        "feed_forward_length": config.count("intermediate_size"),
        "block_count": config.count("num_hidden_layers"),
        "attention.head_count": config.count("num_attention_heads"),
    }
