"""Each key of each family's config.json: it is read or cannot matter, and its default and its limits hold."""

import contextlib
import functools
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from families import VARIANTS, hidden_from, write_random
from oracles import need

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight, read_weights
from ggml_cy.models.architectures import architecture, build_network
from ggml_cy.models.weights import placeholders

HARMLESS = re.compile(
    # For training, for other heads, or for transformers itself.
    r".*(dropout|pdrop)|initializer_range|init_device|router_(aux_loss_coef|jitter_noise)|output_router_logits|summary_.*"
    r"|architectures|model_type|dtype|transformers_version|use_cache|is_decoder|(bos|eos|pad)_token_id|vision_config"
    # These choose between ways to compute the same thing.
    r"|pretraining_tp|mamba_chunk_size|reorder_and_upcast_attn|(scale_)?attention_softmax_in_fp32"
    r"|chunk_size|use_mamba_kernels|mamba_ssm_cache_dtype|moe_shared_expert_overlap|residual_in_fp32|num_logits_to_keep"
    r"|number_of_conv_states|split_ngram_parts"
    # These shape new weights, or the layers that only draft.
    r"|time_step_(min|max|floor)|rescale_prenorm_residual|mtp_layers_block_type"
    r"|seed|ngram_vocab_size_base|make_ngram_vocab_size_divisible_by"
    # The tensors show these, and are checked.
    r"|vocab_size.*|(moe|shared|shared_expert)_intermediate_size|mlp_only_layers|decoder_sparse_step|mlp_layer_types"
    r"|first_k_dense_replace|block_(multiple_of|ffn_dim_multiplier|auto_adjust_ff_dim)|expansion_ratio|no_bias"
    r"|learned_pos_emb|qk_head_dim|moe_shared_expert_intermediate_size|ple_embed_dim"
    # transformers does not read these.
    r"|embedding_fraction|expand"
)
# Each of these counts only under another key's setting, or where another key is absent.
SUPERSEDED = {
    "sliding_window": "use_sliding_window",
    "max_window_layers": "use_sliding_window",
    "_sliding_window_pattern": "layer_types",
    "full_attn_idxs": "layer_types",
    "no_rope_layer_interval": "no_rope_layers",
    "num_key_value_heads": "multi_query",
    "attention_k_eq_v": "per_layer_config",
    **dict.fromkeys(["num_experts", "top_k_experts"], "enable_moe_block"),
    **dict.fromkeys(["n_group", "topk_group"], "topk_method"),
    "mamba_proj_bias": "use_bias",
    "n_shared_experts": "layers_block_type",  # Nemotron-H always has one
    "num_experts_per_tok": "num_local_experts",
    "intermediate_size": "norm_eps",  # LFM2's is adjusted, so the tensors are asked
    **dict.fromkeys(["time_step_limit", "mamba_expand", "mamba_n_heads", "mamba_n_groups"], "layer_types"),
    **dict.fromkeys(["mamba_d_head", "mamba_d_state", "mamba_d_conv"], "layer_types"),
}
# Nemotron-H's config has the settings of experts even when no layer has any.
IDLE = {"nemotron-h": {"n_routed_experts", "num_experts_per_tok", "n_group", "topk_group", "norm_topk_prob"}}
IDLE["nemotron-h"] |= {"routed_scaling_factor", "moe_latent_size"}
each_variant = pytest.mark.parametrize("variant", VARIANTS)


def stand_in(tensor):
    """Integers keep their values, since they become settings."""
    if tensor.dtype == "i64":
        return Weight(tensor.shape, tensor.dtype, tensor.read().copy)
    return Weight(tensor.shape, tensor.dtype, functools.partial(np.zeros, tensor.shape))


@functools.cache
def saved(variant):
    """The text model's config, and tensors of the right shapes."""
    with tempfile.TemporaryDirectory() as name:
        write_random(folder := Path(name), *VARIANTS[variant])
        config, tensors = Settings.read(folder / "config.json"), read_weights(folder)
        tensors = {name: stand_in(tensor) for name, tensor in tensors.items()}
    if "text_config" in config:
        config, tensors = gg.models.language.family._text_model(config, tensors)
    return dict(config.values), tensors


def converted(variant, values):
    """The settings in GGUF, stand-ins for the tensors, and the network on those."""
    kind = architecture(saved(variant)[0]["model_type"])
    name, settings, weights = kind.convert(Settings(kind.config_defaults | values, "config"), saved(variant)[1])
    metadata = {"general.architecture": name} | {f"{name}.{key}": value for key, value in settings.items()}
    tensors = placeholders(weights)
    return settings, tensors, build_network(metadata, tensors, "checkpoint")


def imported(variant, values):
    return {key: np.asarray(value).tolist() for key, value in converted(variant, values)[0].items()}


@each_variant
def test_the_network_lists_every_tensor(variant):
    _, tensors, network = converted(variant, saved(variant)[0])
    assert not hidden_from(network, tensors)


@each_variant
def test_every_key_is_read(variant, monkeypatch, caplog):
    values, asked, look_up = saved(variant)[0], set(), Settings.raw
    monkeypatch.setattr(Settings, "raw", lambda self, key: asked.add(key) or look_up(self, key))
    imported(variant, values)
    unread = {key for key in values.keys() - asked if not HARMLESS.fullmatch(key) and SUPERSEDED.get(key) not in asked}
    assert not unread - IDLE.get(variant, set())
    assert not [record for record in caplog.records if record.name == "ggml_cy"]


@each_variant
def test_a_missing_key_has_transformers_default_or_is_an_error(variant):
    values, differing = saved(variant)[0], {}
    for key in values.keys() - {"model_type"}:
        rest = {other: value for other, value in values.items() if other != key}
        try:
            ours = imported(variant, rest)
        except gg.Error:
            continue
        try:
            theirs = need("transformers").AutoConfig.for_model(**json.loads(json.dumps(rest)))
        except Exception:  # it has no meaning for this config, and raises all kinds of error
            continue
        with contextlib.suppress(gg.Error):  # the default does not fit these tensors
            expected = imported(variant, json.loads(theirs.to_json_string(use_diff=False)))
            if ours != expected:
                differing[key] = {
                    name: (ours.get(name), value) for name, value in expected.items() if ours.get(name) != value
                }
    assert not differing


@pytest.mark.parametrize(
    "variant",
    {
        kind: variant for variant, (kind, rest) in VARIANTS.items() if "text_config" not in rest or "muse" in kind
    }.values(),
)
def test_an_absurd_value_is_an_error_of_ours(variant):
    def changed(values):
        for key, value in values.items():
            for absurd in [0, -1, 2**31 - 1, 10**400, 1e-320, "", [], [[1], 2], {"1": 1}]:
                yield key, values | {key: absurd}
            if isinstance(value, dict):
                yield from ((f"{key}.{name}", values | {key: inner}) for name, inner in changed(value))

    faults = set()
    for key, values in changed({key: value for key, value in saved(variant)[0].items() if not HARMLESS.fullmatch(key)}):
        try:
            imported(variant, values)
        except gg.Error:
            pass
        except Exception as error:
            faults.add((key, repr(error)[:80]))
    assert not faults
