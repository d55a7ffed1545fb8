"""Recurrent layers that take the place of attention, from (tokens, width) to (tokens, width).

Each starts with a causal convolution of every channel, whose `conv_weight` is (channels, taps).
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from ggml_cy._core import (
    Tensor,
    broadcast_to,
    concatenate,
    gated_delta_net,
    glu,
    rms_norm,
    sigmoid,
    silu,
    softplus,
    ssm_conv,
    ssm_scan,
)
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.module import Module
from ggml_cy.nn.recurrent import RecurrentCache
from ggml_cy.nn.states import RecurrentState
from ggml_cy.nn.step import Step


def _history_shape(conv_weight: Tensor) -> tuple[int, int]:
    channels, taps = conv_weight.shape
    return taps - 1, channels


def _convolve(history: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """The result for (sequences, tokens, channels), and the history after it."""
    inputs = concatenate([history, x], 1)
    y = ssm_conv(inputs, weight)
    return y if bias is None else y + bias, inputs[:, x.shape[1] :]


def _heads(x: Tensor, start: int, n_heads: int, size: int) -> Tensor:
    return x[..., start : start + n_heads * size].reshape(*x.shape[:-1], n_heads, size)


@dataclass(frozen=True, eq=False)
class ShortConv(Module):
    """LFM2's layer. `project` gives b, c and u, and the result is `out(c * conv(b * u))`."""

    project: Layer
    out: Layer
    _: KW_ONLY
    conv_weight: Tensor
    conv_bias: Tensor | None = None

    @property
    def state(self) -> RecurrentState:
        """The convolution's last inputs."""
        return RecurrentState((_history_shape(self.conv_weight),))

    def __call__(self, x: Tensor, step: Step, cache: RecurrentCache, *, wanted_only: bool = False) -> Tensor:
        parts = self.project(x).reshape(len(x), 3, -1)
        y = parts[:, 1] * cache.scan(self._advance, parts[:, 0] * parts[:, 2])
        return self.out(y[step.wanted] if wanted_only else y)

    def _advance(self, states: Sequence[Tensor], x: Tensor) -> tuple[Tensor, list[Tensor]]:
        y, history = _convolve(states[0], x, self.conv_weight, self.conv_bias)
        return y, [history]


@dataclass(frozen=True, eq=False)
class Mamba2(Module):
    """`project` gives a gate, the convolution's input and dt. After SiLU, that splits into x, B and C for `ssm_scan`.

    `rates` is its A, and `rates`, `dt_bias` and `skip` are (heads,). The result is
    `out(norm((y + skip * x) * silu(gate)))`.
    """

    project: Layer
    out: Layer
    _: KW_ONLY
    conv_weight: Tensor
    conv_bias: Tensor | None
    rates: Tensor
    dt_bias: Tensor
    skip: Tensor
    norm: Layer
    head_size: int
    state_size: int
    n_groups: int

    @property
    def state(self) -> RecurrentState:
        """The convolution's last inputs, and a matrix for each head."""
        return RecurrentState((_history_shape(self.conv_weight), (len(self.rates), self.head_size, self.state_size)))

    def __call__(self, x: Tensor, step: Step, cache: RecurrentCache, *, wanted_only: bool = False) -> Tensor:
        n_heads, projected = len(self.rates), self.project(x)
        inner = n_heads * self.head_size
        y = cache.scan(self._advance, projected[:, inner:-n_heads], projected[:, -n_heads:] + self.dt_bias)
        y = glu(projected[:, :inner], y.reshape(len(x), inner))
        return self.out(self.norm(y[step.wanted] if wanted_only else y))

    def _advance(self, states: Sequence[Tensor], inputs: Tensor, dt: Tensor) -> tuple[Tensor, list[Tensor]]:
        mixed, history = _convolve(states[0], inputs, self.conv_weight, self.conv_bias)
        mixed, inner = silu(mixed), len(self.rates) * self.head_size
        x = _heads(mixed, 0, len(self.rates), self.head_size)
        b = _heads(mixed, inner, self.n_groups, self.state_size)
        c = _heads(mixed, inner + self.n_groups * self.state_size, self.n_groups, self.state_size)
        y, state = ssm_scan(states[1], x, dt, self.rates, b, c)
        return y + x * self.skip[:, None], [history, state]


@dataclass(frozen=True, eq=False)
class GatedDeltaNet(Module):
    """The linear attention of Qwen3.5. After the convolution and SiLU, `qkv` splits into heads for `gated_delta_net`.

    Each head of q and k is brought to length 1, with `eps` under the root. The scan's g is
    `rates * softplus(alpha(x) + dt_bias)` and its beta is `sigmoid(beta(x))`. Each head of the result passes through
    `norm`, and `gating` joins that to `gate(x)`: by default it multiplies by `silu(gate(x))`. Value heads use the
    `n_groups` key heads in turn or, with `groups_are_consecutive`, in runs.
    """

    qkv: Layer
    out: Layer
    _: KW_ONLY
    gate: Layer
    alpha: Layer
    beta: Layer
    conv_weight: Tensor
    rates: Tensor
    dt_bias: Tensor
    norm: Layer
    head_size: int
    n_groups: int
    groups_are_consecutive: bool = False
    eps: float = 1e-6
    gating: Callable[[Tensor, Tensor], Tensor] = glu

    @property
    def state(self) -> RecurrentState:
        """The convolution's last inputs, and a matrix for each head."""
        return RecurrentState((_history_shape(self.conv_weight), (len(self.rates), self.head_size, self.head_size)))

    def __call__(self, x: Tensor, step: Step, cache: RecurrentCache, *, wanted_only: bool = False) -> Tensor:
        g = softplus(self.alpha(x) + self.dt_bias) * self.rates
        y = cache.scan(self._advance, self.qkv(x), g, sigmoid(self.beta(x)))
        if wanted_only:
            x, y = x[step.wanted], y[step.wanted]
        return self.out(self.gating(self.gate(x), self.norm(y).reshape(len(x), -1)))

    def _advance(self, states: Sequence[Tensor], qkv: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, list[Tensor]]:
        n_heads, n_groups, size = len(self.rates), self.n_groups, self.head_size
        mixed, history = _convolve(states[0], qkv, self.conv_weight, None)
        mixed = silu(mixed)
        both = rms_norm(_heads(mixed, 0, 2 * n_groups, size), [size**-0.5] * size, eps=self.eps / size)
        if self.groups_are_consecutive:
            repeated = broadcast_to(both.reshape(-1, 1, size), (both.size // size, n_heads // n_groups, size))
            both = repeated.reshape(*qkv.shape[:2], 2 * n_heads, size)
        q, k = both[:, :, : both.shape[2] // 2], both[:, :, both.shape[2] // 2 :]
        y, state = gated_delta_net(states[1], q, k, _heads(mixed, 2 * n_groups * size, n_heads, size), g, beta)
        return y, [history, state]
