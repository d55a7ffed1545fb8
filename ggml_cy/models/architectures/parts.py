"""Reading `nn` blocks from a file, under GGUF's usual names and keys."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import gelu, gelu_erf, glu, relu, sigmoid, silu, softmax
from ggml_cy.models.architectures.rotary import read_rotary, read_sections
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING, SOFTMAX_GATING
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights
from ggml_cy.nn.attention import Layer

ACTIVATIONS = {"gelu": gelu, "gelu_erf": gelu_erf, "relu": relu, "silu": silu}


class Parts:
    """Takes `nn` blocks from a file, under GGUF's usual names and keys, in the sizes that the network has read.

    A `layer` is a name such as "blk.0", and `layers` yields them all, once. A `number` counts the layers from 0.
    """

    def __init__(self, sizes: Network, settings: Settings, weights: Weights) -> None:
        self.sizes: Network = sizes
        self.settings: Settings = settings
        self.weights: Weights = weights
        # Lazy, as a damaged file may claim billions.
        self.layers: Iterator[str] = (f"blk.{number}" for number in range(sizes.n_layers))

    def size(self, key: str, layer: str, default: int | None = None) -> int:
        """The layer's value of a key that holds one size, or lists one for each layer."""
        return self.settings.per_layer(key, int(layer.removeprefix("blk.")), default)

    def has_keys(self, layer: str) -> bool:
        """Whether the layer attends. It is False for the recurrent layers of a hybrid."""
        return self.size("attention.head_count_kv", layer, 1) > 0

    def is_marked(self, key: str, number: int, period: int) -> bool:
        """The key lists a flag for each layer, or gives a period whose layers all have it but the last."""
        if not self.settings.is_list(key):
            return (number + 1) % self.settings.count(key, period) != 0
        flags = self.settings.list_of(key, bool)
        if len(flags) < self.sizes.n_layers:
            raise FormatError(f"{self.settings.source}: {key} should have {self.sizes.n_layers} entries")
        return flags[number]

    # ---- Norms

    def layer_norm(self, name: str) -> nn.LayerNorm:
        """Over the network's width, with the file's epsilon."""
        eps = self.settings.get("attention.layer_norm_epsilon", float)
        return self.weights.layer_norm(name, self.sizes.width, eps)

    @property
    def rms_eps(self) -> float:
        """The file's epsilon for RMS norms."""
        return self.settings.get("attention.layer_norm_rms_epsilon", float)

    def rms_norm(self, name: str, size: int | None = None) -> nn.RMSNorm:
        """Over `size` elements, by default the network's width."""
        return self.weights.rms_norm(name, size or self.sizes.width, self.rms_eps)

    def qk_norms(self, layer: str) -> dict[str, Any]:
        """The options `q_norm` and `k_norm` of `attention`, over each head."""
        return {
            "q_norm": self.rms_norm(f"{layer}.attn_q_norm", self.sizes.head_size),
            "k_norm": self.rms_norm(f"{layer}.attn_k_norm", self.sizes.head_size),
        }

    # ---- Positions and windows

    def learned_positions(self) -> nn.Embedding:
        """A row for each position in the context."""
        return nn.Embedding(self.weights.take("position_embd.weight", self.sizes.context_length, self.sizes.width))

    def rotary(self, pairing: str, *, rounds_ramp: bool = True, has_magnitude: bool = True) -> nn.Rotary:
        """The file's rotation, with any scaling. Call it once, and give the result to each layer.

        YaRN may lengthen the network's context. `rounds_ramp` is for files that do not say whether its ramp ends on
        whole pairs. Without `has_magnitude`, it leaves the length of a vector alone.
        """
        rotary, longest = read_rotary(
            self.settings,
            self.weights,
            pairing,
            self.sizes.head_size,
            rounds_ramp=rounds_ramp,
            has_magnitude=has_magnitude,
        )
        self.sizes.context_length = max(self.sizes.context_length, longest)
        return rotary

    def rotary_in_sections(self, usual: Sequence[int], *, interleaved: bool) -> nn.Rotary:
        """M-RoPE: `rotary("halves")`, whose pairs are divided among a picture's time, row and column.

        `usual` counts the pairs of each, for files that do not.
        """
        rotary = self.rotary("halves")
        sections = read_sections(self.settings, usual, (rotary.n_dims or self.sizes.head_size) // 2)
        return dataclasses.replace(rotary, sections=sections, interleaved=interleaved)

    def window(self, number: int, period: int) -> int | None:
        """A layer's window, in a family where usually all layers slide but the last of each `period`."""
        size = self.settings.count("attention.sliding_window")
        return size if self.is_marked("attention.sliding_window_pattern", number, period) else None

    def uniform_window(self) -> int | None:
        """The window of all the layers, if the file has one."""
        return self.settings.size("attention.sliding_window", 0) or None

    def optional_window(self, number: int, *, all_slide: bool = False) -> int | None:
        """A layer's window, in a family with no usual pattern. `all_slide` is for a file that lists none."""
        if "attention.sliding_window_pattern" in self.settings:
            return self.window(number, 1)
        window = self.uniform_window()
        return window if all_slide else None

    # ---- Mixers

    def head_counts(self, layer: str) -> tuple[int, int]:
        """The layer's heads of queries, and of keys."""
        n_heads = self.size("attention.head_count", layer)
        n_kv_heads = self.size("attention.head_count_kv", layer, n_heads)
        if not (n_heads and n_kv_heads and n_heads % n_kv_heads == 0):
            raise FormatError(f"{self.settings.source}: {n_heads} heads cannot share {n_kv_heads} heads of keys")
        return n_heads, n_kv_heads

    def attention(
        self, layer: str, *, kind: type[nn.Attention] = nn.Attention, q_parts: int = 1, **options: Any
    ) -> nn.Attention:
        """From fused or separate projections, with the file's ALiBi and clamp. The options go to `kind`.

        With `q_parts`, Q's projection gives that many vectors for each head.
        """
        width, head_size = self.sizes.width, self.sizes.head_size
        self.settings.require("attention.value_length", head_size)
        n_heads, n_kv_heads = self.head_counts(layer)
        q_width, kv_width = q_parts * n_heads * head_size, n_kv_heads * head_size

        if f"{layer}.attn_qkv.weight" in self.weights:
            projections = [self.weights.linear(f"{layer}.attn_qkv", q_width + 2 * kv_width, width)]
        else:
            projections = [
                self.weights.linear(f"{layer}.attn_q", q_width, width),
                self.weights.linear(f"{layer}.attn_k", kv_width, width),
                self.weights.linear(f"{layer}.attn_v", kv_width, width),
            ]
        clamp = self.settings.get("attention.clamp_kqv", float, 0.0)
        return kind(
            projections,
            self.weights.linear(f"{layer}.attn_output", width, n_heads * head_size),
            n_heads=n_heads,
            n_kv_heads=n_kv_heads,
            head_size=head_size,
            max_bias=self.settings.get("attention.max_alibi_bias", float, 0.0),
            clamp=clamp if clamp > 0 else None,
            **options,
        )

    def mamba(self, layer: str) -> nn.Mamba2:
        """From the tensors and the keys that start with ssm."""
        settings, weights, width = self.settings, self.weights, self.sizes.width
        inner = settings.count("ssm.inner_size")
        n_heads = settings.count("ssm.time_step_rank")
        state_size = settings.count("ssm.state_size")
        n_groups = settings.count("ssm.group_count")
        if inner % n_heads or n_heads % n_groups:
            raise FormatError(f"{settings.source}: ssm.inner_size is not whole groups of whole heads")

        channels = inner + 2 * n_groups * state_size  # x, B and C
        gains = weights.take_padded(f"{layer}.ssm_norm.weight", n_groups, inner // n_groups)
        return nn.Mamba2(
            weights.linear(f"{layer}.ssm_in", inner + channels + n_heads, width),
            weights.linear(f"{layer}.ssm_out", width, inner),
            conv_weight=weights.take(f"{layer}.ssm_conv1d.weight", channels, settings.count("ssm.conv_kernel")),
            conv_bias=weights.optional(f"{layer}.ssm_conv1d.bias", channels),
            rates=weights.take(f"{layer}.ssm_a", n_heads, 1)[:, 0],
            dt_bias=weights.take(f"{layer}.ssm_dt.bias", n_heads),
            skip=weights.take(f"{layer}.ssm_d", n_heads, 1)[:, 0],
            norm=nn.GroupedRMSNorm(gains, self.rms_eps),
            head_size=inner // n_heads,
            state_size=state_size,
            n_groups=n_groups,
        )

    # ---- MLPs

    def activation(self, default: str) -> str:
        """The one that the file names, or else `default`: "gelu", "gelu_erf", "relu" or "silu"."""
        return self.settings.choice("activation", default, *ACTIVATIONS)

    def mlp(self, layer: str, activation: str) -> nn.MLP:
        """From ffn_up and ffn_down. Here and below, `activation` is for files that name none."""
        width, hidden = self.sizes.width, self.size("feed_forward_length", layer)
        up = self.weights.linear(f"{layer}.ffn_up", hidden, width)
        down = self.weights.linear(f"{layer}.ffn_down", width, hidden)
        return nn.MLP(up, down, ACTIVATIONS[self.activation(activation)])

    def gated_mlp(self, layer: str, activation: str, suffix: str = "") -> nn.GatedMLP:
        """Without a matrix of its own, the gate is the first half of ffn_up. A shared MLP has the suffix _shexp."""
        weights, width = self.weights, self.sizes.width
        hidden = None if suffix else self.size("feed_forward_length", layer)
        gate: Layer
        up: Layer
        if hidden is None or f"{layer}.ffn_gate.weight" in weights:
            gate = weights.linear(f"{layer}.ffn_gate{suffix}", hidden, width)
            hidden = len(gate.weight)
            up = weights.linear(f"{layer}.ffn_up{suffix}", hidden, width)
        else:
            both = weights.linear(f"{layer}.ffn_up", 2 * hidden, width)
            gate = nn.LinearRows(both, 0, hidden)
            up = nn.LinearRows(both, hidden, 2 * hidden)
        down = weights.linear(f"{layer}.ffn_down{suffix}", width, hidden)
        return nn.GatedMLP(gate, up, down, ACTIVATIONS[self.activation(activation)])

    # ---- Experts

    def has_experts(self, layer: str) -> bool:
        """Whether the file has a router for the layer."""
        return f"{layer}.ffn_gate_inp.weight" in self.weights

    def router(self, layer: str, normalize: bool, gating: int) -> nn.Router:
        """`normalize` and `gating` are for files that do not say. The gating is 1 for softmax and 2 for a sigmoid."""
        settings = self.settings
        settings.require("expert_gating_func", 0, SOFTMAX_GATING, SIGMOID_GATING)
        is_sigmoid = (settings.get("expert_gating_func", int, 0) or gating) == SIGMOID_GATING
        n_experts = settings.count("expert_count")
        n_chosen = self.size("expert_used_count", layer)
        n_groups = settings.size("expert_group_count", 1) or 1
        n_chosen_groups = settings.size("expert_group_used_count", n_groups) or n_groups
        n_candidates = n_experts // n_groups * min(n_groups, n_chosen_groups)
        if n_experts % n_groups or not 0 < n_chosen <= n_candidates:
            raise FormatError(
                f"{settings.source}: {n_chosen} of {n_experts} experts cannot come from "
                f"{n_chosen_groups} of {n_groups} groups"
            )
        return nn.Router(
            self.weights.linear(f"{layer}.ffn_gate_inp", n_experts, self.sizes.width),
            n_chosen,
            scoring=sigmoid if is_sigmoid else softmax,
            bias=self.weights.optional(f"{layer}.exp_probs_b.bias", n_experts),
            normalize=settings.get("expert_weights_norm", bool, normalize),
            scale=settings.get("expert_weights_scale", float, 1.0) or 1.0,
            n_groups=n_groups,
            n_chosen_groups=n_chosen_groups,
            group_rank_size=2 if is_sigmoid else 1,  # as in DeepSeek V3 and V2
        )

    def expert_linear(self, name: str, n_outputs: int | None, n_inputs: int | None) -> nn.ExpertLinear:
        """As `Weights.linear`, with a matrix for each expert."""
        n_experts = self.settings.count("expert_count")
        weight = self.weights.take_padded(f"{name}.weight", n_experts, n_outputs, n_inputs)
        bias = self.weights.optional(f"{name}.bias", *weight.shape[:2])
        return nn.ExpertLinear(weight, bias, self.weights.scale(name, n_experts))

    def experts(
        self, layer: str, activation: str, *, normalize: bool = True, gating: int = SOFTMAX_GATING
    ) -> nn.Experts:
        """The gated MLPs, with their `router`."""
        width = self.sizes.width
        down = self.expert_linear(f"{layer}.ffn_down_exps", width, None)
        hidden = down.weight.shape[2]
        if f"{layer}.ffn_gate_up_exps.weight" in self.weights:
            both = self.expert_linear(f"{layer}.ffn_gate_up_exps", 2 * hidden, width)
            gate = _rows_of_experts(both, slice(hidden))
            up = _rows_of_experts(both, slice(hidden, None))
        else:
            gate = self.expert_linear(f"{layer}.ffn_gate_exps", hidden, width)
            up = self.expert_linear(f"{layer}.ffn_up_exps", hidden, width)
        gated = functools.partial(glu, activation=self.activation(activation))
        return nn.Experts(self.router(layer, normalize, gating), gate, up, down, gated)

    def feed_forward(self, layer: str, *, normalize: bool = True, gating: int = SOFTMAX_GATING) -> Layer:
        """SwiGLU, in whichever form the file has: one MLP, experts, or experts with an MLP that all tokens share."""
        if not self.has_experts(layer):
            return self.gated_mlp(layer, "silu")
        routed = self.experts(layer, "silu", normalize=normalize, gating=gating)
        if f"{layer}.ffn_down_shexp.weight" not in self.weights:
            return routed
        shared = self.gated_mlp(layer, "silu", "_shexp")
        gate = None
        if f"{layer}.ffn_gate_inp_shexp.weight" in self.weights:
            gate = nn.Linear(self.weights.take_padded(f"{layer}.ffn_gate_inp_shexp.weight", 1, self.sizes.width))
        return nn.SharedExperts(routed, shared, gate)


def _rows_of_experts(whole: nn.ExpertLinear, rows: slice) -> nn.ExpertLinear:
    bias = None if whole.bias is None else whole.bias[:, rows]
    return nn.ExpertLinear(whole.weight[:, rows], bias, whole.scale)
