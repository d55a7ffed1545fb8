"""Qwen3.5 and Qwen3-Next: gated delta nets, with gated attention in every fourth layer."""

import dataclasses
import functools
import operator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Context, Tensor
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    AdaptedAttention,
    gated_by,
    with_separate_projections,
)
from ggml_cy.models.architectures.importing import (
    EXPERT_RENAMES,
    add_one,
    change_values,
    drop_single_axes,
    import_rates,
    layers_of_type,
)
from ggml_cy.models.architectures.parts import Parts, rows_of
from ggml_cy.models.architectures.qwen3 import Qwen3, import_qwen_experts
from ggml_cy.models.architectures.rotary import (
    rotary_settings,
)
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.blocks import Stateful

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


def with_query_gate(attention: nn.Attention, x: Tensor, step: nn.Step, rows: Layer) -> nn.Attention:
    """Q's projection gives each head a query, and then a gate."""
    q, k, v = attention.projections
    both = q(x).reshape(len(x), attention.n_heads, 2, attention.head_size)
    gate = rows(both[:, :, 1].reshape(len(x), -1))
    return gated_by(dataclasses.replace(attention, projections=[lambda _: both[:, :, 0], k, v]), gate)


class Qwen35(Qwen3):
    name, model_type = "qwen35", "qwen3_5_text"
    rotated_share = 0.25
    groups_are_consecutive = False
    config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 256, "num_key_value_heads": 4}
    renames: ClassVar[dict[str, str | None]] = Qwen3.renames | {
        r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
        r"layers\.(\d+)\.linear_attn\.in_proj_qkv": r"blk.\1.attn_qkv",
        r"layers\.(\d+)\.linear_attn\.in_proj_z": r"blk.\1.attn_gate",
        r"layers\.(\d+)\.linear_attn\.in_proj_a": r"blk.\1.ssm_alpha",
        r"layers\.(\d+)\.linear_attn\.in_proj_b": r"blk.\1.ssm_beta",
        r"layers\.(\d+)\.linear_attn\.(conv1d|norm)": r"blk.\1.ssm_\2",
        r"layers\.(\d+)\.linear_attn\.A_log": r"blk.\1.ssm_a",
        r"layers\.(\d+)\.linear_attn\.dt_bias": r"blk.\1.ssm_dt.bias",
        r"layers\.(\d+)\.linear_attn\.out_proj": r"blk.\1.ssm_out",
        r"mtp\..*": None,  # layers that only guess further tokens
    }

    def build(self, parts: Parts) -> nn.Decoder:
        rotary, period = parts.rotary(self.pairing), parts.settings.count("full_attention_interval", PERIOD)
        blocks = []
        for number, layer in enumerate(parts.layers):
            is_recurrent = parts.is_marked("attention.recurrent_layers", number, period)
            blocks.append(
                nn.Block(
                    parts.rms_norm(f"{layer}.attn_norm"),
                    self.delta_net(parts, layer) if is_recurrent else self.attention(parts, layer, rotary),
                    parts.rms_norm(f"{layer}.post_attention_norm"),
                    parts.feed_forward(layer),
                )
            )
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary) -> Stateful:
        attention = parts.attention(layer, q_parts=2, rotary=rotary, **parts.qk_norms(layer))
        return AdaptedAttention(with_separate_projections(attention), with_query_gate)

    def delta_net(self, parts: Parts, layer: str) -> Stateful:
        settings, weights = parts.settings, parts.weights
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        settings.require("ssm.inner_size", sizes.inner)
        qkv, gate = self.qkv_and_gate(parts, layer, sizes)
        beta, alpha = self.beta_and_alpha(parts, layer, sizes)
        return nn.GatedDeltaNet(
            qkv,
            weights.linear(f"{layer}.ssm_out", self.width, sizes.inner),
            gate=gate,
            alpha=alpha,
            beta=beta,
            conv_weight=weights.take(f"{layer}.ssm_conv1d.weight", sizes.channels, settings.count("ssm.conv_kernel")),
            rates=weights.take(f"{layer}.ssm_a", sizes.n_heads),
            dt_bias=weights.take(f"{layer}.ssm_dt.bias", sizes.n_heads),
            norm=parts.rms_norm(f"{layer}.ssm_norm", sizes.head_size),
            head_size=sizes.head_size,
            n_groups=sizes.n_groups,
            groups_are_consecutive=not settings.get("ssm.v_head_reordered", bool, not self.groups_are_consecutive),
        )

    def qkv_and_gate(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        weights, n_rows = parts.weights, sizes.channels + sizes.inner
        if f"{layer}.attn_qkv_gate.weight" in weights:
            both = weights.linear(f"{layer}.attn_qkv_gate", n_rows, self.width)
        elif f"{layer}.ssm_in.weight" in weights:  # the first files of Qwen3-Next keep the checkpoint's order
            grouped = weights.take(f"{layer}.ssm_in.weight", n_rows, self.width)
            rows = grouped.raw().view(np.uint8)[sizes.rows_by_role()]
            both = nn.Linear(Context().from_bytes(rows, grouped.dtype))
        else:
            qkv = weights.linear(f"{layer}.attn_qkv", sizes.channels, self.width)
            return qkv, weights.linear(f"{layer}.attn_gate", sizes.inner, self.width)
        return rows_of(both, 0, sizes.channels), rows_of(both, sizes.channels, n_rows)

    def beta_and_alpha(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        weights, n_heads = parts.weights, sizes.n_heads
        if f"{layer}.ssm_beta_alpha.weight" in weights:
            both = weights.linear(f"{layer}.ssm_beta_alpha", 2 * n_heads, self.width)
            return rows_of(both, 0, n_heads), rows_of(both, n_heads, 2 * n_heads)
        beta = weights.linear(f"{layer}.ssm_beta", n_heads, self.width)
        return beta, weights.linear(f"{layer}.ssm_alpha", n_heads, self.width)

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
        sections = rotary_settings(config).list_of("mrope_section", int, [11, 11, 10])  # llama.cpp asks for them
        return settings | {
            "full_attention_interval": period,
            "rope.dimension_sections": [*sections, 0, 0, 0, 0][:4],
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

    def _arrange_factors(self, factors: dict[str, Factors], settings: Settings) -> None:
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        heads, values, channels = sizes.heads_in_turns(), sizes.values_in_turns(), sizes.channels_in_turns()
        rows = {"ssm_alpha": heads, "ssm_beta": heads, "attn_gate": values, "attn_qkv": channels}
        for name, one in factors.items():
            if (role := name.split(".")[-2]) in rows:
                factors[name] = one.with_rows(rows[role])
            elif role == "ssm_out":
                factors[name] = Factors(one.down[:, values], one.up)


class Qwen35MoE(Qwen35):
    name, model_type = "qwen35moe", "qwen3_5_moe_text"
    config_defaults: ClassVar[dict[str, Any]] = {"head_dim": 256, "num_key_value_heads": 2}
    renames: ClassVar[dict[str, str | None]] = Qwen35.renames | EXPERT_RENAMES

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return super().import_checkpoint(config, weights) | import_qwen_experts(config, weights, True)


class Qwen3Next(Qwen35MoE):
    name, model_type = "qwen3next", "qwen3_next"
    groups_are_consecutive = True
    config_defaults: ClassVar[dict[str, Any]] = Qwen35MoE.config_defaults | {"intermediate_size": 5632}
    renames: ClassVar[dict[str, str | None]] = Qwen35MoE.renames | {
        r"layers\.(\d+)\.linear_attn\.in_proj_qkvz": r"blk.\1.ssm_in",
        r"layers\.(\d+)\.linear_attn\.in_proj_ba": r"blk.\1.ssm_ba",
    }

    def beta_and_alpha(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        both = parts.weights.linear(f"{layer}.ssm_ba", 2 * sizes.n_heads, self.width)  # each group's betas, then alphas

        def half(which: int, x: Tensor) -> Tensor:
            return both(x).reshape(len(x), sizes.n_groups, 2, -1)[:, :, which].reshape(len(x), -1)

        return functools.partial(half, 0), functools.partial(half, 1)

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

    def _arrange_factors(self, factors: dict[str, Factors], settings: Settings) -> None:
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        for name in [name for name in factors if name.endswith(".ssm_in.weight")]:
            both, parts = factors.pop(name), np.split(sizes.rows_by_role(), [sizes.channels])
            for role, rows in zip(("attn_qkv", "attn_gate"), parts, strict=True):
                factors[name.replace("ssm_in", role)] = both.with_rows(rows)
