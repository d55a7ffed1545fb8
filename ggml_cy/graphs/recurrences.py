"""Recurrent layers at any length.

A short sequence is unrolled in the graph. A long one is one op, which replays small plans of a few steps each.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import _core as ops
from ggml_cy._core import Context, Graph, Plan, Tensor

# cell(a step's inputs, state, *weights) gives the next state: (parts, batch, size), whose first part is the output.
Cell = Callable[..., list[Tensor]]
STEPS_AT_ONCE = 16
_always_unrolls = ContextVar("always_unrolls", default=False)


@contextlib.contextmanager
def unrolling() -> Iterator[None]:
    """For a caller's own graph, which may be differentiated or saved. The op that replays plans allows neither."""
    token = _always_unrolls.set(True)
    try:
        yield
    finally:
        _always_unrolls.reset(token)


def _unrolled(cell: Cell, inputs: Tensor, first: Tensor, weights: list[Tensor]) -> Tensor:
    state, outputs = [first[i] for i in range(len(first))], []
    for step in range(len(inputs)):
        state = cell(inputs[step], state, *weights)
        outputs.append(state[0])
    return ops.stack([*outputs, *state])


def run(cell: Cell, inputs: Tensor, first: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The outputs, (steps, batch, size), and the last state. `inputs` is (steps, batch, any size)."""
    n_steps = len(inputs)
    if n_steps <= STEPS_AT_ONCE or _always_unrolls.get() or Graph(*weights).inputs:
        both = _unrolled(cell, inputs, first, weights)
        return both[:n_steps], both[n_steps:]

    @functools.cache
    def plan_for(count: int) -> Plan:
        some, state = Context().input((count, *inputs.shape[1:]), name="x"), Context().input(first.shape, name="state")
        return Graph(_unrolled(cell, some, state, weights)).plan(1)  # a step is too small to share among threads

    def replay(values: NDArray[Any], state: NDArray[Any]) -> NDArray[Any]:
        outputs = []
        for start in range(0, n_steps, STEPS_AT_ONCE):
            some = values[start : start + STEPS_AT_ONCE]
            (result,) = plan_for(len(some)).compute({"x": some, "state": state})
            outputs.append(result[: len(some)])
            state = result[len(some) :]
        return np.concatenate([*outputs, state])

    both = ops.custom(replay, inputs, first, shape=(n_steps + len(first), *first.shape[1:]))
    return both[:n_steps], both[n_steps:]
