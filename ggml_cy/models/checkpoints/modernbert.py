"""The checkpoints of ModernBERT."""

from typing import Any, ClassVar

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.encoder import FIRST_TOKEN, MEAN, EncoderCheckpoint
from ggml_cy.models.checkpoints.llama import import_sizes
from ggml_cy.models.checkpoints.rotary import import_rotation, split_by_kind
from ggml_cy.models.checkpoints.steps import layers_of_type


class ModernBERTCheckpoint(EncoderCheckpoint):
    model_type = "modernbert"
    renames: ClassVar[dict[str, str | None]] = {
        r"embeddings\.tok_embeddings": "token_embd",
        r"embeddings\.norm": "token_embd_norm",
        r"layers\.(\d+)\.attn_norm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.attn\.Wqkv": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.attn\.Wo": r"blk.\1.attn_output",
        r"layers\.(\d+)\.mlp_norm": r"blk.\1.ffn_norm",
        r"layers\.(\d+)\.mlp\.Wi": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.mlp\.Wo": r"blk.\1.ffn_down",
        "final_norm": "output_norm",
        r"head\.dense": "cls",
        r"head\.norm": "cls.norm",
        "classifier": "cls.output",
        "decoder": None,
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if "rope_parameters" not in config:
            config.require("rope_scaling", {}, {"rope_type": "default"})  # which would scale the local layers too
            if config.values.get("local_rope_theta", 1) is None:
                raise UnsupportedError(f"{config.source}: local_rope_theta = null is not supported; give its value")
        window = config.count("local_attention", 128)
        if "sliding_window" in config:  # which is the reach to each side
            window = 2 * config.count("sliding_window")
        global_base = config.positive("global_rope_theta", 160000.0)
        config, local_base = split_by_kind(config, config.positive("local_rope_theta", 1e4))
        head_size = config.count("hidden_size") // config.count("num_attention_heads")
        settings = import_sizes(config) | import_rotation(config.replace(rope_theta=global_base), head_size, weights)
        if "cls.output.weight" in weights:
            is_mean = config.choice("classifier_pooling", "cls", "mean") == "mean"
            settings["classifier.pooling_type"] = MEAN if is_mean else FIRST_TOKEN
            settings["classifier.activation"] = config.get("classifier_activation", str, "gelu")
        return settings | {
            "attention.layer_norm_epsilon": config.get("norm_eps", float, 1e-5),
            "attention.sliding_window": window,
            "attention.sliding_window_pattern": _period(config),
            "rope.freq_base_swa": local_base,
            "hidden_activation": config.get("hidden_activation", str, "gelu"),
        }


def _period(config: Settings) -> int:
    if "layer_types" not in config:
        return config.count("global_attn_every_n_layers", 3)
    slides = layers_of_type(config, "sliding_attention")
    period = [*slides, False].index(False, 1)
    if slides != [number % period > 0 for number in range(len(slides))]:
        raise UnsupportedError(f"{config.source}: layer_types must have full attention at a fixed period from layer 0")
    return period
