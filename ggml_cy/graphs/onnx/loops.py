"""Loops, whose body is planned once and replayed.

An op's last `n_outer` inputs are the values that its body reads from around it. The body takes them after its own.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ggml_cy._base.errors import ShapeError
from ggml_cy.graphs.onnx.operators import Array, between_plans, onnx

Body = Callable[[Sequence[Array]], list[Array]]


def _stacked(rounds: list[list[Array]], count: int) -> list[Array]:
    """Each of the values that all the rounds give. With no rounds, its other axes are not known."""
    if not rounds:
        return [np.zeros(0, np.float32)] * count
    return [np.stack(values) for values in zip(*rounds, strict=True)]


@onnx("Loop")
@between_plans
def loop(
    most: Array | None, condition: Array | None, *inputs: Array, body: Body, n_outer: int, n_outputs: int
) -> tuple[Array, ...]:
    n_carried = len(inputs) - n_outer
    carried, outer, rounds = inputs[:n_carried], inputs[n_carried:], list[list[Array]]()
    goes_on = np.array(True) if condition is None else condition
    while (most is None or len(rounds) < most.item()) and (condition is None or goes_on.item()):
        goes_on, *results = body([np.array(len(rounds), np.int64), goes_on, *carried, *outer])
        carried = tuple(results[:n_carried])
        rounds.append(results[n_carried:])
    return *carried, *_stacked(rounds, n_outputs - n_carried)


@onnx("Scan", since=9)
@between_plans
def scan(
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    n_outer: int,
    n_outputs: int,
) -> tuple[Array, ...]:
    n_own = len(inputs) - n_outer
    n_carried = n_own - num_scan_inputs
    carried, scanned, rounds = list(inputs[:n_carried]), list(inputs[n_carried:n_own]), []
    for i, axis in enumerate(scan_input_axes):
        scanned[i] = np.moveaxis(scanned[i], axis, 0)
    for i in np.flatnonzero(scan_input_directions).tolist():
        scanned[i] = scanned[i][::-1]
    if len({len(one) for one in scanned}) != 1:
        raise ShapeError(f"the sequences must be of one length, got {[len(one) for one in scanned]}")
    for step in range(len(scanned[0])):
        results = body([*carried, *(one[step, ...] for one in scanned), *inputs[n_own:]])
        carried = results[:n_carried]
        rounds.append(results[n_carried:])
    outputs = _stacked(rounds, n_outputs - n_carried)
    for i in np.flatnonzero(scan_output_directions).tolist():
        outputs[i] = outputs[i][::-1]
    for i, axis in enumerate(scan_output_axes):
        outputs[i] = np.moveaxis(outputs[i], 0, axis)
    return *carried, *outputs
