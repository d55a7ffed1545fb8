"""The checkpoints of GPT-NeoX, Pythia and Dolly v2."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.base import TransformerCheckpoint
from ggml_cy.models.checkpoints.llama import import_sizes
from ggml_cy.models.checkpoints.rotary import USUAL_BASE, import_rotation, rotary_settings
from ggml_cy.models.checkpoints.steps import group_by_role, import_activation, regroup_factors


class GPTNeoXCheckpoint(TransformerCheckpoint):
    model_type = "gpt_neox"
    biased = r"ffn_\w+|\w+_norm"
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": "attn_qkv|attn_output"}
    config_defaults: ClassVar[dict[str, Any]] = {"attention_bias": True}
    renames: ClassVar[dict[str, str | None]] = {
        "embed_in": "token_embd",
        "final_layer_norm": "output_norm",
        "(?:embed_out|lm_head)": "output",
        r"layers\.(\d+)\.input_layernorm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.attention\.query_key_value": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.attention\.dense": r"blk.\1.attn_output",
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.mlp\.dense_h_to_4h": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.mlp\.dense_4h_to_h": r"blk.\1.ffn_down",
        r"layers\.\d+\.attention\.(bias|masked_bias|rotary_emb\.inv_freq)": None,
    }
    peft_layers = "gpt_neox.layers"
    peft_modules: ClassVar[dict[str, str]] = {
        "attn_qkv": "attention.query_key_value",
        "attn_output": "attention.dense",
        "ffn_up": "mlp.dense_h_to_4h",
        "ffn_down": "mlp.dense_4h_to_h",
    }

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        regroup_factors(factors, r"\.attn_qkv\.", (1, settings.count("attention.head_count"), 3, -1))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        n_heads = config.count("num_attention_heads")
        group_by_role(weights, n_heads, config.source)
        head_size = config.count("hidden_size") // n_heads
        config.require("head_dim", head_size)
        # Outside rope_parameters, transformers reads these two under this family's own names alone.
        base, share = config.positive("rotary_emb_base", USUAL_BASE), config.get("rotary_pct", float, 0.25)
        if "rope_theta" not in config.get("rope_parameters", dict, {}):
            config.require("rope_theta", base)
        Settings(config.get("rope_scaling", dict, {}), config.source).require("partial_rotary_factor", share)
        config = config.replace(rope_theta=base)
        share = rotary_settings(config).get("partial_rotary_factor", float, share)
        n_dims = int(head_size * share) if 0 < share <= 1 else 0
        return {
            **import_sizes(config),
            "use_parallel_residual": config.get("use_parallel_residual", bool, True),
            "attention.layer_norm_epsilon": config.get("layer_norm_eps", float, 1e-5),
            **import_activation(config, "hidden_act", "gelu"),
            **import_rotation(config, n_dims, weights),
        }
