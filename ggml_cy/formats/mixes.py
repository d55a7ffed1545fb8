"""Which type each tensor of a model gets."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ggml_cy._core import type_traits
from ggml_cy._errors import ArgumentError


@dataclass(frozen=True)
class Mix:
    """Most matrices get `base`, and the output matrix gets `output`.

    `raised` maps a kind of matrix to a finer type and the share of layers that get it, from both ends of the model.
    """

    file_type: int  # GGUF's general.file_type
    base: str
    output: str = "q6_k"
    raised: Mapping[str, tuple[str, float]] = field(default_factory=dict)


MIXES = {
    "f32": Mix(0, "f32", "f32"),
    "f16": Mix(1, "f16", "f16"),
    "bf16": Mix(32, "bf16", "bf16"),
    "q8_0": Mix(7, "q8_0", "q8_0"),
    "q6_k": Mix(18, "q6_k"),
    "q5_k_m": Mix(17, "q5_k", raised={"attn_v": ("q6_k", 0.5), "attn_qkv": ("q6_k", 1), "ffn_down": ("q6_k", 0.5)}),
    "q5_k_s": Mix(16, "q5_k"),
    "q5_k": Mix(16, "q5_k"),
    "q5_1": Mix(9, "q5_1"),
    "q5_0": Mix(8, "q5_0"),
    "q4_k_m": Mix(15, "q4_k", raised={"attn_v": ("q6_k", 0.5), "attn_qkv": ("q5_k", 1), "ffn_down": ("q6_k", 0.5)}),
    "q4_k_s": Mix(14, "q4_k", raised=dict.fromkeys(("attn_v", "attn_qkv", "ffn_down"), ("q5_k", 0.15))),
    "q4_k": Mix(14, "q4_k"),
    "q4_1": Mix(3, "q4_1"),
    "q4_0": Mix(2, "q4_0"),
    "iq4_nl": Mix(25, "iq4_nl"),
    "iq4_xs": Mix(30, "iq4_xs"),
    "mxfp4": Mix(38, "mxfp4"),
    "q3_k_l": Mix(
        13, "q3_k", raised=dict.fromkeys(("attn_v", "attn_output", "ffn_down"), ("q5_k", 1)) | {"attn_qkv": ("q4_k", 1)}
    ),
    "q3_k_m": Mix(12, "q3_k", raised=dict.fromkeys(("attn_v", "attn_qkv", "attn_output", "ffn_down"), ("q4_k", 1))),
    "q3_k_s": Mix(11, "q3_k"),
    "q3_k": Mix(11, "q3_k"),
    "q2_k": Mix(10, "q2_k", raised=dict.fromkeys(("attn_v", "attn_qkv", "attn_output", "ffn_down"), ("q3_k", 1))),
    "tq2_0": Mix(37, "tq2_0"),
    "tq1_0": Mix(36, "tq1_0"),
}

# For rows that are not whole blocks of 256: a type with blocks of 32 that is at least as fine.
FALLBACKS = {"q6_k": "q8_0", "q5_k": "q5_1", "q4_k": "q5_0", "tq1_0": "q4_0", "tq2_0": "q4_0"} | dict.fromkeys(
    ("q3_k", "q2_k", "iq4_xs"), "iq4_nl"
)


# Routers, the small parts of recurrent layers, and the experts' biases. Then an encoder's token types and heads.
SENSITIVE = re.compile(
    r"blk\.\d+\.((ffn_gate_inp\w*|ssm_conv1d|shortconv\.conv|ssm_norm)\.weight|ssm_[ad]|\w+\.bias)"
    r"|(token_types|cls|cls\.output|dense_\d+)\.weight"
)
# Matrices, one for each expert or head.
STACKED = re.compile(r"blk\.\d+\.(\w+_exps|attn_[kv]_b)\.weight")


def mix_name(name: object) -> str:
    lowered = name.lower() if isinstance(name, str) else None
    if lowered not in MIXES:
        raise ArgumentError(f"there is no weight type {name!r}; the types are {', '.join(MIXES)}")
    return str(lowered)


def _usual_type(name: str, rank: int, mix: Mix) -> str:
    """Vectors and learned positions are small and sensitive, and the rows of a convolution are shorter than a block."""
    if SENSITIVE.fullmatch(name):
        return "f32"
    if STACKED.fullmatch(name):
        return mix.base
    if rank > 2 and name.endswith(("weight", "weights")):
        return "f16" if type_traits(mix.base).is_quantized else mix.base
    return mix.base if rank == 2 and "position" not in name else "f32"


def wanted_types(shapes: Mapping[str, tuple[int, ...]], mix: Mix, output: str) -> dict[str, str]:
    """`output` names the output matrix."""
    places = {name: re.fullmatch(r"blk\.(\d+)\.(\w+?)(_exps|_shexp)?\.weight", name) for name in shapes}
    n_layers = 1 + max((int(place[1]) for place in places.values() if place), default=0)
    types: dict[str, str] = {}
    for name, place in places.items():
        types[name] = _usual_type(name, len(shapes[name]), mix)
        if name == output:
            types[name] = mix.output
        elif place and place[2] in mix.raised and len(shapes[name]) == (3 if place[3] == "_exps" else 2):
            finer, share = mix.raised[place[2]]
            if 2 * min(int(place[1]), n_layers - 1 - int(place[1])) < share * n_layers:
                types[name] = finer
    return types


def keeps_mxfp4(name: str, wanted: str) -> bool:
    """Experts that are published in MXFP4 gain nothing from a larger quantized type."""
    traits = type_traits(wanted)
    return bool(STACKED.fullmatch(name)) and traits.is_quantized and traits.type_size / traits.block_size >= 17 / 32


def overridden_types(names: list[str], overrides: Mapping[str, str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for pattern, dtype in overrides.items():
        matches = fnmatch.filter(names, pattern) if isinstance(pattern, str) else []
        if not matches:
            raise ArgumentError(
                f"the override {pattern!r} matches no tensor; names are like {(names or ['a.weight'])[-1]!r}"
            )
        if type_traits(dtype).dtype not in MIXES:
            raise ArgumentError(f"the override {pattern!r} asks for {dtype}, which is not a type for weights")
        types |= dict.fromkeys(matches, type_traits(dtype).dtype)
    return types


def fitting_type(dtype: str, row_length: int) -> str:
    candidates = (dtype, FALLBACKS.get(dtype, dtype), "f16")
    return next(candidate for candidate in candidates if row_length % type_traits(candidate).block_size == 0)
