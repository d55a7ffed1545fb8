"""The checkpoints of Llama and Qwen2. Most other families differ from these in a few keys and names."""

from typing import Any, ClassVar

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight, regrouped
from ggml_cy.models.checkpoints.base import TransformerCheckpoint
from ggml_cy.models.checkpoints.rotary import import_rotation, import_sections, rotated_dimensions
from ggml_cy.models.checkpoints.steps import import_sliding_layers, layers_of_type, regroup_factors

ATTENTION = "attn_(q|k|v|qkv|output)"
QKV = "attn_(q|k|v|qkv)"
MLP_ROLES = ("gate", "up", "down")


class LlamaCheckpoint(TransformerCheckpoint):
    """Llama's names and keys, which most decoders share. A subclass adds to `renames` and `import_checkpoint`.

    transformers rotates the two halves of a head together. With `permutes_heads`, the rows of Q and K are reordered for
    a network that pairs neighbours; set it to False for one that pairs halves. `rotated_share` is the default of
    partial_rotary_factor, or None if that must be 1.
    """

    permutes_heads: ClassVar[bool] = True
    rotated_share: ClassVar[float | None] = None
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": ATTENTION, "mlp_bias": "ffn_(gate|up|down)"}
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
    peft_modules: ClassVar[dict[str, str]] = {
        **{f"attn_{role}": f"self_attn.{role}_proj" for role in "qkv"},
        "attn_output": "self_attn.o_proj",
        **{f"ffn_{role}": f"mlp.{role}_proj" for role in MLP_ROLES},
        **{f"ffn_{role}_shexp": f"mlp.shared_experts.{role}_proj" for role in MLP_ROLES},
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_act", "silu", "swish")
        config.require("per_layer_config", {})
        config.require("use_sliding_window", False)
        n_heads = config.count("num_attention_heads")
        head_size = config.count("head_dim", config.count("hidden_size") // n_heads)
        n_dims = rotated_dimensions(config, head_size, cls.rotated_share or 1.0)
        if cls.rotated_share is None and n_dims != head_size:
            raise UnsupportedError(f"{config.source}: {cls.__name__} does not support partial_rotary_factor")
        for name, weight in weights.items():
            if cls.permutes_heads and (".attn_q." in name or ".attn_k." in name):
                weights[name] = regrouped(weight, (-1, 2, head_size // 2, 1), f"{config.source}: {name}")
        return {
            **import_sizes(config),
            "attention.head_count_kv": config.count("num_key_value_heads", n_heads),
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", float, 1e-6),
            **import_rotation(config.replace(rotary_emb_base=None), n_dims, weights),  # that key is GPT-NeoX's
        }

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        if cls.permutes_heads:
            usual_size = settings.count("embedding_length") // settings.largest("attention.head_count")
            head_size = settings.count("attention.key_length", usual_size)
            regroup_factors(factors, r"\.attn_[qk]\.", (-1, 2, head_size // 2, 1))


class Qwen2Checkpoint(LlamaCheckpoint):
    permutes_heads = False
    biased = QKV
    biased_if: ClassVar[dict[str, str]] = {}
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 32, "sliding_window": 4096}
    n_full_layers: ClassVar[int] = 28  # the default of max_window_layers
    peft_modules: ClassVar[dict[str, str]] = LlamaCheckpoint.peft_modules | {
        f"ffn_{role}_shexp": f"mlp.shared_expert.{role}_proj" for role in MLP_ROLES
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        settings = super().import_checkpoint(config.replace(use_sliding_window=None), weights)
        if config.get("use_sliding_window", bool, False) and "sliding_window" in config:
            n_layers = min(settings["block_count"], len(weights))  # a damaged config may claim billions
            return settings | import_sliding_layers(config, cls.sliding_layers(config, n_layers))
        refuse_sliding_layers(config)
        return settings

    @classmethod
    def sliding_layers(cls, config: Settings, n_layers: int) -> list[bool]:
        """With use_sliding_window."""
        if "layer_types" in config:
            return layers_of_type(config, "sliding_attention")
        n_full = config.size("max_window_layers", cls.n_full_layers)
        return [number >= n_full for number in range(n_layers)]


class Qwen2VLCheckpoint(Qwen2Checkpoint):
    model_type = "qwen2_vl_text"
    n_full_layers = 80
    usual_sections = (16, 24, 24)
    config_defaults: ClassVar[dict[str, Any]] = Qwen2Checkpoint.config_defaults | {
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_sections(config, cls.usual_sections)


class Qwen25VLCheckpoint(Qwen2VLCheckpoint):
    model_type = "qwen2_5_vl_text"


def refuse_sliding_layers(config: Settings) -> None:
    if "layer_types" in config:
        layers_of_type(config)


def import_sizes(config: Settings) -> dict[str, Any]:
    """The context length, the two widths, and the counts of layers and heads, from Llama's keys."""
    return {
        "context_length": config.count("max_position_embeddings"),
        "embedding_length": config.count("hidden_size"),
        "feed_forward_length": config.count("intermediate_size"),
        "block_count": config.count("num_hidden_layers"),
        "attention.head_count": config.count("num_attention_heads"),
    }
