"""Finding a bias that is missing, or one too many. A network would take either as a variant."""

import re
from collections.abc import Collection

from ggml_cy._base.errors import FormatError


def check_biases(names: Collection[str], required: str, allowed: str | None, source: object) -> None:
    """The patterns match kinds of tensor, such as attn_q. A kind that has a bias in one layer needs one in all."""
    parts = [match.groups() for name in names if (match := re.fullmatch(r"(blk\.\d+\.)?([\w.]+)\.(weight|bias)", name))]
    with_bias = {kind for _, kind, suffix in parts if suffix == "bias"}
    for layer, kind, suffix in parts:
        name = f"{layer or ''}{kind}"
        if suffix == "weight" and (kind in with_bias or re.fullmatch(required, kind)) and f"{name}.bias" not in names:
            raise FormatError(f"{source} has no tensor {name}.bias")
        if suffix == "bias" and allowed is not None and f"{name}.weight" in names and not re.fullmatch(allowed, kind):
            raise FormatError(f"{source} has a tensor {name}.bias, though its config.json gives that layer no bias")


def check_router_biases(names: Collection[str], are_expected: bool, source: object) -> None:
    for name in names:
        bias = name.replace("ffn_gate_inp.weight", "exp_probs_b.bias")
        if bias != name and (bias in names) != are_expected:
            raise FormatError(f"{source} should have {'a' if are_expected else 'no'} tensor {bias}")
