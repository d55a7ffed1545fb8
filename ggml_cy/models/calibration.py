"""How much each column of each weight matters, measured on a text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Graph, square
from ggml_cy.models.engine import CHUNK, Engine, StepPlan, step_inputs


def _measuring_plan(engine: Engine, n_tokens: int) -> tuple[list[str], StepPlan]:
    """Any network will do: its graph shows what each named weight is multiplied by."""
    nodes = Graph(engine.logits_tensor(n_tokens, n_tokens)).nodes
    inputs = {node.sources[0].name: node.sources[1] for node in nodes if node.op == "mul_mat" and node.sources[0].name}
    energies = {x: square(x).sum(0) for x in inputs.values()}
    return list(inputs), StepPlan((energies[x] for x in inputs.values()), engine.planner)


def measure_importance(engine: Engine, tokens: Sequence[int], progress: bool) -> dict[str, NDArray[np.float32]]:
    from tqdm import tqdm

    length = min(CHUNK, engine.capacity, len(tokens))
    names, plan = _measuring_plan(engine, length)
    starts = range(0, len(tokens) - length + 1, length)
    totals = [np.zeros(output.shape) for output in plan.graph.outputs]
    for start in tqdm(starts, "calibrating", unit=" windows", delay=0.2, disable=not progress):
        inputs = step_inputs(tokens[start : start + length], range(length), [0] * length, range(length))
        for total, energy in zip(totals, plan.compute(inputs), strict=True):
            total += energy
    return {
        name: (total / (len(starts) * length)).astype(np.float32) for name, total in zip(names, totals, strict=True)
    }
