"""The checkpoints of StarCoder."""

from typing import Any

from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.gpt2 import GPT2Checkpoint, import_sizes
from ggml_cy.models.checkpoints.steps import group_by_role, regroup_factors


class StarCoderCheckpoint(GPT2Checkpoint):
    model_type = "gpt_bigcode"

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        n_heads = settings.count("attention.head_count")
        if settings.count("attention.head_count_kv", n_heads) > 1:
            regroup_factors(factors, r"\.attn_qkv\.", (1, n_heads, 3, -1))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        n_kv_heads = 1 if config.get("multi_query", bool, True) else config.count("n_head")
        if n_kv_heads > 1:
            group_by_role(weights, n_kv_heads, config.source)
        return import_sizes(config, "gelu_pytorch_tanh") | {"attention.head_count_kv": n_kv_heads}
