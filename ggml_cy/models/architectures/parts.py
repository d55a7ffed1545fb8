"""Reading `nn` blocks from a file, under GGUF's usual names and keys."""

import functools
from collections.abc import Callable
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, gelu, gelu_erf, glu, relu, sigmoid, silu, softmax
from ggml_cy.models.architectures.rotary import read_rotary
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights
from ggml_cy.nn.attention import Layer

ACTIVATIONS = {"gelu": gelu, "gelu_erf": gelu_erf, "relu": relu, "silu": silu}
SOFTMAX_GATING, SIGMOID_GATING = 1, 2  # the values of expert_gating_func


def number_of(layer: str) -> int:
    return int(layer.removeprefix("blk."))


def rows_of(linear: nn.Linear, start: int, stop: int) -> nn.Linear:
    bias = None if linear.bias is None else linear.bias[start:stop]
    return nn.Linear(linear.weight[start:stop], bias, scale=linear.scale, _part_of=(linear.weight, slice(start, stop)))


class Parts:
    """Takes blocks from a file, in the sizes that the network has read. A layer is named as in "blk.0"."""

    def __init__(self, sizes: Network, settings: Settings, weights: Weights) -> None:
        self.sizes, self.settings, self.weights = sizes, settings, weights
        self.layers = (f"blk.{i}" for i in range(sizes.n_layers))  # lazy, as a damaged file may claim billions

    def size(self, key: str, layer: str, default: int | None = None) -> int:
        """For a key that may list a size for each layer."""
        return self.settings.per_layer(key, number_of(layer), default)

    def has_keys(self, layer: str) -> bool:
        """False for the recurrent layers of a hybrid."""
        return self.size("attention.head_count_kv", layer, 1) > 0

    # ---- Norms

    def layer_norm(self, name: str) -> nn.LayerNorm:
        return self.weights.layer_norm(name, self.sizes.width, self.settings.get("attention.layer_norm_epsilon", float))

    @property
    def rms_eps(self) -> float:
        return self.settings.get("attention.layer_norm_rms_epsilon", float)

    def rms_norm(self, name: str, size: int | None = None) -> nn.RMSNorm:
        return self.weights.rms_norm(name, size or self.sizes.width, self.rms_eps)

    def qk_norms(self, layer: str) -> dict[str, Any]:
        """For `attention`: over each head."""
        return {f"{part}_norm": self.rms_norm(f"{layer}.attn_{part}_norm", self.sizes.head_size) for part in "qk"}

    # ---- Attention

    def is_marked(self, key: str, number: int, period: int) -> bool:
        """The key lists a flag for each layer, or gives a period whose layers all have it but the last."""
        if not self.settings.is_list(key):
            return (number + 1) % self.settings.count(key, period) != 0
        flags = self.settings.list_of(key, bool)
        if len(flags) < self.sizes.n_layers:
            raise FormatError(f"{self.settings.source}: {key} should have {self.sizes.n_layers} entries")
        return flags[number]

    def window(self, number: int, period: int) -> int | None:
        """Of a layer, in a model whose sliding layers usually come with that period."""
        size = self.settings.count("attention.sliding_window")
        return size if self.is_marked("attention.sliding_window_pattern", number, period) else None

    def uniform_window(self) -> int | None:
        return self.settings.size("attention.sliding_window", 0) or None

    def optional_window(self, number: int, *, all_slide: bool = False) -> int | None:
        """In a family with no usual pattern. `all_slide` says what a window means in a file that lists none."""
        if "attention.sliding_window_pattern" in self.settings:
            return self.window(number, 1)
        window = self.uniform_window()
        return window if all_slide else None

    def learned_positions(self) -> nn.Embedding:
        return nn.Embedding(self.weights.take("position_embd.weight", self.sizes.context_length, self.sizes.width))

    def rotary(self, pairing: str, **defaults: Any) -> nn.Rotary:
        """YaRN may lengthen the network's context. For the defaults, see `read_rotary`."""
        rotary, longest = read_rotary(self.settings, self.weights, pairing, self.sizes.head_size, **defaults)
        self.sizes.context_length = max(self.sizes.context_length, longest)
        return rotary

    def head_counts(self, layer: str) -> tuple[int, int]:
        """Of queries, and of keys."""
        n_heads = self.size("attention.head_count", layer)
        n_kv_heads = self.size("attention.head_count_kv", layer, n_heads)
        if not (n_heads and n_kv_heads and n_heads % n_kv_heads == 0):
            raise FormatError(f"{self.settings.source}: {n_heads} heads cannot share {n_kv_heads} heads of keys")
        return n_heads, n_kv_heads

    def attention(self, layer: str, *, q_parts: int = 1, **options: Any) -> nn.Attention:
        """With `q_parts`, Q's projection gives that many vectors for each head."""
        sizes, weights = self.sizes, self.weights
        self.settings.require("attention.value_length", sizes.head_size)
        n_heads, n_kv_heads = self.head_counts(layer)
        q_width, kv_width = n_heads * sizes.head_size, n_kv_heads * sizes.head_size
        if f"{layer}.attn_qkv.weight" in weights:
            widths = {"qkv": q_parts * q_width + 2 * kv_width}
        else:
            widths = {"q": q_parts * q_width, "k": kv_width, "v": kv_width}
        clamp = self.settings.get("attention.clamp_kqv", float, 0.0)
        return nn.Attention(
            [weights.linear(f"{layer}.attn_{part}", width, sizes.width) for part, width in widths.items()],
            weights.linear(f"{layer}.attn_output", sizes.width, q_width),
            n_heads=n_heads,
            n_kv_heads=n_kv_heads,
            head_size=sizes.head_size,
            max_bias=self.settings.get("attention.max_alibi_bias", float, 0.0),
            clamp=clamp if clamp > 0 else None,
            **options,
        )

    # ---- MLPs. `activation` is for files that name none.

    def activation(self, default: str) -> str:
        return self.settings.choice("activation", default, *ACTIVATIONS)

    def mlp(self, layer: str, activation: str) -> nn.MLP:
        width, hidden = self.sizes.width, self.size("feed_forward_length", layer)
        up = self.weights.linear(f"{layer}.ffn_up", hidden, width)
        down = self.weights.linear(f"{layer}.ffn_down", width, hidden)
        return nn.MLP(up, down, ACTIVATIONS[self.activation(activation)])

    def gated_mlp(self, layer: str, activation: str, suffix: str = "") -> nn.GatedMLP:
        """Without a matrix of its own, the gate is the first half of ffn_up. A shared MLP has the suffix _shexp."""
        weights, width = self.weights, self.sizes.width
        hidden = None if suffix else self.size("feed_forward_length", layer)
        if hidden is None or f"{layer}.ffn_gate.weight" in weights:
            gate = weights.linear(f"{layer}.ffn_gate{suffix}", hidden, width)
            up = weights.linear(f"{layer}.ffn_up{suffix}", len(gate.weight), width)
        else:
            both = weights.linear(f"{layer}.ffn_up", 2 * hidden, width)
            gate, up = rows_of(both, 0, hidden), rows_of(both, hidden, 2 * hidden)
        down = weights.linear(f"{layer}.ffn_down{suffix}", width, len(gate.weight))
        return nn.GatedMLP(gate, up, down, ACTIVATIONS[self.activation(activation)])

    # ---- Experts

    def has_experts(self, layer: str) -> bool:
        return f"{layer}.ffn_gate_inp.weight" in self.weights

    def router(self, layer: str, normalize: bool, gating: int) -> nn.Router:
        """`normalize` and `gating` are for files that do not say."""
        settings, n_experts = self.settings, self.settings.count("expert_count")
        settings.require("expert_gating_func", 0, SOFTMAX_GATING, SIGMOID_GATING)
        is_sigmoid = (settings.get("expert_gating_func", int, 0) or gating) == SIGMOID_GATING
        n_groups = settings.size("expert_group_count", 1) or 1
        n_chosen_groups = settings.size("expert_group_used_count", n_groups) or n_groups
        n_chosen = self.size("expert_used_count", layer)
        if n_experts % n_groups or not 0 < n_chosen <= n_experts // n_groups * min(n_groups, n_chosen_groups):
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

    def _expert_linear(self, name: str, n_outputs: int | None, n_inputs: int | None) -> nn.ExpertLinear:
        n_experts = self.settings.count("expert_count")
        weight = self.weights.take_padded(f"{name}.weight", n_experts, n_outputs, n_inputs)
        bias = self.weights.optional(f"{name}.bias", *weight.shape[:2])
        return nn.ExpertLinear(weight, bias, self.weights.scale(name, n_experts))

    def experts(
        self, layer: str, activation: str, *, normalize: bool = True, gating: int = SOFTMAX_GATING
    ) -> nn.Experts:
        width = self.sizes.width
        down = self._expert_linear(f"{layer}.ffn_down_exps", width, None)
        hidden = down.weight.shape[2]
        if f"{layer}.ffn_gate_up_exps.weight" in self.weights:
            both = self._expert_linear(f"{layer}.ffn_gate_up_exps", 2 * hidden, width)
            gate, up = (
                nn.ExpertLinear(both.weight[:, rows], None if both.bias is None else both.bias[:, rows], both.scale)
                for rows in (slice(hidden), slice(hidden, None))
            )
        else:
            gate, up = (self._expert_linear(f"{layer}.ffn_{part}_exps", hidden, width) for part in ("gate", "up"))
        gated: Callable[[Tensor, Tensor], Tensor] = functools.partial(glu, activation=self.activation(activation))
        return nn.Experts(self.router(layer, normalize, gating), gate, up, down, gated)

    def feed_forward(self, layer: str, **routing: Any) -> Layer:
        """SwiGLU: one MLP, or experts with any MLP that all tokens share."""
        if not self.has_experts(layer):
            return self.gated_mlp(layer, "silu")
        experts = self.experts(layer, "silu", **routing)
        if f"{layer}.ffn_down_shexp.weight" not in self.weights:
            return experts
        shared = self.gated_mlp(layer, "silu", "_shexp")
        if f"{layer}.ffn_gate_inp_shexp.weight" not in self.weights:
            return lambda x: experts(x) + shared(x)
        gate = nn.Linear(self.weights.take_padded(f"{layer}.ffn_gate_inp_shexp.weight", 1, self.sizes.width))
        return lambda x: experts(x) + shared(x) * sigmoid(gate(x))
