"""Which type each tensor of a model gets."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import type_traits


@dataclass(frozen=True)
class Place:
    """Where a matrix lies, and in what shape of model."""

    layer: int
    n_layers: int
    n_experts: int
    heads_per_key: int  # the heads of queries that share one of keys and values


Condition = Callable[[Place], bool]


def everywhere(place: Place) -> bool:
    return True


def at_ends(share: float) -> Condition:
    """That share of the layers, from both ends of the model."""
    return lambda place: 2 * min(place.layer, place.n_layers - 1 - place.layer) < share * place.n_layers


def in_first_eighth(place: Place) -> bool:
    return place.layer < place.n_layers // 8


def in_middle(place: Place) -> bool:
    return place.n_layers // 8 <= place.layer < 7 * place.n_layers // 8


def shares_values(place: Place) -> bool:
    """The value projection is then a small part of the model, so a finer type costs little."""
    return place.heads_per_key >= 4


def has_small_values(place: Place) -> bool:
    return shares_values(place) or place.n_experts >= 4


def is_like_llama_70b(place: Place) -> bool:
    return place.n_layers == 80 and shares_values(place)


def is_like_mixtral(place: Place) -> bool:
    return place.n_experts == 8


def in_half_of_mixtral(place: Place) -> bool:
    """Both ends, and every third layer between them."""
    return is_like_mixtral(place) and (not in_middle(place) or (place.layer - place.n_layers // 8) % 3 == 2)


@dataclass(frozen=True)
class Rule:
    """These kinds of matrix get `dtype`, where the condition holds."""

    kinds: tuple[str, ...]
    dtype: str
    applies: Condition = everywhere


@dataclass(frozen=True)
class Mix:
    """Most matrices get `base`. Among the rules that apply to one, the last wins."""

    file_type: int  # GGUF's general.file_type
    base: str
    output: str = "q6_k"
    embedding: str | None = None  # unless it is also the output matrix
    rules: tuple[Rule, ...] = ()

    @property
    def needs_importance(self) -> bool:
        return any(dtype in NEED_IMPORTANCE for dtype in (self.base, *(rule.dtype for rule in self.rules)))


# Without importance these types ruin a model, and llama.cpp refuses to write them.
NEED_IMPORTANCE = ("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs")

V, QKV, K, OUT, DOWN = ("attn_v",), ("attn_qkv",), ("attn_k",), ("attn_output",), ("ffn_down",)
QK, VALUES = ("attn_q", "attn_k"), ("attn_v", "attn_qkv", "attn_kv_b")
MIXTRAL_KV = Rule(K + VALUES, "q8_0", is_like_mixtral)


def _below_3_bits(file_type: int, base: str, finer: str, attn_output: str) -> Mix:
    rules = (
        Rule(VALUES, finer),
        Rule(VALUES, "q4_k", has_small_values),
        Rule(DOWN, finer, in_first_eighth),
        Rule(OUT, attn_output),
        Rule(K, "q4_k", is_like_mixtral),
        Rule(OUT, "q5_k", is_like_mixtral),
    )
    return Mix(file_type, base, output="q5_k", embedding=finer, rules=rules)


def _iq3(file_type: int, base: str, *rules: Rule, output: str = "q6_k") -> Mix:
    by_shape = (
        Rule(VALUES, "q4_k", shares_values),
        Rule(VALUES, "q5_k", is_like_llama_70b),
        Rule(OUT, "q5_k", is_like_mixtral),
        MIXTRAL_KV,
    )
    return Mix(file_type, base, output=output, embedding="iq3_s", rules=rules + by_shape)


MIXES = {
    "f32": Mix(0, "f32", "f32"),
    "f16": Mix(1, "f16", "f16"),
    "bf16": Mix(32, "bf16", "bf16"),
    "q8_0": Mix(7, "q8_0", "q8_0"),
    "f8_e4m3": Mix(42, "f8_e4m3", "q8_0"),
    "q6_k": Mix(18, "q6_k"),
    "q5_k_m": Mix(17, "q5_k", rules=(Rule(V + DOWN, "q6_k", at_ends(0.5)), Rule(QKV, "q6_k"))),
    "q5_k_s": Mix(16, "q5_k"),
    "q5_k": Mix(16, "q5_k"),
    "q5_1": Mix(9, "q5_1"),
    "q5_0": Mix(8, "q5_0"),
    "q4_k_m": Mix(15, "q4_k", rules=(Rule(V + DOWN, "q6_k", at_ends(0.5)), Rule(QKV, "q5_k"))),
    "q4_k_s": Mix(14, "q4_k", rules=(Rule(V + QKV + DOWN, "q5_k", at_ends(0.15)),)),
    "q4_k": Mix(14, "q4_k"),
    "q4_1": Mix(3, "q4_1"),
    "q4_0": Mix(2, "q4_0"),
    "iq4_nl": Mix(25, "iq4_nl"),
    "iq4_xs": Mix(30, "iq4_xs"),
    "nvfp4": Mix(39, "nvfp4"),
    "mxfp4": Mix(38, "mxfp4"),
    "q3_k_l": Mix(13, "q3_k", rules=(Rule(V + OUT + DOWN, "q5_k"), Rule(QKV, "q4_k"))),
    "q3_k_m": Mix(12, "q3_k", rules=(Rule(V + QKV + OUT + DOWN, "q4_k"),)),
    "q3_k_s": Mix(11, "q3_k"),
    "q3_k": Mix(11, "q3_k"),
    "iq3_m": _iq3(
        27,
        "iq3_s",
        Rule(VALUES + OUT, "q4_k"),
        Rule(DOWN, "q4_k", in_first_eighth),
        Rule(DOWN, "q4_k", in_half_of_mixtral),
    ),
    "iq3_s": _iq3(26, "iq3_s"),
    "iq3_xs": _iq3(22, "iq3_s", Rule(QK, "iq3_xxs"), Rule(("ffn_gate", "ffn_up"), "iq3_xxs", in_middle)),
    "iq3_xxs": _iq3(23, "iq3_xxs", Rule(QK, "iq2_s"), Rule(OUT, "iq3_s"), output="q5_k"),
    "q2_k": Mix(10, "q2_k", rules=(Rule(V + QKV + OUT + DOWN, "q3_k"),)),
    "iq2_m": _below_3_bits(29, "iq2_s", finer="iq3_s", attn_output="iq3_s"),
    "iq2_s": _below_3_bits(28, "iq2_xs", finer="iq3_s", attn_output="iq3_s"),
    "iq2_xs": _below_3_bits(20, "iq2_xs", finer="q2_k", attn_output="iq2_xs"),
    "iq2_xxs": _below_3_bits(19, "iq2_xxs", finer="q2_k", attn_output="iq2_xxs"),
    "iq1_m": _below_3_bits(31, "iq1_m", finer="q2_k", attn_output="iq2_xxs"),
    "iq1_s": _below_3_bits(24, "iq1_s", finer="q2_k", attn_output="iq2_xxs"),
    "q2_0": Mix(41, "q2_0", embedding="q4_k", rules=(MIXTRAL_KV,)),
    "q1_0": Mix(40, "q1_0", rules=(MIXTRAL_KV,)),
    "tq2_0": Mix(37, "tq2_0"),
    "tq1_0": Mix(36, "tq1_0"),
}

# For rows that are not whole blocks: a type with blocks of 32 that is at least as fine.
FALLBACKS = {"q6_k": "q8_0", "q5_k": "q5_1", "q4_k": "q5_0"}
FALLBACKS |= dict.fromkeys(("tq1_0", "tq2_0", "q1_0", "q2_0"), "q4_0")
FALLBACKS |= dict.fromkeys(("q3_k", "q2_k", "iq4_xs", "nvfp4", "iq3_s", *NEED_IMPORTANCE), "iq4_nl")


# Routers, the small parts of recurrent layers, and the experts' biases. Then an encoder's token types and heads.
SENSITIVE = re.compile(
    r"blk\.\d+\.((ffn_gate_inp\w*|ssm_conv1d|shortconv\.conv|ssm_norm)\.weight|ssm_[ad]|\w+\.bias)"
    r"|blk\.\d+\.(ple_conv1d|hc_(attn|ffn)_inject|indexer\.[qk]_proj)\.weight"
    r"|(token_types|cls|cls\.output|dense_\d+)\.weight"
)
EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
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


def wanted_types(
    shapes: Mapping[str, tuple[int, ...]], mix: Mix, output: str, heads_per_key: int = 1
) -> dict[str, str]:
    """`output` names the output matrix."""
    matches = (re.fullmatch(r"blk\.(\d+)\.(\w+?)(_exps|_shexp)?\.weight", name) for name in shapes)
    in_layers = {match[0]: (int(match[1]), match[2], match[3] == "_exps") for match in matches if match}
    layers = {layer for layer, _, _ in in_layers.values()}
    n_layers = 1 + max((layer for layer in layers if f"blk.{layer}.nextn.eh_proj.weight" not in shapes), default=0)
    n_experts = max((shape[0] for name, shape in shapes.items() if "_exps." in name and len(shape) == 3), default=0)

    types = {name: _usual_type(name, len(shape), mix) for name, shape in shapes.items()}
    for name, (layer, kind, is_experts) in in_layers.items():
        place = Place(layer, n_layers, n_experts, heads_per_key)
        is_matrix = len(shapes[name]) == (3 if is_experts else 2)
        for rule in mix.rules:
            if is_matrix and kind in rule.kinds and rule.applies(place):
                types[name] = rule.dtype
    if mix.embedding:
        types |= {name: mix.embedding for name in EMBEDDINGS if name in shapes}
    if output in shapes:
        is_too_coarse = fitting_type(mix.output, row_length(shapes[output])) == "q5_1"
        types[output] = "q8_0" if is_too_coarse else mix.output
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


def row_length(shape: tuple[int, ...]) -> int:
    return shape[-1] if shape else 1


def fitting_type(dtype: str, length: int) -> str:
    candidates = (dtype, FALLBACKS.get(dtype, dtype), "f16")
    return next(candidate for candidate in candidates if length % type_traits(candidate).block_size == 0)
