"""Measuring, on a text, what quantization would cost: of the weights, and of the cache."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.progress import progress_bar
from ggml_cy._core import Graph, Tensor, square
from ggml_cy.generation.batch import batch_inputs
from ggml_cy.generation.chunks import CHUNK
from ggml_cy.generation.engine import Engine, StepPlan, not_finite
from ggml_cy.models.evaluation import log_softmax
from ggml_cy.text.tokenizer import Tokenizer

PROBE_TEXT = (
    "The river rose in the night, and by morning the lower fields were under water. "
    "Farmers moved their sheep to the hill behind the church, where they stayed for three days."
)
MAX_DIVERGENCE = 0.02  # nats per token; SmolLM2 has 0.003, and Pythia 0.05 or more


def _name_of(weight: Tensor) -> str:
    """Some rows of a weight have the columns of the whole."""
    is_rows = weight.op == "view" and weight.shape[-1] == weight.sources[0].shape[-1]
    return weight.name or (_name_of(weight.sources[0]) if is_rows else "")


def _measuring_plan(engine: Engine, n_tokens: int) -> tuple[list[str], StepPlan]:
    """Any network will do: its graph shows what each named weight is multiplied by. Experts are measured as one."""
    nodes = engine.graph(engine.shape_of_one(n_tokens, n_tokens)).nodes
    products = [node.sources for node in nodes if node.op in ("mul_mat", "mul_mat_id")]
    inputs = {name: x for weight, x, *_ in products if (name := _name_of(weight))}
    energies = {x: square(x).reshape(-1, x.shape[-1]).sum(0) for x in inputs.values()}
    graph = Graph(*(energies[x] for x in inputs.values()))
    return list(inputs), StepPlan(graph, engine.planner)


def measure_importance(
    engine: Engine, tokens: Sequence[int], context_length: int, progress: bool
) -> dict[str, NDArray[np.float32]]:
    """How much each column of each weight matters."""
    length = min(CHUNK, context_length, len(tokens))
    engine = Engine(engine.network, engine.kv_type, engine.planner)  # with pages of its own
    windows = [
        engine.lone_chunk(tokens[start : start + length]) for start in range(0, len(tokens) - length + 1, length)
    ]
    names, plan = _measuring_plan(engine, length)
    totals = [np.zeros(output.shape) for output in plan.graph.outputs]
    with progress_bar("calibrating", len(windows), progress, unit=" windows") as advance:
        for window in windows:
            _, inputs = batch_inputs([window], engine.is_recurrent)
            for total, energy in zip(totals, plan.compute(inputs), strict=True):
                if not np.isfinite(energy).all():
                    raise not_finite("activations", engine.kv_type)
                total += energy
            advance(1)
    n_tokens = len(windows) * length
    return {name: (total / n_tokens).astype(np.float32) for name, total in zip(names, totals, strict=True)}


def warn_if_cache_is_lossy(engine: Engine, tokenizer: Tokenizer, context_length: int) -> None:
    """Some models, such as Pythia, have a few huge entries in each key, beside which 8 bits lose the others."""
    tokens = tokenizer.encode(PROBE_TEXT)[:context_length]
    engines = (Engine(engine.network, kv_type, engine.planner) for kv_type in ("f32", engine.kv_type))
    exact, rounded = (one.run([one.lone_chunk(tokens)]) for one in engines)
    if not (np.isfinite(exact).all() and np.isfinite(rounded).all()):
        return  # which raises when the model is used
    exact, rounded = log_softmax(exact), log_softmax(rounded)
    divergence = float((np.exp(exact) * (exact - rounded)).sum(-1).mean())
    if divergence > MAX_DIVERGENCE:
        logging.getLogger("ggml_cy").warning(
            'a %s cache changes what this model says (KL divergence %.2f on a short text); use kv_type="f16"',
            engine.kv_type,
            divergence,
        )
