"""Phi as a bare `Network` of plain classes, which have no `Parts` and are not modules."""

from collections.abc import Sequence
from typing import Any, ClassVar

import ggml_cy as gg
from ggml_cy.models import Network, Settings, Weight, Weights
from ggml_cy.nn import KVCache, Step


class Block:
    def __init__(self, model: "Phi", weights: Weights, name: str) -> None:
        width, hidden = model.width, model.hidden_width
        self.model, self.norm = model, weights.layer_norm(f"{name}.attn_norm", width, model.eps)
        self.projections = [weights.linear(f"{name}.attn_{part}", width, width) for part in "qkv"]
        self.out = weights.linear(f"{name}.attn_output", width, width)
        self.up = weights.linear(f"{name}.ffn_up", hidden, width)
        self.down = weights.linear(f"{name}.ffn_down", width, hidden)

    def __call__(self, x: gg.Tensor, step: Step, cache: KVCache) -> gg.Tensor:
        model, h = self.model, self.norm(x)  # (tokens, width)
        q, k, v = (model.heads(projection(h)) for projection in self.projections)
        q, k = (gg.rope(t, step.positions, pairing="halves", n_dims=model.n_dims, freq_base=model.base) for t in (q, k))
        return x + self.out(cache.attend(q, k, v, step)) + self.down(gg.gelu(self.up(h)))


class Phi(Network):
    name, model_type = "phi2", "phi"  # in GGUF, and in config.json
    renames: ClassVar[dict[str, str | None]] = {
        "embed_tokens": "token_embd",
        "final_layernorm": "output_norm",
        "lm_head": "output",
        r"layers\.(\d+)\.input_layernorm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.self_attn\.([qkv])_proj": r"blk.\1.attn_\2",
        r"layers\.(\d+)\.self_attn\.dense": r"blk.\1.attn_output",
        r"layers\.(\d+)\.mlp\.fc1": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.mlp\.fc2": r"blk.\1.ffn_down",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_act", "gelu_new")
        rotary = Settings(config.get("rope_parameters", dict, config.values), config.source)
        head_size = config.count("hidden_size") // config.count("num_attention_heads")
        return {
            "context_length": config.count("max_position_embeddings"),
            "embedding_length": config.count("hidden_size"),
            "feed_forward_length": config.count("intermediate_size"),
            "block_count": config.count("num_hidden_layers"),
            "attention.head_count": config.count("num_attention_heads"),
            "attention.layer_norm_epsilon": config.get("layer_norm_eps", float),
            "rope.dimension_count": int(head_size * rotary.get("partial_rotary_factor", float)),
            "rope.freq_base": rotary.get("rope_theta", float),
        }

    def __init__(self, settings: Settings, weights: Weights) -> None:
        super().__init__(settings, weights)  # reads the sizes, the embedding and the output matrix
        self.eps = settings.get("attention.layer_norm_epsilon", float)
        self.n_dims, self.base = settings.count("rope.dimension_count"), settings.get("rope.freq_base", float, 1e4)
        self.blocks = [Block(self, weights, f"blk.{i}") for i in range(self.n_layers)]
        self.norm = weights.layer_norm("output_norm", self.width, self.eps)

    def __call__(self, step: Step, caches: Sequence[KVCache]) -> gg.Tensor:
        x = gg.get_rows(self.embedding, step.tokens)
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, step, cache)
        return self.output(self.norm(x[step.wanted]))
