"""The checkpoints of Qwen4-Exp: those of Qwen3.5's MoE, with hyper-connections, indexers and a table of n-grams."""

import operator
import re
from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.qwen35 import PERIOD, Qwen35MoECheckpoint
from ggml_cy.models.checkpoints.steps import add_one, drop_single_axes, layers_of_type

TABLE = "per_layer_token_embd"
STREAM_PARTS = {"hc_norm": "norm", "input_mix_weight_down": "down", "input_mix_weight_up": "up"}
# Integer tensors in a checkpoint, and settings in GGUF.
HASH_CONSTANTS = {
    "layer_multipliers": "ple.layer_multipliers",
    "ngram_heads_offsets": "ple.head_offsets",
    "ngram_heads_vocab_sizes": "ple.head_vocab_sizes",
}


def _renames() -> dict[str, str | None]:
    layer = r"layers\.(\d+)"
    renames: dict[str, str | None] = {
        rf"{layer}\.self_attn\.indexer\.index_qk_proj": r"blk.\1.indexer.qk_proj",
        rf"{layer}\.self_attn\.indexer\.([qk])_layernorm": r"blk.\1.indexer.\2_norm",
        rf"{layer}\.ple\.(key|value)_proj": r"blk.\1.ple_\2",
        rf"{layer}\.ple\.(conv1d|norm_conv|norm_key|norm_query)": r"blk.\1.ple_\2",
        rf"{layer}\.ple\.ple_embedding\.ngram_embedding": TABLE,
        rf"{layer}\.ple\.ple_embedding\.ngram_embedding\.shard_(\d+)": rf"{TABLE}.\2",
    }
    for theirs, ours in HASH_CONSTANTS.items():
        renames[rf"{layer}\.ple\.ple_embedding\.{theirs}"] = ours
    for theirs, ours in STREAM_PARTS.items():
        renames[rf"hyper_connection_mixer\.{theirs}"] = f"output_hc_{ours}"
    for theirs, ours in (STREAM_PARTS | {"block_inject_weight": "inject"}).items():
        renames[rf"{layer}\.attn_hyper_connection\.{theirs}"] = rf"blk.\1.hc_attn_{ours}"
        renames[rf"{layer}\.mlp_hyper_connection\.{theirs}"] = rf"blk.\1.hc_ffn_{ours}"
    return renames


class Qwen4ExpCheckpoint(Qwen35MoECheckpoint):
    model_type = "qwen4_exp_text"
    rotated_share = 1.0
    runs_draft_layer = False
    renames: ClassVar[dict[str, str | None]] = Qwen35MoECheckpoint.renames | _renames()
    peft_modules: ClassVar[dict[str, str]] = Qwen35MoECheckpoint.peft_modules | {
        "ple_key": "ple.key_proj",
        "ple_value": "ple.value_proj",
        "hc_attn_down": "attn_hyper_connection.input_mix_weight_down",
        "hc_attn_up": "attn_hyper_connection.input_mix_weight_up",
        "hc_attn_inject": "attn_hyper_connection.block_inject_weight",
        "hc_ffn_down": "mlp_hyper_connection.input_mix_weight_down",
        "hc_ffn_up": "mlp_hyper_connection.input_mix_weight_up",
        "hc_ffn_inject": "mlp_hyper_connection.block_inject_weight",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if "layer_types" in config:
            attends = [not one for one in _are_recurrent(config)]
        else:
            n_layers = min(config.count("num_hidden_layers"), len(weights))  # a damaged config may claim billions
            period = config.count("full_attention_interval", PERIOD)
            attends = [(number + 1) % period == 0 for number in range(n_layers)]

        types = ["full_attention" if one else "linear_attention" for one in attends]
        settings = super().import_checkpoint(config.replace(layer_types=types), weights)
        settings["hyper_connection.count"] = config.count("hc_count", 4)
        settings["hyper_connection.low_rank"] = config.count("hc_lowrank", 320)
        if config.choice("output_gate_type", "silu", "sigmoid") == "silu":
            settings["ssm.gate_activation"] = "silu"  # the key is our own: llama.cpp always takes the sigmoid
        return settings | _import_indexers(config, weights, attends) | _import_ngrams(config, weights)

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        super().arrange_factors(factors, settings)
        key_size = settings.count("attention.indexer.key_length")
        for name in [name for name in factors if ".indexer.qk_proj." in name]:
            both = factors.pop(name)
            rows = np.arange(len(both.up))
            factors[name.replace("qk_proj", "q_proj")] = both.with_rows(rows[:-key_size])
            factors[name.replace("qk_proj", "k_proj")] = both.with_rows(rows[-key_size:])


def _are_recurrent(config: Settings) -> list[bool]:
    """Layers that attend have an indexer, whichever of their two names they go by."""
    types = ["full_attention" if one == "indexed_attention" else one for one in config.list_of("layer_types", str)]
    return layers_of_type(config.replace(layer_types=types), "linear_attention")


def _import_indexers(config: Settings, weights: dict[str, Weight], attends: list[bool]) -> dict[str, Any]:
    config.require("indexer_kv_heads", 1)
    config.require("indexer_compress_ratio", 2, 4, 8, 16, 32, 64)
    n_heads, head_size = config.count("indexer_n_heads"), config.count("indexer_head_dim")
    block_size, budget = config.count("indexer_compress_ratio"), config.count("indexer_budget")
    if budget % block_size:
        raise FormatError(f"{config.source}: indexer_budget should be a multiple of indexer_compress_ratio")

    q_rows = n_heads * head_size
    for name in [name for name in weights if ".indexer.qk_proj." in name]:
        both = weights.pop(name)
        if both.shape[:1] != (q_rows + head_size,):
            raise FormatError(f"{config.source}: {name} does not fit indexer_n_heads and indexer_head_dim")
        for part, start, n_rows in ("q_proj", 0, q_rows), ("k_proj", q_rows, head_size):
            pick = operator.itemgetter(slice(start, start + n_rows))
            weights[name.replace("qk_proj", part)] = both.rearranged(pick, (n_rows, *both.shape[1:]))
    return {
        "attention.indexer.head_count": n_heads,
        "attention.indexer.key_length": head_size,
        "attention.indexer.top_k": budget,
        "attention.compress_ratios": [block_size if one else 0 for one in attends],
    }


def _import_ngrams(config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
    """The checkpoint holds the constants of the hash, so its seed and the base of its sizes do not matter."""
    layers = sorted(set(config.list_of("ple_layer_ids", int, [])))
    if not layers:
        return {}
    if len(layers) > 1:
        raise UnsupportedError(f"{config.source}: ple_layer_ids names several layers, but GGUF has room for one table")
    if not 1 <= layers[0] <= config.count("num_hidden_layers"):
        raise FormatError(f"{config.source}: ple_layer_ids counts the layers from 1, but has {layers[0]}")
    add_one(weights, r"\.ple_norm_")
    drop_single_axes(weights, r"\.ple_conv1d\.")
    table = _join_shards(weights, config.source)

    if config.is_list("eos_token_id"):
        config = config.replace(eos_token_id=next(iter(config.list_of("eos_token_id", int)), None))
    settings: dict[str, Any] = {
        "ple.layers": [layers[0] - 1],
        "ple.ngram_size": config.count("ngram_size", 3),
        "ple.heads_per_ngram": config.count("heads_per_ngram", 8),
        "ple.conv_kernel": config.count("ple_conv_kernel_size", 4),
        "ple.eos_token_id": config.size("eos_token_id"),
        "embedding_length_per_layer_input": table.shape[1],
    }
    for theirs, ours in HASH_CONSTANTS.items():
        constants = weights.pop(ours, None)
        if constants is None or constants.dtype != "i64" or len(constants.shape) != 1:
            raise FormatError(f"{config.source} has ple_layer_ids, so the checkpoint needs {theirs} as a vector of I64")
        settings[ours] = constants.read().astype(np.uint64)
    return settings


def _join_shards(weights: dict[str, Weight], source: object) -> Weight:
    """The table of n-grams is saved in many parts, which are converted one at a time."""
    numbered = {}
    for name in list(weights):
        if match := re.fullmatch(rf"{TABLE}\.(\d{{1,9}})\.weight", name):
            numbered[int(match[1])] = weights.pop(name)
    if f"{TABLE}.weight" in weights:
        numbered[len(numbered)] = weights[f"{TABLE}.weight"]
    row_shapes = {shard.shape[1:] for shard in numbered.values()}
    if len(row_shapes) != 1 or max(numbered) >= len(numbered) or len(numbered[0].shape) != 2:
        raise FormatError(f"{source}: a shard of ngram_embedding is missing, or has another shape")

    shards = [numbered[number] for number in range(len(numbered))]
    parts = tuple(part for shard in shards for part in shard.parts or [shard])
    shape = (sum(part.shape[0] for part in parts), shards[0].shape[1])
    table = Weight(shape, shards[0].dtype, lambda: np.concatenate([part.read() for part in parts]), parts=parts)
    weights[f"{TABLE}.weight"] = table
    return table
