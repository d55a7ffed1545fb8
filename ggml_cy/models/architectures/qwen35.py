"""Qwen3.5 and Qwen3-Next: gated delta nets, with gated attention in every fourth layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ggml_cy import nn
from ggml_cy._core import Context, Tensor, sigmoid
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.drafts import read_draft_layer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.qwen35 import (
    PERIOD,
    DeltaSizes,
    Qwen3NextCheckpoint,
    Qwen35Checkpoint,
    Qwen35MoECheckpoint,
    read_sizes,
)
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.blocks import Stateful


@dataclass(frozen=True, eq=False)
class GatedAttention(nn.Attention):
    """Q's projection gives each head a query, and then a gate for what that head has attended to."""

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        q_and_gate, k, v = self.project(x)
        q = q_and_gate[..., : self.head_size]
        gate = q_and_gate[..., self.head_size :].reshape(len(x), -1)
        mixed = self.attend(q, k, v, step, cache, wanted_only=wanted_only)
        if wanted_only:
            gate = gate[step.wanted]
        return self.out(mixed * sigmoid(gate))


class Qwen35(Qwen35Checkpoint, Transformer):
    name = "qwen35"
    takes_pictures = has_position_axes = True
    groups_are_consecutive = False  # in files that do not say

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary_in_sections(self.usual_sections, interleaved=True)
        period = parts.settings.count("full_attention_interval", PERIOD)

        def block(layer: str, is_recurrent: bool = False) -> nn.Block:
            return nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=self.delta_net(parts, layer) if is_recurrent else self.attention(parts, layer, rotary),
                mlp_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
                mlp=parts.feed_forward(layer),
            )

        blocks = []
        for number, layer in enumerate(parts.layers):
            blocks.append(block(layer, parts.is_marked("attention.recurrent_layers", number, period)))
        decoder = nn.Decoder(blocks, parts.rms_norm("output_norm"))
        self.draft_layers = read_draft_layer(parts, block, decoder.norm)
        return decoder

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary) -> Stateful:
        return parts.attention(layer, kind=GatedAttention, q_parts=2, rotary=rotary, **parts.qk_norms(layer))

    def delta_net(self, parts: Parts, layer: str) -> Stateful:
        settings, weights = parts.settings, parts.weights
        sizes = read_sizes(settings, "ssm.group_count", "ssm.time_step_rank", "ssm.state_size")
        settings.require("ssm.inner_size", sizes.inner)
        qkv, gate = self.qkv_and_gate(parts, layer, sizes)
        beta, alpha = self.beta_and_alpha(parts, layer, sizes)
        heads_take_turns = settings.get("ssm.v_head_reordered", bool, not self.groups_are_consecutive)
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
            groups_are_consecutive=not heads_take_turns,
        )

    def qkv_and_gate(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        """Files have these two apart, fused, or fused in the checkpoint's order."""
        weights, n_rows = parts.weights, sizes.channels + sizes.inner
        if f"{layer}.attn_qkv_gate.weight" in weights:
            both = weights.linear(f"{layer}.attn_qkv_gate", n_rows, self.width)
        elif f"{layer}.ssm_in.weight" in weights:  # as in the first files of Qwen3-Next
            grouped = weights.take(f"{layer}.ssm_in.weight", n_rows, self.width)
            rows = grouped.raw().view(np.uint8)[sizes.rows_by_role()]
            both = nn.Linear(Context().from_bytes(rows, grouped.dtype))
        else:
            qkv = weights.linear(f"{layer}.attn_qkv", sizes.channels, self.width)
            gate = weights.linear(f"{layer}.attn_gate", sizes.inner, self.width)
            return qkv, gate
        return nn.LinearRows(both, 0, sizes.channels), nn.LinearRows(both, sizes.channels, n_rows)

    def beta_and_alpha(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        weights, n_heads = parts.weights, sizes.n_heads
        if f"{layer}.ssm_beta_alpha.weight" in weights:
            both = weights.linear(f"{layer}.ssm_beta_alpha", 2 * n_heads, self.width)
            return nn.LinearRows(both, 0, n_heads), nn.LinearRows(both, n_heads, 2 * n_heads)
        beta = weights.linear(f"{layer}.ssm_beta", n_heads, self.width)
        alpha = weights.linear(f"{layer}.ssm_alpha", n_heads, self.width)
        return beta, alpha


class Qwen35MoE(Qwen35MoECheckpoint, Qwen35):
    name = "qwen35moe"


@dataclass(frozen=True, eq=False)
class HalfOfEachGroup(nn.Module):
    """Of the outputs of `whole`, which come in groups, the first half of each group (0) or the second (1)."""

    whole: Layer
    n_groups: int
    half: int

    def __call__(self, x: Tensor) -> Tensor:
        halves = self.whole(x).reshape(len(x), self.n_groups, 2, -1)
        return halves[:, :, self.half].reshape(len(x), -1)


class Qwen3Next(Qwen3NextCheckpoint, Qwen35MoE):
    name = "qwen3next"
    takes_pictures = False
    groups_are_consecutive = True

    def beta_and_alpha(self, parts: Parts, layer: str, sizes: DeltaSizes) -> tuple[Layer, Layer]:
        both = parts.weights.linear(f"{layer}.ssm_ba", 2 * sizes.n_heads, self.width)
        return HalfOfEachGroup(both, sizes.n_groups, 0), HalfOfEachGroup(both, sizes.n_groups, 1)
