"""The checkpoints of gpt-oss, whose experts may be in MXFP4."""

from typing import Any, ClassVar

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.formats.quantized_checkpoints import mxfp4_weight
from ggml_cy.models.checkpoints.llama import ATTENTION, LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import rotary_settings
from ggml_cy.models.checkpoints.steps import import_experts, import_window

PERIOD = 2
ALPHA, LIMIT = 1.702, 7.0


class GPTOSSCheckpoint(LlamaCheckpoint):
    model_type = "gpt_oss"
    permutes_heads = False
    biased = r"ffn_gate_inp|ffn_\w+_exps"
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": ATTENTION}
    config_defaults: ClassVar[dict[str, Any]] = {
        "attention_bias": True,
        "head_dim": 64,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1.5e5,
        "sliding_window": 128,
    }
    renames: ClassVar[dict[str, str | None]] = LlamaCheckpoint.renames | {
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.self_attn\.sinks": r"blk.\1.attn_sinks.weight",
        r"layers\.(\d+)\.mlp\.router": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.mlp\.experts\.(gate_up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
        r"layers\.(\d+)\.mlp\.experts\.(gate_up|down)_proj_bias": r"blk.\1.ffn_\2_exps.bias",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if not rotary_settings(config).values:  # transformers would assume YaRN
            raise FormatError(f"{config.source} has no rope_parameters")
        for name in [name for name in weights if "_exps." in name]:
            weight = by_output(weights.pop(name), name, config.source)
            if "gate_up" in name:  # which take turns
                weights[name.replace("gate_up", "gate")] = every_other(weight, 0)
                weights[name.replace("gate_up", "up")] = every_other(weight, 1)
            else:
                weights[name] = weight
        return {
            **super().import_checkpoint(config, weights),
            **import_experts(config, weights, "num_local_experts"),
            **import_window(config, PERIOD),
            "swiglu_alpha": config.get("swiglu_alpha", float, ALPHA),
            "swiglu_limit": config.positive("swiglu_limit", LIMIT),
        }


def by_output(weight: Weight, name: str, source: object) -> Weight:
    """With the shape (experts, outputs, ...). Unless they are in MXFP4, the checkpoint's matrices are transposed."""
    if len(weight.shape) != (3 if name.endswith("weight") else 2):
        raise FormatError(f"{source}: {name} has the wrong number of axes")
    if len(weight.shape) == 2 or weight.raw:
        return weight
    _, n_inputs, n_outputs = weight.shape
    return weight.each_rearranged(lambda values: values.swapaxes(1, 2), (n_outputs, n_inputs))


def every_other(weight: Weight, first: int) -> Weight:
    """Of the outputs."""
    inner = (len(range(first, weight.shape[1], 2)), *weight.shape[2:])
    if raw := weight.raw:
        return mxfp4_weight((weight.shape[0], *inner), lambda: raw()[:, first::2])
    return weight.each_rearranged(lambda values: values[:, first::2], inner)
