"""Llama and its relatives: RMSNorm, rotary positions, grouped heads and SwiGLU."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy._core import Tensor, get_rows, rope, silu
from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy.models.checkpoint import Weight
from ggml_cy.models.network import Network, Weights, require_setting
from ggml_cy.models.settings import Settings
from ggml_cy.nn import KVCache, Step


class Block:
    def __init__(self, model: "Llama", weights: Weights, name: str) -> None:
        width, hidden = model.width, model.hidden_width
        self.attention_norm = weights.rms_norm(f"{name}.attn_norm", width, model.eps)
        self.q = weights.linear(f"{name}.attn_q", model.n_heads * model.head_size, width)
        self.k = weights.linear(f"{name}.attn_k", model.n_kv_heads * model.head_size, width)
        self.v = weights.linear(f"{name}.attn_v", model.n_kv_heads * model.head_size, width)
        self.out = weights.linear(f"{name}.attn_output", width, model.n_heads * model.head_size)
        self.mlp_norm = weights.rms_norm(f"{name}.ffn_norm", width, model.eps)
        self.gate = weights.linear(f"{name}.ffn_gate", hidden, width)
        self.up = weights.linear(f"{name}.ffn_up", hidden, width)
        self.down = weights.linear(f"{name}.ffn_down", width, hidden)


class Llama(Network):
    pairing = "adjacent"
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

    def __init__(self, settings: Settings, weights: Weights) -> None:
        super().__init__(settings, weights)
        self.eps = settings.get("attention.layer_norm_rms_epsilon", float)
        self.blocks = [Block(self, weights, f"blk.{i}") for i in range(self.n_layers)]
        self.norm = weights.rms_norm("output_norm", self.width, self.eps)

        scaling = settings.get("rope.scaling.type", str, "linear")
        if scaling not in ("none", "linear", "yarn"):
            raise UnsupportedError(f"{settings.source}: rotary scaling {scaling!r} is not supported")
        n_dims = settings.count("rope.dimension_count", self.head_size)
        trained = settings.count("rope.scaling.original_context_length", self.context_length)
        self.rotation: dict[str, Any] = {
            "pairing": self.pairing,
            "n_dims": n_dims,
            "freq_base": settings.get("rope.freq_base", float, 10000.0),
            "freq_scale": 1 if scaling == "none" else 1 / (settings.get("rope.scaling.factor", float, 1.0) or 1),
            "freq_factors": weights.optional("rope_freqs.weight", n_dims // 2),
            "yarn_context": trained if scaling == "yarn" else None,
            "attn_factor": settings.get("rope.scaling.attn_factor", float, 1.0),
        }

    def __call__(self, step: Step, caches: Sequence[KVCache]) -> Tensor:
        x = get_rows(self.embedding, step.tokens)
        for block, cache in zip(self.blocks, caches, strict=True):
            is_last = block is self.blocks[-1]
            h = block.attention_norm(x)
            q = rope(self.heads(block.q(h)), step.positions, **self.rotation)
            k = rope(self.heads(block.k(h)), step.positions, **self.rotation)
            mixed = cache.attend(q, k, self.heads(block.v(h)), step, wanted_only=is_last)
            x = (x[step.wanted] if is_last else x) + block.out(mixed)
            h = block.mlp_norm(x)
            x = x + block.down(silu(block.gate(h)) * block.up(h))
        return self.output(self.norm(x))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        require_setting(config, "hidden_act", "silu")
        require_setting(config, "use_sliding_window", False)
        n_heads = config.count("num_attention_heads")
        head_size = config.count("head_dim", config.count("hidden_size") // n_heads)
        for name, weight in weights.items():
            if cls.pairing == "adjacent" and (".attn_q." in name or ".attn_k." in name):
                if not weight.shape or weight.shape[0] % head_size or head_size % 2:
                    raise FormatError(f"{config.source}: {name} does not hold whole heads of size {head_size}")
                weights[name] = pair_neighbours(weight, head_size)
        return {
            "context_length": config.count("max_position_embeddings"),
            "embedding_length": config.count("hidden_size"),
            "feed_forward_length": config.count("intermediate_size"),
            "block_count": config.count("num_hidden_layers"),
            "attention.head_count": n_heads,
            "attention.head_count_kv": config.count("num_key_value_heads", n_heads),
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", float, 1e-6),
            **import_rotation(config, head_size, weights),
        }


class Qwen2(Llama):
    pairing = "halves"


def pair_neighbours(weight: Weight, head_size: int) -> Weight:
    """transformers rotates each head's two halves together, and GGUF its neighbouring rows."""
    halves = (-1, 2, head_size // 2, *weight.shape[1:])
    return weight.rearranged(lambda values: values.reshape(halves).swapaxes(1, 2), weight.shape)


def import_rotation(config: Settings, head_size: int, weights: dict[str, Weight]) -> dict[str, Any]:
    given = Settings(config.get("rope_parameters", dict, config.get("rope_scaling", dict, {})), config.source)
    base = given.get("rope_theta", float, config.get("rope_theta", float, 10000.0))
    kind = given.get("rope_type", str, given.get("type", str, "default"))
    settings: dict[str, Any] = {"rope.dimension_count": head_size, "rope.freq_base": base}
    if kind in ("linear", "yarn"):
        for key, default in {"beta_fast": 32, "beta_slow": 1, "attention_factor": None, "mscale": None}.items():
            require_setting(given, key, default)
        trained = given.count("original_max_position_embeddings", config.count("max_position_embeddings"))
        settings["rope.scaling.type"], settings["rope.scaling.factor"] = kind, given.get("factor", float)
        settings["rope.scaling.original_context_length"] = trained
    elif kind == "llama3":
        # Pairs that turn often within the trained length keep their frequency; slow ones are slowed by the factor.
        turns = given.count("original_max_position_embeddings") / (
            2 * math.pi * base ** (np.arange(0, head_size, 2) / head_size)
        )
        kept = np.interp(turns, [given.get("low_freq_factor", float), given.get("high_freq_factor", float)], [0, 1])
        factors = 1 / (kept + (1 - kept) / given.get("factor", float))
        weights["rope_freqs.weight"] = Weight(factors.shape, "f32", lambda: factors)
    elif kind != "default":
        raise UnsupportedError(f"{config.source}: rotary scaling {kind!r} is not supported")
    return settings
