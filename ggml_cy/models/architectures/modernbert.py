"""ModernBERT: norms before each branch, rotary positions, GEGLU, and a global layer before each run of local ones."""

from typing import Any, ClassVar

from ggml_cy import nn
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import identity
from ggml_cy.models.architectures.encoder import FIRST_TOKEN, MEAN, Encoder, activation_in
from ggml_cy.models.architectures.importing import layers_of_type
from ggml_cy.models.architectures.llama import import_sizes
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import import_rotation, split_by_kind


class ModernBERT(Encoder):
    name, model_type = "modern-bert", "modernbert"
    rank_pooling = MEAN
    rank_activation = "gelu"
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

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.embedding_norm = parts.layer_norm("token_embd_norm")
        period, window = settings.count("attention.sliding_window_pattern", 3), parts.uniform_window()
        global_rotary = parts.rotary("halves")
        local_rotary = nn.Rotary("halves", freq_base=settings.positive("rope.freq_base_swa", 1e4))
        activation = activation_in(settings, "hidden_activation", "gelu")
        blocks = []
        for number, layer in enumerate(parts.layers):
            if number % period:
                attention = parts.attention(layer, rotary=local_rotary, window=window)
            else:
                attention = parts.attention(layer, rotary=global_rotary)
            norm = parts.layer_norm(f"{layer}.attn_norm") if number else identity
            mlp = parts.gated_mlp(layer, activation)
            blocks.append(nn.Block(norm, attention, parts.layer_norm(f"{layer}.ffn_norm"), mlp))
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))

    def embeddings(self, step: nn.Step, token_types: Tensor) -> Tensor:
        return self.embedding_norm(self.embed(step.tokens))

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
