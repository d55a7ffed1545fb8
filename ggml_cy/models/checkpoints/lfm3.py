"""The checkpoints of LFM3."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.gemma4 import NO_ROTATION
from ggml_cy.models.checkpoints.lfm2 import LFM2Checkpoint
from ggml_cy.models.checkpoints.llama import ATTENTION
from ggml_cy.models.checkpoints.rotary import rotary_settings, rotated_dimensions, split_by_kind
from ggml_cy.models.checkpoints.steps import layers_of_type

USUAL_ROTATION = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
}


def usual_layer_types(n_layers: int) -> list[str]:
    """After two convolutions every other layer attends, in turn to all tokens and to a window."""
    cycle = ["full_attention", "conv", "sliding_attention", "conv"]
    return ["conv" if number < 2 else cycle[(number - 2) % 4] for number in range(n_layers)]


class LFM3Checkpoint(LFM2Checkpoint):
    biased_if: ClassVar[dict[str, str]] = LFM2Checkpoint.biased_if | {"attention_bias": ATTENTION}
    config_defaults: ClassVar[dict[str, Any]] = {
        "conv_L_cache": 7,
        "head_dim": 128,
        "num_key_value_heads": 4,
        "rope_theta": 1e6,
        "sliding_window": 256,
    }
    renames: ClassVar[dict[str, str | None]] = LFM2Checkpoint.renames | {
        "embedding_norm": "output_norm",
        r"layers\.(\d+)\.post_operator_norm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.post_ffn_norm": r"blk.\1.post_ffw_norm",
        r"layers\.(\d+)\.self_attn\.([qk])_norm": r"blk.\1.attn_\2_norm",
        r"layers\.(\d+)\.self_attn\.(?:gate|g)_proj": r"blk.\1.attn_gate",
    }
    peft_modules: ClassVar[dict[str, str]] = LFM2Checkpoint.peft_modules | {
        "attn_output": "self_attn.o_proj",
        "attn_gate": "self_attn.g_proj",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if "layer_types" not in config:
            n_layers = min(config.count("num_hidden_layers"), len(weights))  # a damaged config may claim billions
            config = config.replace(layer_types=usual_layer_types(n_layers))
        layers_of_type(config, "conv", "sliding_attention")  # which refuses any other
        types = config.list_of("layer_types", str)
        for number, kind in enumerate(types):
            _check_flag(config, "use_sandwich_norm", f"blk.{number}.post_ffw_norm.weight", weights)
            if kind != "conv":
                _check_flag(config, "use_attention_gate", f"blk.{number}.attn_gate.weight", weights)

        flat, sliding_base = _import_rotations(config, weights)
        as_lfm2 = flat.replace(
            layer_types=["conv" if kind == "conv" else "full_attention" for kind in types],
            norm_eps=config.get("rms_norm_eps", float, config.get("norm_eps", float, 1e-5)),
            hidden_act=None,
        )
        settings = super().import_checkpoint(as_lfm2, weights)
        slides = [kind == "sliding_attention" for kind in types]
        if any(slides):
            settings["attention.sliding_window"] = config.count("sliding_window")
            settings["attention.sliding_window_pattern"] = np.array(slides)
            settings["rope.freq_base_swa"] = sliding_base
        return settings


def _check_flag(config: Settings, flag: str, name: str, weights: dict[str, Weight]) -> None:
    """The network goes by the tensors, so they must agree with the flag."""
    is_on = config.get(flag, bool, True)
    if is_on != (name in weights):
        raise FormatError(f"{config.source}: by {flag}, there should be {'a' if is_on else 'no'} tensor {name}")


def _import_rotations(config: Settings, weights: dict[str, Weight]) -> tuple[Settings, float]:
    """As `split_by_kind`. A proportional rotation becomes a plain one, with factors that stop the slower pairs."""
    config.require("rope_scaling", {})
    if "rope_parameters" not in config:
        config = config.replace(rope_parameters=USUAL_ROTATION)
    flat, sliding_base = split_by_kind(config, config.positive("rope_theta", 1e6))
    given = rotary_settings(flat)
    kind = given.get("rope_type", str, "default")
    if kind == "proportional":
        given.require("factor", 1)
        head_size = config.count("head_dim")
        n_pairs, n_turning = head_size // 2, rotated_dimensions(flat, head_size, 1.0) // 2
        weights["rope_freqs.weight"] = Weight(
            (n_pairs,), "f32", lambda: np.where(np.arange(n_pairs) < n_turning, 1, NO_ROTATION)
        )
    if kind in ("default", "proportional"):  # transformers ignores partial_rotary_factor in the first
        plain = {"rope_theta": given.positive("rope_theta", config.positive("rope_theta", 1e6))}
        flat = flat.replace(rope_parameters=plain, partial_rotary_factor=None)
    return flat, sliding_base
