"""Computing packs of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Context, Graph, Plan
from ggml_cy.generation.planner import Planner
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.models.checkpoints.encoder import FIRST_TOKEN, MEAN
from ggml_cy.models.embedding.heads import Pipeline
from ggml_cy.models.embedding.packing import PACK_TEXTS, Text, pack_cache, pack_inputs, planned_size, skip_positions
from ggml_cy.nn import Step

Rows = NDArray[np.float32]

MAX_PLANS = 24


class Runner(Guarded):
    """It keeps the plans that it has used last, for up to `planned_tokens` tokens in all."""

    def __init__(self, pipeline: Pipeline, planner: Planner, planned_tokens: int) -> None:
        super().__init__()
        self._pipeline, self._planner = pipeline, planner
        # Each is by its number of rows, and a pack's comes with the names of the inputs that it reads.
        self._plans: PlanCache[int, tuple[Plan, list[str]]] = PlanCache(MAX_PLANS, cost=int, max_cost=planned_tokens)
        self._head_plans: PlanCache[int, Plan] = PlanCache(PACK_TEXTS)

    def smallest_plan(self) -> Plan:
        with self._lock:
            return self._plan(planned_size(1))[0]

    def _n_wanted(self, n_tokens: int) -> int:
        return n_tokens if self._pipeline.pooling == MEAN else min(n_tokens, PACK_TEXTS)

    def _plan(self, n_tokens: int) -> tuple[Plan, list[str]]:
        return self._plans.get(n_tokens, lambda: self._new_plan(n_tokens))

    def _new_plan(self, n_tokens: int) -> tuple[Plan, list[str]]:
        network = self._pipeline.network
        step = Step.inputs(n_tokens, self._n_wanted(n_tokens))
        token_types = Context().input(n_tokens, "i32", name="token_types")
        cache = pack_cache(n_tokens, network.n_kv_heads, network.head_size, network.is_causal)
        graph = Graph(network.hidden_states(step, token_types, [cache] * network.n_layers))
        return self._planner.plan(graph), [leaf.name for leaf in graph.inputs]

    def _pooled(self, texts: Sequence[Text]) -> Rows:
        ends = np.cumsum([len(text.ids) for text in texts])
        firsts = ends - [max(len(text.ids) - text.n_skipped, 1) for text in texts]
        n_tokens = planned_size(int(ends[-1]))
        pooling = self._pipeline.pooling
        if pooling == MEAN:
            wanted = np.arange(n_tokens)
        elif pooling == FIRST_TOKEN:
            wanted = firsts
        else:
            wanted = ends - 1

        inputs: dict[str, Any] = pack_inputs(texts, n_tokens)
        if self._pipeline.positionless_id >= 0:
            skip_positions(inputs, self._pipeline.positionless_id)
        inputs["wanted"] = np.pad(wanted, (0, self._n_wanted(n_tokens) - len(wanted)), "edge")
        plan, names = self._plan(n_tokens)
        (states,) = plan.compute({name: inputs[name] for name in names})
        if pooling != MEAN:
            return states[: len(texts)]
        return np.stack([states[first:end].mean(0) for first, end in zip(firsts, ends, strict=True)])

    def _after_head(self, pooled: Rows) -> Rows:
        def new_plan() -> Plan:
            return self._planner.plan(Graph(self._pipeline.head(Context().input(pooled.shape, name="pooled"))))

        return self._head_plans.get(len(pooled), new_plan).compute({"pooled": pooled})[0]

    def compute(self, texts: Sequence[Text]) -> Rows:
        """One pack. Threads take turns here."""
        with self._lock:
            rows = self._pooled(texts)
            if self._pipeline.head.layers:
                rows = self._after_head(rows)
        if not np.isfinite(rows).all():
            raise StateError("the model gave numbers that are not finite; its weights may be damaged")
        return rows
