"""Hyper-connections: several residual streams, which lie side by side as (tokens, streams * width)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ggml_cy._core import Tensor, sigmoid, silu, tile
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.module import Module
from ggml_cy.nn.stack import run, states_of
from ggml_cy.nn.states import State
from ggml_cy.nn.step import Step


@dataclass(frozen=True, eq=False)
class Streams(Module):
    """From (tokens, width) to `n_streams` copies of it, side by side."""

    n_streams: int

    def __call__(self, x: Tensor) -> Tensor:
        return tile(x, (1, self.n_streams))


@dataclass(frozen=True, eq=False)
class StreamMean(Module):
    """From (tokens, streams * width) to (tokens, width): the mean of the streams, after a gate on each element.

    The gates are `sigmoid(up(silu(down(x) / n_streams)))`.
    """

    down: Layer
    up: Layer
    n_streams: int

    def __call__(self, x: Tensor) -> Tensor:
        gates = sigmoid(self.up(silu(self.down(x) / self.n_streams)))
        gated = (x * gates).reshape(len(x), self.n_streams, -1)
        total = gated[:, 0]
        for stream in range(1, self.n_streams):
            total = total + gated[:, stream]
        return total / self.n_streams


@dataclass(frozen=True, eq=False)
class HyperConnection(Module):
    """A `Residual` over several streams. The branch gets `read(norm(x))`, and each stream gains its result, scaled.

    `write` gives a number for each stream from `norm(x)`. That stream's scale is `2 * sigmoid(number / streams)`.
    """

    norm: Layer
    read: Layer
    branch: Any
    write: Layer

    @property
    def states(self) -> list[State]:
        """What the branch keeps of earlier tokens."""
        return states_of(self.branch)

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any], *, wanted_only: bool = False) -> Tensor:
        normed = self.norm(x)
        y = run(self.branch, self.read(normed), step, caches, wanted_only)  # (rows, width)
        if wanted_only:
            x, normed = x[step.wanted], normed[step.wanted]
        numbers = self.write(normed)  # (rows, streams)
        scales = 2 * sigmoid(numbers / numbers.shape[1])
        return x + (y[:, None] * scales[..., None]).reshape(x.shape)
