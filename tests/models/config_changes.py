"""Changes to a config.json: each of its own fields, keys of other families, and rotary settings in each spelling."""

LENGTH, TRAINED = 64, 16  # the context, and what it was before any scaling
ABSENT = object()

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": TRAINED}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 2.0},
    YARN,
    LLAMA3,
    {"rope_type": "dynamic", "factor": 2.0},
    {"rope_type": "proportional", "partial_rotary_factor": 0.5},
    {"rope_type": "default", "partial_rotary_factor": 0.5},
]
RARE_SCALINGS = [
    {"rope_type": "default", "factor": 2.0, "mscale_all_dim": 1.0},
    {"rope_type": "linear", "factor": 0.5},
    {"rope_type": "linear", "factor": 2.0, "mscale_all_dim": 1.0, "attention_factor": 1.5},
    {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5},
    {"rope_type": "dynamic", "factor": 2.0, "original_max_position_embeddings": TRAINED},
    {"rope_type": "dynamic", "factor": 2.0, "mscale_all_dim": 1.0, "alpha": 100.0},
    {"rope_type": "proportional", "factor": 2.0},
    {"rope_type": "mrope"},
    LLAMA3 | {"mscale_all_dim": 1.0},
    LLAMA3 | {"low_freq_factor": 2.0, "high_freq_factor": 2.0},
    LLAMA3 | {"low_freq_factor": 2.0, "high_freq_factor": 1.0},
    LLAMA3 | {"original_max_position_embeddings": ABSENT},
    YARN | {"original_max_position_embeddings": ABSENT},
    YARN | {"factor": None},
    YARN | {"factor": 2.0},
    YARN | {"factor": 1.0, "attention_factor": 1.5},
    YARN | {"factor": 0.5},
    YARN | {"attention_factor": 1.5},
    YARN | {"attn_factor": 0.8},
    YARN | {"beta_fast": 2.0, "beta_slow": 0.1},
    YARN | {"beta_fast": 0, "beta_slow": 0},
    YARN | {"beta_fast": 0.5, "beta_slow": 2.0},
    YARN | {"beta_fast": 0.5, "beta_slow": 2.0, "truncate": False},
    YARN | {"truncate": False},
    YARN | {"truncate": None},
    YARN | {"mscale": 0.5},
    YARN | {"mscale_all_dim": 0.5},
    YARN | {"mscale": 2.0, "mscale_all_dim": 0.5},
    YARN | {"mscale": -1.0, "mscale_all_dim": 0.5},
    YARN | {"partial_rotary_factor": 0.5},
]

# Fields whose other values cannot be guessed from their type, and keys that transformers may obey in any family.
OTHER_VALUES = {
    "hidden_act": ["gelu", "relu", "swish"],
    "hidden_activation": ["gelu", "silu", None],
    "activation_function": ["gelu", "relu"],
    "sliding_window": [7, None],
    "sliding_window_pattern": [2],
    "_sliding_window_pattern": [2],
    "attention_chunk_size": [8],
    "is_causal": [False],
    "use_bidirectional_attention": [True, "all", "vision"],
    "attn_logit_softcapping": [0.5, None],
    "final_logit_softcapping": [0.5, None],
    "partial_rotary_factor": [0.5],
    "rotary_pct": [0.5],
    "rotary_emb_base": [50],
    "rotary_dim": [4, None],
    "rope_theta": [50.0],
    "rope_local_base_freq": [50.0],
    "rope_interleave": [False],
    "head_dim": [8, None],
    "num_key_value_heads": [1, None],
    "num_kv_shared_layers": [1],
    "position_embedding_type": ["rope", "nope", None],
    "per_layer_config": [{"1": {"sliding_window": 7}}, {"1": {"rms_norm_eps": 0.5}}],
}
NOT_SWEPT = ("model_type", "vocab_size", "vocab_size_per_layer_input", "hidden_size", "num_hidden_layers")


def edited(values, change):
    return {key: value for key, value in (values | change).items() if value is not ABSENT}


def of_fields(values):
    """Each number and flag gets another value, and each setting is left out."""
    for key, value in values.items():
        if key in NOT_SWEPT or key.endswith("_token_id"):
            continue
        yield {key: ABSENT}
        if isinstance(value, bool):
            yield {key: not value}
        elif isinstance(value, float):
            yield {key: 0.3 if value < 0.01 else value * 1.5}
        elif isinstance(value, int):
            yield {key: 3 if key == "num_key_value_heads" else 2 * value or 1}
    for key, value in values.get("attn_config", {}).items():  # MPT's
        if key.startswith("alibi"):
            continue  # transformers ignores these, which the models were trained with, and which we obey
        if isinstance(value, int) or value is None:
            other = not value if isinstance(value, bool) else 2
            yield {"attn_config": values["attn_config"] | {key: other}}


def of_attention(values):
    for key, others in OTHER_VALUES.items():
        yield from ({key: other} for other in others)
    n_layers = values.get("num_hidden_layers", 2)
    some_slide = ["sliding_attention"] + ["full_attention"] * (n_layers - 1)
    window = {"sliding_window": 7, "use_sliding_window": True}
    yield {"sliding_window": 7, "layer_types": some_slide}
    yield window | {"layer_types": some_slide}
    yield window | {"layer_types": ["full_attention"] * n_layers}
    for n_full in (0, 1, n_layers):
        yield window | {"max_window_layers": n_full, "layer_types": ABSENT}
    for key in ("sliding_window_pattern", "_sliding_window_pattern", "full_attention_interval"):
        yield {key: 2, "layer_types": ABSENT}
    yield {"no_rope_layer_interval": 2, "no_rope_layers": ABSENT}
    yield {"no_rope_layers": [0] + [1] * (n_layers - 1)}


def of_rotation(values, scalings):
    """In rope_parameters, for each kind of layer if they are nested; and in rope_scaling, the older spelling."""
    given = values.get("rope_parameters", {})
    kinds = [kind for kind in given if kind.endswith("_attention")]
    kept = {key: value for key, value in given.items() if key in ("llama_4_scaling_beta", "mrope_section")}
    if "llama_4_scaling_beta" in kept:
        kept["original_max_position_embeddings"] = TRAINED
    for scaling in scalings:
        scaling = edited(kept, scaling)
        new = scaling | {"rope_theta": 50.0}
        for kind in kinds:
            yield {"rope_parameters": given | {kind: new}}
        yield {"rope_parameters": new}
        old = {"type" if key == "rope_type" else key: value for key, value in scaling.items()}
        for spelling in (old, scaling) if kinds else (old,):
            yield {"rope_parameters": ABSENT, "rope_scaling": spelling, "rope_theta": 50.0}


def of_mixed_spellings(values):
    """Where two places can hold one setting."""
    given, plain = values.get("rope_parameters", {}), {"rope_parameters": ABSENT}
    yield plain | {"rope_theta": 50.0}
    yield plain | {"rope_scaling": YARN}
    yield plain | {"rope_scaling": YARN | {"type": "linear"}}
    yield plain | {"rope_scaling": YARN | {"rope_theta": 50.0}, "rope_theta": 500.0}
    yield {"rope_scaling": YARN}
    yield {"rope_scaling": {"rope_type": given.get("rope_type", "default")}}
    yield {"rope_scaling": None}
    for theta in (ABSENT, 50.0):
        yield {"rope_parameters": YARN | {"rope_theta": 50.0}, "rope_scaling": YARN, "rope_theta": theta}
    for scaling in (YARN, LLAMA3):
        yield plain | {"rope_scaling": scaling, "original_max_position_embeddings": 2 * TRAINED}
    for key in ("rotary_emb_base", "rope_local_base_freq", "theta"):
        yield plain | {key: 50.0}
    for key in ("partial_rotary_factor", "rotary_pct"):
        yield plain | {key: 0.5}
    for key in given:
        yield {"rope_parameters": edited(given, {key: ABSENT})}
        yield {"rope_parameters": edited(given, {key: ABSENT}), "rope_theta": 50.0}
        if isinstance(given[key], dict):
            for inner in given[key]:
                yield {"rope_parameters": given | {key: edited(given[key], {inner: ABSENT})}, "rope_theta": 50.0}


def of_long_rope(n_pairs):
    factors = {"short_factor": [1 + i / 4 for i in range(n_pairs)], "long_factor": [2.0 + i for i in range(n_pairs)]}
    long_rope = factors | {"rope_type": "longrope", "original_max_position_embeddings": LENGTH - TRAINED}
    top = {"rope_parameters": ABSENT, "original_max_position_embeddings": LENGTH - TRAINED // 2}
    for more in [{}, {"factor": 9.0}, {"attention_factor": 1.5}, {"short_mscale": 1.5, "long_mscale": 2.0}]:
        yield {"rope_parameters": long_rope | more, "original_max_position_embeddings": ABSENT}
        yield top | {"rope_scaling": long_rope | more}
    for name in ("su", "yarn", "longrope", "default"):
        yield top | {"rope_scaling": factors | {"type": name}}


def all_changes(values):
    yield from of_fields(values)
    yield from of_attention(values)
    yield from of_mixed_spellings(values)
    yield from of_rotation(values, SCALINGS + RARE_SCALINGS)
    yield from of_long_rope(values.get("head_dim", None) // 2 if values.get("head_dim") else 8)
