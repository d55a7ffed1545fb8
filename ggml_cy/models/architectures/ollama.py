"""Ollama's GGUF files. It has names of its own, and leaves out settings that its engine supplies on loading."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.models.checkpoints.rotary import yarn_magnitude
from ggml_cy.text.tokenizer import TokenType

Keys = dict[str, Any]  # an architecture's settings, without their prefix
Tensors = dict[str, Tensor]

# Ollama's name of a key, and llama.cpp's, which wins if a file has both.
KEY_NAMES = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
    "rope.mrope_section": "rope.dimension_sections",
    "rope.mrope_sections": "rope.dimension_sections",
    "mrope_section": "rope.dimension_sections",
    "mrope_sections": "rope.dimension_sections",
    "rope.scaling_beta": "attention.temperature_scale",
    "attention.head_dim": "attention.key_length",
    "norm_top_k_prob": "expert_weights_norm",
}
# It writes 0 for these when the checkpoint does not have them.
UNSET_AT_ZERO = re.compile(r"rope\.scaling\.(factor|original_context_length|beta_(fast|slow)|extrapolation_factor)")

GEMMA_3_MARKS = ("mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base")  # only Ollama writes these
GEMMA_3_1B_LAYERS, GEMMA_3_LARGER_LAYERS = 26, (34, 48, 62)
GEMMA_3_LONG_CONTEXT = 131072  # which the larger sizes reach by linear scaling


def _is_zero(value: object) -> bool:
    return isinstance(value, int | float) and value == 0


def _rename_tensors(tensors: Tensors, pattern: str, replacement: str) -> None:
    for name in list(tensors):
        new_name = re.sub(pattern, replacement, name)
        if new_name not in tensors:
            tensors[new_name] = tensors.pop(name)


def _gemma3(given: Settings, keys: Keys, tensors: Tensors) -> None:
    if not any(mark in given for mark in GEMMA_3_MARKS):
        return
    keys.setdefault("rope.freq_base", 1e6)
    keys.setdefault("attention.layer_norm_rms_epsilon", 1e-6)
    n_layers, context_length = given.count("block_count"), given.count("context_length")
    is_larger = n_layers in GEMMA_3_LARGER_LAYERS or context_length >= GEMMA_3_LONG_CONTEXT
    if is_larger and "rope.scaling.factor" not in keys:
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    if n_layers == GEMMA_3_1B_LAYERS:  # its file has Gemma 2's cap, which Ollama ignores
        keys.pop("final_logit_softcapping", None)


def _gpt_oss(given: Settings, keys: Keys, tensors: Tensors) -> None:
    keys.setdefault("rope.scaling.type", "yarn")
    if "rope.scaling.factor" in keys:
        trained = given.count("context_length") / given.positive("rope.scaling.factor")
        keys.setdefault("rope.scaling.original_context_length", round(min(trained, 2**31)))
    _rename_tensors(tensors, r"\.attn_out\.", ".attn_output.")
    _rename_tensors(tensors, r"\.attn_sinks$", ".attn_sinks.weight")
    _rename_tensors(tensors, r"\.ffn_norm\.", ".post_attention_norm.")
    for name in [name for name in tensors if ".ffn_gate_up_exps." in name and tensors[name].ndim > 1]:
        both = tensors.pop(name)  # (experts, outputs, ...), where the gate's outputs and the others take turns
        tensors[name.replace("gate_up", "gate")] = both[:, 0::2]
        tensors[name.replace("gate_up", "up")] = both[:, 1::2]


def _mistral3(given: Settings, keys: Keys, tensors: Tensors) -> None:
    strength = given.get("rope.scaling.mscale", float, 0.0)
    damping = given.get("rope.scaling.mscale_all_dim", float, 0.0)
    keys.pop("rope.scaling.mscale", None)
    keys.pop("rope.scaling.mscale_all_dim", None)
    if strength > 0 and damping > 0 and given.get("rope.scaling.type", str, "") == "yarn":
        factor = given.positive("rope.scaling.factor")
        magnitude = yarn_magnitude(factor, strength) / yarn_magnitude(factor, damping)
        keys.setdefault("rope.scaling.attn_factor", magnitude / yarn_magnitude(factor))


def _olmo3(given: Settings, keys: Keys, tensors: Tensors) -> None:
    """Its attn_factor is YaRN's whole magnitude, and llama.cpp's multiplies the usual one."""
    keys.pop("rope.scaling.attn_factor", None)
    if magnitude := given.get("rope.scaling.attn_factor", float, 0.0):
        keys["rope.scaling.attn_factor"] = magnitude / yarn_magnitude(given.get("rope.scaling.factor", float, 1.0))


def _glm4_moe_lite(given: Settings, keys: Keys, tensors: Tensors) -> None:
    """It has exchanged the sizes of a head with those of the cache, so the tensors are asked."""
    key_map, value_map = tensors.get("blk.0.attn_k_b.weight"), tensors.get("blk.0.attn_v_b.weight")
    if key_map is not None and value_map is not None and min(key_map.ndim, value_map.ndim) > 1:
        keys["attention.key_length_mla"] = key_map.shape[-1] + given.count("rope.dimension_count")
        keys["attention.value_length_mla"] = value_map.shape[-2]


def _qwen_hybrid(given: Settings, keys: Keys, tensors: Tensors) -> None:
    if given.is_list("attention.head_count_kv"):
        are_recurrent = np.array(given.list_of("attention.head_count_kv", int)) == 0
        if are_recurrent.any():
            keys.setdefault("attention.recurrent_layers", are_recurrent)
    _rename_tensors(tensors, r"\.ssm_dt$", ".ssm_dt.bias")


def _lfm2(given: Settings, keys: Keys, tensors: Tensors) -> None:
    _rename_tensors(tensors, r"^output_norm\.", "token_embd_norm.")


# Each step changes `keys` and `tensors`, and leaves a file from another writer as it is.
STEPS: dict[str, Callable[[Settings, Keys, Tensors], None]] = {
    "gemma3": _gemma3,
    "glm4moelite": _glm4_moe_lite,
    "gptoss": _gpt_oss,
    "lfm2": _lfm2,
    "lfm2moe": _lfm2,
    "mistral3": _mistral3,
    "olmo3": _olmo3,
    "qwen35": _qwen_hybrid,
    "qwen35moe": _qwen_hybrid,
    "qwen3next": _qwen_hybrid,
}


def in_usual_terms(
    name: str, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], source: object
) -> tuple[dict[str, Any], Tensors]:
    """The metadata and the tensors of a file of the architecture `name`, as llama.cpp would have written them."""
    prefix = f"{name}."
    others = {key: value for key, value in metadata.items() if not key.startswith(prefix)}
    keys = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    keys = {key: value for key, value in keys.items() if not (UNSET_AT_ZERO.fullmatch(key) and _is_zero(value))}
    for theirs, usual in KEY_NAMES.items():
        if theirs in keys:
            keys.setdefault(usual, keys.pop(theirs))

    given, tensors = Settings(metadata, source, prefix), dict(tensors)
    if given.get("rope.scaling.type", str, "none") in ("default", ""):
        keys["rope.scaling.type"] = "none"
    if name in STEPS:
        STEPS[name](given, keys, tensors)
    return others | {prefix + key: value for key, value in keys.items()}, tensors


def with_vocabulary_size(metadata: Mapping[str, Any], size: int, source: object) -> Mapping[str, Any]:
    """Ollama's Gemma 3 may list the marker of a picture past the embedding's last row, or stop short of that row."""
    if not any(f"gemma3.{mark}" in metadata for mark in GEMMA_3_MARKS):
        return metadata
    given = Settings(metadata, source, "tokenizer.ggml.")
    n_tokens, n_listed = len(given.get("tokens", list)), len(given.get("token_type", list))
    if n_tokens == size or n_listed != n_tokens or TokenType.NORMAL in given.list_of("token_type", int)[size:]:
        return metadata
    spare = range(n_tokens, size)
    padding: dict[str, list[Any]] = {
        "tokens": [f"[PAD{number}]" for number in spare],
        "token_type": [TokenType.UNUSED.value] * len(spare),
        "scores": [0.0] * len(spare),
    }
    fitted = {key: given.get(key, list)[:size] + more for key, more in padding.items() if key in given}
    return {**metadata, **{f"tokenizer.ggml.{key}": values for key, values in fitted.items()}}
