"""The checkpoints of Qwen3.5 and Qwen3-Next, which order the heads of their delta nets otherwise than GGUF."""

import operator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.qwen3 import Qwen3Checkpoint, import_qwen_experts
from ggml_cy.models.checkpoints.rotary import import_sections
from ggml_cy.models.checkpoints.steps import (
    EXPERT_RENAMES,
    add_one,
    change_values,
    drop_single_axes,
    import_rates,
    layers_of_type,
)

PERIOD = 4


class DeltaSizes(NamedTuple):
    n_groups: int  # the heads of Q and of K
    n_heads: int  # of V
    head_size: int

    @property
    def inner(self) -> int:
        return self.n_heads * self.head_size

    @property
    def channels(self) -> int:
        return 2 * self.n_groups * self.head_size + self.inner

    def heads_in_turns(self) -> NDArray[np.intp]:
        """In Qwen3.5's checkpoint a head of keys serves consecutive heads of values. In GGUF they take turns."""
        return np.arange(self.n_heads).reshape(self.n_groups, -1).T.ravel()

    def values_in_turns(self) -> NDArray[np.intp]:
        return np.arange(self.inner).reshape(self.n_heads, -1)[self.heads_in_turns()].ravel()

    def channels_in_turns(self) -> NDArray[np.intp]:
        n_others = self.channels - self.inner
        return np.concatenate([np.arange(n_others), n_others + self.values_in_turns()])

    def rows_by_role(self) -> NDArray[np.intp]:
        """Qwen3-Next keeps Q, K, V and the gate together for each group. These rows are all of Q, then K, and so on."""
        rows = np.arange(self.channels + self.inner).reshape(self.n_groups, -1)
        ends = np.cumsum([self.head_size, self.head_size, self.inner // self.n_groups])
        return np.concatenate([part.ravel() for part in np.split(rows, ends, axis=1)])


def read_sizes(settings: Settings, *keys: str) -> DeltaSizes:
    sizes = DeltaSizes(*map(settings.count, keys))
    if sizes.n_heads % sizes.n_groups:
        raise FormatError(f"{settings.source}: {keys[1]} should be a multiple of {keys[0]}")
    return sizes


class Qwen35Checkpoint(Qwen3Checkpoint):
    model_type = "qwen3_5_text"
    rotated_share = 0.25
    runs_draft_layer = True
    biased_if: ClassVar[dict[str, str]] = {"attention_bias": "attn_(q|k|v|output)"}  # attn_qkv is a delta net's
    usual_sections = (11, 11, 10)
    config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 256, "num_key_value_heads": 4}
    renames: ClassVar[dict[str, str | None]] = Qwen3Checkpoint.renames | {
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.linear_attn\.in_proj_qkv": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.linear_attn\.in_proj_z": r"blk.\1.attn_gate",
        r"layers\.(\d+)\.linear_attn\.in_proj_a": r"blk.\1.ssm_alpha",
        r"layers\.(\d+)\.linear_attn\.in_proj_b": r"blk.\1.ssm_beta",
        r"layers\.(\d+)\.linear_attn\.(conv1d|norm)": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.linear_attn\.A_log": r"blk.\1.ssm_a",
        r"layers\.(\d+)\.linear_attn\.dt_bias": r"blk.\1.ssm_dt.bias",
        r"layers\.(\d+)\.linear_attn\.out_proj": r"blk.\1.ssm_out",
        r"mtp\..*": None,  # any draft layers after the first
    }
    peft_modules: ClassVar[dict[str, str]] = Qwen3Checkpoint.peft_modules | {
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_out": "linear_attn.out_proj",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("attn_output_gate", True)
        config.require("use_sliding_window", False)
        config.require("linear_value_head_dim", config.count("linear_key_head_dim"))
        sizes = read_sizes(config, "linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim")
        add_one(weights, r"(?<!ssm_)norm\.weight")
        import_rates(weights)
        drop_single_axes(weights, "ssm_conv1d")
        cls.arrange_delta_nets(weights, sizes, config.source)

        plain = config.replace(
            layer_types=None,
            intermediate_size=config.values.get("intermediate_size") or config.values.get("moe_intermediate_size"),
        )
        settings = super().import_checkpoint(plain, weights)
        period = config.count("full_attention_interval", PERIOD)
        if "layer_types" in config:
            are_recurrent = layers_of_type(config, "linear_attention")
            if are_recurrent != [number % period != 0 for number in range(1, len(are_recurrent) + 1)]:
                settings["attention.recurrent_layers"] = np.array(are_recurrent)
        return settings | {
            "full_attention_interval": period,
            **import_sections(config, cls.usual_sections),
            "ssm.conv_kernel": config.count("linear_conv_kernel_dim"),
            "ssm.group_count": sizes.n_groups,
            "ssm.time_step_rank": sizes.n_heads,
            "ssm.state_size": sizes.head_size,
            "ssm.inner_size": sizes.inner,
        }

    @classmethod
    def arrange_delta_nets(cls, weights: dict[str, Weight], sizes: DeltaSizes, source: object) -> None:
        # The shapes are checked before any of these runs.
        change_values(weights, r"\.ssm_(a$|dt\.|alpha\.|beta\.)", lambda weight: weight[sizes.heads_in_turns()])
        change_values(weights, r"\.attn_gate\.", lambda weight: weight[sizes.values_in_turns()])
        change_values(weights, r"\.(attn_qkv|ssm_conv1d)\.", lambda weight: weight[sizes.channels_in_turns()])
        change_values(weights, r"\.ssm_out\.weight", lambda weight: weight[:, sizes.values_in_turns()])

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        heads, values, channels = sizes.heads_in_turns(), sizes.values_in_turns(), sizes.channels_in_turns()
        rows = {"ssm_alpha": heads, "ssm_beta": heads, "attn_gate": values, "attn_qkv": channels}
        for name, one in factors.items():
            if (role := name.split(".")[-2]) in rows:
                factors[name] = one.with_rows(rows[role])
            elif role == "ssm_out":
                factors[name] = Factors(one.down[:, values], one.up)


class Qwen35MoECheckpoint(Qwen35Checkpoint):
    model_type = "qwen3_5_moe_text"
    config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 256, "num_key_value_heads": 2}
    renames: ClassVar[dict[str, str | None]] = Qwen35Checkpoint.renames | EXPERT_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, True)


class Qwen3NextCheckpoint(Qwen35MoECheckpoint):
    model_type = "qwen3_next"
    config_defaults: ClassVar[dict[str, Any]] = Qwen35MoECheckpoint.config_defaults | {"intermediate_size": 5632}
    renames: ClassVar[dict[str, str | None]] = Qwen35MoECheckpoint.renames | {
        r"layers\.(\d+)\.linear_attn\.in_proj_qkvz": r"blk.\1.ssm_in",
        r"layers\.(\d+)\.linear_attn\.in_proj_ba": r"blk.\1.ssm_ba",
    }
    peft_modules: ClassVar[dict[str, str]] = Qwen35MoECheckpoint.peft_modules | {
        **dict.fromkeys(["attn_qkv", "attn_gate"], "linear_attn.in_proj_qkvz"),
        "ssm_ba": "linear_attn.in_proj_ba",
    }

    @classmethod
    def arrange_delta_nets(cls, weights: dict[str, Weight], sizes: DeltaSizes, source: object) -> None:
        for name in [name for name in weights if name.endswith(".ssm_in.weight")]:
            both = weights.pop(name)
            if both.shape[:1] != (sizes.channels + sizes.inner,):
                raise FormatError(f"{source}: {name} should have {sizes.channels + sizes.inner} rows")
            parts = np.split(sizes.rows_by_role(), [sizes.channels])
            for role, rows in zip(("attn_qkv", "attn_gate"), parts, strict=True):
                shape = (len(rows), *both.shape[1:])
                weights[name.replace("ssm_in", role)] = both.rearranged(operator.itemgetter(rows), shape)

    @classmethod
    def arrange_factors(cls, factors: dict[str, Factors], settings: Settings) -> None:
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        for name in [name for name in factors if name.endswith(".ssm_in.weight")]:
            both, parts = factors.pop(name), np.split(sizes.rows_by_role(), [sizes.channels])
            for role, rows in zip(("attn_qkv", "attn_gate"), parts, strict=True):
                factors[name.replace("ssm_in", role)] = both.with_rows(rows)
