"""MLPs, residual blocks, and the stack of them that makes a decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor, gelu, silu
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.layers import Linear
from ggml_cy.nn.module import Module
from ggml_cy.nn.states import State
from ggml_cy.nn.step import Step


class Stateful(Protocol):
    """A layer that sees earlier tokens. With `wanted_only`, it returns the rows of `step.wanted` alone."""

    @property
    def state(self) -> State: ...

    def __call__(self, x: Tensor, step: Step, cache: Any, *, wanted_only: bool = False) -> Tensor: ...


class Sequential(Module):
    """Each layer in turn. A layer is a module, or any function of one tensor. With none, the result is the input."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = list(layers)

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


@dataclass(frozen=True, eq=False)
class MLP(Module):
    """`down(activation(up(x)))`."""

    up: Layer
    down: Layer
    activation: Layer = gelu

    @classmethod
    def new(cls, width: int, hidden_width: int, *, activation: Layer = gelu, bias: bool = True) -> Self:
        """With new `Linear` layers."""
        return cls(Linear.new(width, hidden_width, bias=bias), Linear.new(hidden_width, width, bias=bias), activation)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


@dataclass(frozen=True, eq=False)
class GatedMLP(Module):
    """`down(activation(gate(x)) * up(x))`, which is SwiGLU by default."""

    gate: Layer
    up: Layer
    down: Layer
    activation: Layer = silu

    @classmethod
    def new(cls, width: int, hidden_width: int, *, activation: Layer = silu, bias: bool = False) -> Self:
        """With new `Linear` layers."""
        gate, up = (Linear.new(width, hidden_width, bias=bias) for _ in range(2))
        return cls(gate, up, Linear.new(hidden_width, width, bias=bias), activation)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.gate(x)) * self.up(x))


@dataclass(frozen=True, eq=False)
class Block(Module):
    """`x += mixer(mixer_norm(x))`, then `x += mlp(mlp_norm(x))`.

    The mixer is an `Attention`, or any layer that has a `state` and is called in the same way.
    """

    mixer_norm: Layer
    mixer: Stateful
    mlp_norm: Layer
    mlp: Layer

    @property
    def state(self) -> State:
        """What the mixer keeps of earlier tokens."""
        return self.mixer.state

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        mixed = self.mixer(self.mixer_norm(x), step, cache, wanted_only=wanted_only)
        if wanted_only:
            x = x[step.wanted]
        x = x + mixed
        return x + self.mlp(self.mlp_norm(x))


@dataclass(frozen=True, eq=False)
class SandwichBlock(Module):
    """A `Block` that also has a norm after each branch, before the sum."""

    mixer_norm: Layer
    mixer: Stateful
    post_mixer_norm: Layer
    mlp_norm: Layer
    mlp: Layer
    post_mlp_norm: Layer

    @property
    def state(self) -> State:
        """What the mixer keeps of earlier tokens."""
        return self.mixer.state

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        mixed = self.mixer(self.mixer_norm(x), step, cache, wanted_only=wanted_only)
        if wanted_only:
            x = x[step.wanted]
        x = x + self.post_mixer_norm(mixed)
        return x + self.post_mlp_norm(self.mlp(self.mlp_norm(x)))


@dataclass(frozen=True, eq=False)
class ParallelBlock(Module):
    """`x + mixer(mixer_norm(x)) + mlp(mlp_norm(x))`. If `mlp_norm` is None, both read the first norm."""

    mixer_norm: Layer
    mixer: Stateful
    mlp_norm: Layer | None
    mlp: Layer

    @property
    def state(self) -> State:
        """What the mixer keeps of earlier tokens."""
        return self.mixer.state

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        normed = self.mixer_norm(x)
        mixed = self.mixer(normed, step, cache, wanted_only=wanted_only)
        if wanted_only:
            x, normed = x[step.wanted], normed[step.wanted]
        if self.mlp_norm is not None:
            normed = self.mlp_norm(x)
        return x + mixed + self.mlp(normed)


@dataclass(frozen=True, eq=False)
class Decoder(Module):
    """Blocks, then a norm: from (tokens, width) to (wanted, width). The last block computes only the wanted rows."""

    blocks: Sequence[Stateful]
    norm: Layer

    @property
    def states(self) -> list[State]:
        """The state of each block, for `Network.layer_states`."""
        return [block.state for block in self.blocks]

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any]) -> Tensor:
        if not 0 < len(self.blocks) == len(caches):
            raise ArgumentError(f"expected a cache for each of the {len(self.blocks)} blocks, got {len(caches)}")
        for layer, (block, cache) in enumerate(zip(self.blocks, caches, strict=True), 1):
            x = block(x, step, cache, wanted_only=layer == len(self.blocks))
        return self.norm(x)
