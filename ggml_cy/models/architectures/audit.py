"""Finding what a file says that no part of the network has obeyed."""

import logging
import re
from collections.abc import Collection

import numpy as np

from ggml_cy._errors import FormatError, UnsupportedError, one_line
from ggml_cy._settings import Settings

# The tensors show these, or they matter only to images, or to a feature that is off.
HARMLESS = re.compile(
    r"vocab_size|feed_forward_length|leading_dense_block_count|expert_(?!count$).*|ssm\..*|tensor_data_layout"
    r"|rope\.dimension_sections|n_deepstack_layers|(vision|audio|mm)\..*|rope\.scaling\.finetuned"
    r"|attention\.layer_norm(_rms)?_epsilon"
)
# These would change the logits in any family. A family that obeys one has read it.
DECISIVE = re.compile(
    r"expert_count|(attn|final)_logit_softcapping|(embedding|residual|logit)_scale|swiglu_clamp.*"
    r"|attention\.(scale|output_scale|temperature_scale|sliding_window_pattern|shared_kv_layers)"
    r"|rope\.scaling\.(alpha|yarn_ext_factor)"
)


def check_unread_keys(settings: Settings) -> None:
    """A value of 0 turns a feature off."""
    for key in settings.values:
        if key.startswith("prism.hadamard."):
            raise UnsupportedError(
                f"{settings.source}: {one_line(key):.60} marks rotated weights, which are not supported"
            )
    for key in settings._unasked():
        value = settings._raw(key)
        if HARMLESS.fullmatch(key) or (isinstance(value, int | float | np.ndarray) and not np.any(value)):
            continue
        if DECISIVE.fullmatch(key):
            settings.require(key)
        logging.getLogger("ggml_cy").warning(
            "%s has the setting %.80s, which this architecture does not use",
            settings.source,
            one_line(settings._prefix + key),
        )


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
