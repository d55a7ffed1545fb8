"""A decoder for networks whose layers do not all keep exactly one state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.blocks import Decoder
from ggml_cy.nn.module import Module
from ggml_cy.nn.states import State
from ggml_cy.nn.step import Step


def states_of(layer: Any) -> list[State]:
    """A layer's `states`, or its one `state`. A plain function of a tensor has none."""
    if hasattr(layer, "states"):
        return list(layer.states)
    if hasattr(layer, "state"):
        return [layer.state]
    return []


def run(layer: Any, x: Tensor, step: Step, caches: Sequence[Any], wanted_only: bool) -> Tensor:
    """Call any of those three kinds of layer, given a cache for each of its states."""
    if hasattr(layer, "states"):
        return layer(x, step, caches, wanted_only=wanted_only)
    if hasattr(layer, "state"):
        return layer(x, step, caches[0], wanted_only=wanted_only)
    return layer(x[step.wanted] if wanted_only else x)


@dataclass(frozen=True, eq=False)
class Residual(Module):
    """`x + branch(norm(x))`, for a `Stack`. The branch is a mixer, or a plain layer such as an MLP."""

    norm: Layer
    branch: Any

    @property
    def states(self) -> list[State]:
        """What the branch keeps of earlier tokens."""
        return states_of(self.branch)

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any], *, wanted_only: bool = False) -> Tensor:
        y = run(self.branch, self.norm(x), step, caches, wanted_only)
        if wanted_only:
            x = x[step.wanted]
        return x + y


@dataclass(frozen=True, eq=False)
class Stack(Decoder):
    """A `Decoder` whose blocks keep any number of states.

    A block has one `state`, as in a `Decoder`; or a list `states`, and is then called with a list of caches; or is a
    plain layer. The last block that keeps anything computes only the wanted rows, and those after it get only these.
    """

    blocks: Sequence[Any]

    @property
    def states(self) -> list[State]:
        """The states of all the blocks in order, for `Network.layer_states`."""
        return [state for block in self.blocks for state in states_of(block)]

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any]) -> Tensor:
        n_states = len(self.states)
        if not 0 < n_states == len(caches):
            raise ArgumentError(f"expected a cache for each of the {n_states} states, got {len(caches)}")
        start = 0
        for block in self.blocks:
            stop = start + len(states_of(block))
            has_last_state = start < stop == n_states
            x = run(block, x, step, caches[start:stop], wanted_only=has_last_state)
            start = stop
        return self.norm(x)
