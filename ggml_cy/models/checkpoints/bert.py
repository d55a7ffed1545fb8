"""The checkpoints of BERT, the RoBERTas and nomic-bert."""

import operator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.encoder import EncoderCheckpoint, activation_in
from ggml_cy.models.checkpoints.llama import import_sizes
from ggml_cy.models.checkpoints.rotary import import_rotation

# The embeddings, and the heads for classifying and for pretraining.
SHARED_RENAMES: dict[str, str | None] = {
    r"embeddings\.word_embeddings": "token_embd",
    r"embeddings\.token_type_embeddings": "token_types",
    r"embeddings\.LayerNorm": "token_embd_norm",
    r"(pooler|classifier)\.dense": "cls",
    r"classifier(\.out_proj)?": "cls.output",
    r"embeddings\.(position|token_type)_ids|(cls\.predictions|cls\.seq_relationship|lm_head).*": None,
}


class BERTCheckpoint(EncoderCheckpoint):
    prefixes = r"(bert|roberta|nomic_bert)\."
    biased = "attn_(q|k|v|qkv|output)|ffn_(up|down)|.*_norm"
    renames: ClassVar[dict[str, str | None]] = SHARED_RENAMES | {
        r"embeddings\.position_embeddings": "position_embd",
        r"encoder\.layer\.(\d+)\.attention\.self\.([qkv])(uery|ey|alue)": r"blk.\1.attn_\2",
        r"encoder\.layer\.(\d+)\.attention\.output\.dense": r"blk.\1.attn_output",
        r"encoder\.layer\.(\d+)\.attention\.output\.LayerNorm": r"blk.\1.attn_output_norm",
        r"encoder\.layer\.(\d+)\.intermediate\.dense": r"blk.\1.ffn_up",
        r"encoder\.layer\.(\d+)\.output\.dense": r"blk.\1.ffn_down",
        r"encoder\.layer\.(\d+)\.output\.LayerNorm": r"blk.\1.layer_output_norm",
    }

    @classmethod
    def rename(cls, name: str) -> str | None:
        """The first checkpoints have TensorFlow's names for a norm's tensors."""
        return super().rename(name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"))

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("position_embedding_type", "absolute")
        config.require("is_decoder", False)
        return import_sizes(config) | {
            "attention.layer_norm_epsilon": config.get("layer_norm_eps", float, 1e-12),
            "activation": activation_in(config, "hidden_act", "gelu"),
        }


def _with_padding_position(tokens: Weight, positions: Weight, padding: int) -> Weight:
    """The padding token has a position of its own, wherever it stands. Its row makes that of the first position."""

    def shifted(values: NDArray[Any]) -> NDArray[Any]:
        own, first = positions.read()[padding : padding + 2]
        values = np.require(values, np.float32, "W")
        values[padding] += own - first
        return values

    return tokens.rearranged(shifted, tokens.shape)


class RoBERTaCheckpoint(BERTCheckpoint):
    model_type = "roberta"

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        """Its positions count from after the id of the padding token, and GGUF's from 0."""
        settings, padding = super().import_checkpoint(config, weights), config.size("pad_token_id", 1)
        unused = padding + 1
        if (positions := weights.get("position_embd.weight")) and (tokens := weights.get("token_embd.weight")):
            have_the_rows = min(tokens.shape[:1], positions.shape[:1]) > (unused,)
            if tokens.shape[1:] != positions.shape[1:] or not have_the_rows:
                raise FormatError(f"{config.source}: pad_token_id does not fit the embeddings")
            shape = (positions.shape[0] - unused, *positions.shape[1:])
            weights["position_embd.weight"] = positions.rearranged(operator.itemgetter(slice(unused, None)), shape)
            weights["token_embd.weight"] = _with_padding_position(tokens, positions, padding)
        return settings | {"context_length": settings["context_length"] - unused, "positionless_token_id": padding}


class XLMRoBERTaCheckpoint(RoBERTaCheckpoint):
    model_type = "xlm-roberta"


class NomicBERTCheckpoint(BERTCheckpoint):
    model_type = "nomic_bert"
    biased = ".*_norm"
    renames: ClassVar[dict[str, str | None]] = SHARED_RENAMES | {
        "emb_ln": "token_embd_norm",
        r"encoder\.layers\.(\d+)\.attn\.Wqkv": r"blk.\1.attn_qkv",
        r"encoder\.layers\.(\d+)\.attn\.out_proj": r"blk.\1.attn_output",
        r"encoder\.layers\.(\d+)\.norm1": r"blk.\1.attn_output_norm",
        r"encoder\.layers\.(\d+)\.mlp\.fc11": r"blk.\1.ffn_up",
        r"encoder\.layers\.(\d+)\.mlp\.fc12": r"blk.\1.ffn_gate",
        r"encoder\.layers\.(\d+)\.mlp\.fc2": r"blk.\1.ffn_down",
        r"encoder\.layers\.(\d+)\.norm2": r"blk.\1.layer_output_norm",
    }
    # Nomic's own configs have other keys than transformers.
    older_keys: ClassVar[dict[str, str]] = {
        "n_embd": "hidden_size",
        "n_inner": "intermediate_size",
        "n_head": "num_attention_heads",
        "n_layer": "num_hidden_layers",
        "max_trained_positions": "max_position_embeddings",
        "layer_norm_epsilon": "layer_norm_eps",
        "rotary_emb_base": "rope_theta",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        for flag in ("prenorm", "causal", "parallel_block", "rotary_emb_interleaved", "use_rms_norm"):
            config.require(flag, False)
        config.require("activation_function", "swiglu")
        config.require("rotary_emb_fraction", 1.0)
        config.require("rotary_emb_scale_base")
        config.require("moe_every_n_layers", 0)
        older = {new: config.values[old] for old, new in cls.older_keys.items() if old in config}
        defaults = {"max_position_embeddings": 2048, "rope_theta": 1000.0, "hidden_act": "silu"}
        config = Settings({**defaults, **older, **config.values}, config.source)
        head_size = config.count("hidden_size") // config.count("num_attention_heads")
        config.require("head_dim", head_size)
        return super().import_checkpoint(config, weights) | import_rotation(config, head_size, weights)
