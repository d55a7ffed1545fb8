"""Steps that several families take from a checkpoint to GGUF."""

import collections
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight, regrouped, stacked

SOFTMAX_GATING, SIGMOID_GATING = 1, 2  # the values of expert_gating_func
CHECKPOINT_ACTIVATIONS = {
    "gelu": "gelu_erf",
    "gelu_fast": "gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "relu": "relu",
    "silu": "silu",
}

# transformers saves experts one by one, or stacked with each gate before its up. An expert's number comes last here.
EXPERT_RENAMES: dict[str, str | None] = {
    r"layers\.(\d+)\.mlp\.gate": r"blk.\1.ffn_gate_inp",
    r"layers\.(\d+)\.mlp\.gate\.e_score_correction_bias": r"blk.\1.exp_probs_b.bias",
    r"layers\.(\d+)\.mlp\.experts\.(\d+)\.(gate|up|down)_proj": r"blk.\1.ffn_\3_exps.\2",
    r"layers\.(\d+)\.mlp\.experts\.(gate_up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
    r"layers\.(\d+)\.mlp\.shared_experts?\.(gate|up|down)_proj": r"blk.\1.ffn_\2_shexp",
    r"layers\.(\d+)\.mlp\.shared_expert_gate": r"blk.\1.ffn_gate_inp_shexp",
}
NUMBERED_ROLES = {"w1": "gate", "w3": "up", "w2": "down"}
QK_NORM_RENAMES: dict[str, str | None] = {r"layers\.(\d+)\.self_attn\.([qk])_norm": r"blk.\1.attn_\2_norm"}


def import_activation(config: Settings, key: str, default: str) -> dict[str, str]:
    """The setting `activation`, which is our own: llama.cpp ignores it, and uses the tanh form for every GELU."""
    return {"activation": CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]}


def layers_of_type(config: Settings, *kinds: str) -> list[bool]:
    """Whether each entry of layer_types is one of `kinds`. The other layers must have full attention."""
    types = config.list_of("layer_types", str)
    if unknown := set(types) - {"full_attention", "attention", *kinds}:
        raise UnsupportedError(f"{config.source}: layer_types has {min(unknown)!r:.40}, which is not supported")
    if len(types) != config.count("num_hidden_layers"):
        raise FormatError(f"{config.source}: layer_types should have an entry for each layer")
    return [kind in kinds for kind in types]


def import_window(config: Settings, usual_period: int, *, has_own_period: bool = False) -> dict[str, Any]:
    """The settings of a sliding window, where usually all layers slide but the last of each `usual_period`.

    With `has_own_period`, config.json may give another period.
    """
    settings: dict[str, Any] = {"attention.sliding_window": config.count("sliding_window")}
    if "layer_types" in config:
        slides = layers_of_type(config, "sliding_attention")
        if slides != [number % usual_period != 0 for number in range(1, len(slides) + 1)]:
            settings["attention.sliding_window_pattern"] = np.array(slides)
    elif not has_own_period:
        config.require("sliding_window_pattern", usual_period)
    elif (period := config.count("sliding_window_pattern", usual_period)) != usual_period:
        settings["attention.sliding_window_pattern"] = period
    return settings


def import_uniform_window(config: Settings) -> dict[str, Any]:
    return {"attention.sliding_window": config.count("sliding_window")} if "sliding_window" in config else {}


def import_sliding_layers(config: Settings, slides: list[bool]) -> dict[str, Any]:
    """The settings of a sliding window, for a family with no usual pattern. `slides` has a flag for each layer."""
    if not any(slides):
        return {}
    return {
        "attention.sliding_window": config.count("sliding_window"),
        "attention.sliding_window_pattern": np.array(slides),
    }


def group_by_role(weights: dict[str, Weight], n_heads: int, source: object) -> None:
    """Some checkpoints keep each head's Q, K and V rows together. GGUF has all of Q, then K, then V."""
    for name, weight in weights.items():
        if ".attn_qkv." in name:
            weights[name] = regrouped(weight, (1, n_heads, 3, -1), f"{source}: {name}")


def regroup_factors(factors: dict[str, Factors], pattern: str, groups: tuple[int, int, int, int]) -> None:
    """As `regrouped`, for an adapter."""
    for name, one in factors.items():
        if re.search(pattern, name):
            factors[name] = one.with_rows(np.arange(len(one.up)).reshape(groups).swapaxes(1, 2).ravel())


def change_values(weights: dict[str, Weight], pattern: str, change: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
    """Apply `change`, which keeps the shape, to the weights in whose names `pattern` is found."""
    for name, weight in weights.items():
        if re.search(pattern, name):
            weights[name] = weight.rearranged(change, weight.shape)


def add_one(weights: dict[str, Weight], pattern: str) -> None:
    """For norms that the checkpoint applies as 1 + weight."""
    change_values(weights, pattern, lambda values: values + np.float32(1))


def drop_single_axes(weights: dict[str, Weight], pattern: str) -> None:
    """Remove the axes of size 1 from the weights in whose names `pattern` is found."""
    for name, weight in weights.items():
        if re.search(pattern, name):
            weights[name] = weight.rearranged(np.asarray, tuple(size for size in weight.shape if size != 1))


def import_rates(weights: dict[str, Weight]) -> None:
    """A recurrent layer's decay rates are stored as the logarithms of their sizes."""
    change_values(weights, r"\.ssm_a$", lambda values: -np.exp(values))


def arrange_mamba(weights: dict[str, Weight], inner: int, n_groups: int) -> None:
    """Give the small tensors of Mamba-2 layers their values and shapes in GGUF."""
    import_rates(weights)
    drop_single_axes(weights, r"ssm_conv1d\.weight")
    for name, weight in weights.items():
        if name.endswith((".ssm_a", ".ssm_d")):
            weights[name] = weight.rearranged(np.asarray, (*weight.shape, 1))
        elif name.endswith(".ssm_norm.weight") and weight.shape == (inner,) and inner % n_groups == 0:
            weights[name] = weight.rearranged(np.asarray, (n_groups, inner // n_groups))


def stack_experts(weights: dict[str, Weight], source: object) -> None:
    found = collections.defaultdict[str, dict[int, Weight]](dict)
    for name in list(weights):
        if match := re.fullmatch(r"(.*_exps)\.(\d{1,9})\.weight", name):
            found[f"{match[1]}.weight"][int(match[2])] = weights.pop(name)
    for name, experts in found.items():
        if max(experts) >= len(experts) or len({expert.shape for expert in experts.values()}) > 1:
            raise FormatError(f"{source}: an expert of {name} is missing, or has another shape")
        weights[name] = stacked([experts[number] for number in range(len(experts))])


def split_gate_and_up(weights: dict[str, Weight], source: object) -> None:
    """Matrices named ffn_gate_up, or stacks of them, have the gate's rows first."""
    for name in [name for name in weights if ".ffn_gate_up" in name]:
        both = weights.pop(name)
        if len(both.shape) not in (2, 3) or both.shape[-2] % 2:
            raise FormatError(f"{source}: {name} has shape {both.shape}, which is not two halves")
        half, width = both.shape[-2] // 2, both.shape[-1]
        for role, rows in {"gate": slice(half), "up": slice(half, None)}.items():
            pick = operator.itemgetter((..., rows, slice(None)))
            rearranged = both.each_rearranged if len(both.shape) == 3 else both.rearranged
            weights[name.replace("gate_up", role)] = rearranged(pick, (half, width))


def import_experts(config: Settings, weights: dict[str, Weight], *count_keys: str) -> dict[str, Any]:
    """Split fused gates, and give the settings of experts. The first of `count_keys` that is there counts them."""
    split_gate_and_up(weights, config.source)
    count_key = next((key for key in count_keys if key in config), count_keys[0])
    settings = {"expert_count": config.count(count_key), "expert_used_count": config.count("num_experts_per_tok")}
    for suffix, key in {"exps": "expert_feed_forward_length", "shexp": "expert_shared_feed_forward_length"}.items():
        sizes = [w.shape[-1] for name, w in weights.items() if name.endswith(f"ffn_down_{suffix}.weight") and w.shape]
        if sizes:
            settings[key] = sizes[0]
    return settings
