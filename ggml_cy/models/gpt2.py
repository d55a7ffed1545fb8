"""GPT-2: learned positions, LayerNorm and GELU."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy._core import Tensor, gelu, get_rows
from ggml_cy.models.checkpoint import Weight
from ggml_cy.models.network import Network, Weights, require_setting
from ggml_cy.models.settings import Settings
from ggml_cy.nn import KVCache, Step


class Block:
    def __init__(self, model: "GPT2", weights: Weights, name: str) -> None:
        width, hidden = model.width, model.hidden_width
        self.attention_norm = weights.layer_norm(f"{name}.attn_norm", width, model.eps)
        self.qkv = weights.linear(f"{name}.attn_qkv", 3 * width, width)
        self.out = weights.linear(f"{name}.attn_output", width, width)
        self.mlp_norm = weights.layer_norm(f"{name}.ffn_norm", width, model.eps)
        self.up = weights.linear(f"{name}.ffn_up", hidden, width)
        self.down = weights.linear(f"{name}.ffn_down", width, hidden)


class GPT2(Network):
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
        r"h\.\d+\.attn\.(masked_)?bias": None,  # the causal mask, saved as a buffer
    }

    def __init__(self, settings: Settings, weights: Weights) -> None:
        super().__init__(settings, weights)
        self.eps = settings.get("attention.layer_norm_epsilon", float)
        self.position_embedding = weights.take("position_embd.weight", self.context_length, self.width)
        self.blocks = [Block(self, weights, f"blk.{i}") for i in range(self.n_layers)]
        self.norm = weights.layer_norm("output_norm", self.width, self.eps)

    def __call__(self, step: Step, caches: Sequence[KVCache]) -> Tensor:
        x = get_rows(self.embedding, step.tokens) + get_rows(self.position_embedding, step.positions)
        for block, cache in zip(self.blocks, caches, strict=True):
            is_last = block is self.blocks[-1]
            q, k, v = block.qkv(block.attention_norm(x)).reshape(len(x), 3, self.n_heads, -1).swapaxes(0, 1)
            x = (x[step.wanted] if is_last else x) + block.out(cache.attend(q, k, v, step, wanted_only=is_last))
            x = x + block.down(gelu(block.up(block.mlp_norm(x))))
        return self.output(self.norm(x))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        require_setting(config, "activation_function", "gelu_new", "gelu_pytorch_tanh")
        require_setting(config, "scale_attn_weights", True)
        require_setting(config, "scale_attn_by_inverse_layer_idx", False)
        for name, weight in weights.items():
            if name.startswith("blk.") and len(weight.shape) == 2:  # saved as (inputs, outputs)
                weights[name] = weight.rearranged(np.transpose, weight.shape[::-1])
        return {
            "context_length": config.count("n_positions"),
            "embedding_length": config.count("n_embd"),
            "feed_forward_length": config.count("n_inner", 4 * config.count("n_embd")),
            "block_count": config.count("n_layer"),
            "attention.head_count": config.count("n_head"),
            "attention.layer_norm_epsilon": config.get("layer_norm_epsilon", float, 1e-5),
        }
