"""Computing packs of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Context, Graph, Plan
from ggml_cy.generation.planner import Planner
from ggml_cy.models.architectures.encoder import FIRST_TOKEN, MEAN
from ggml_cy.models.embedding.heads import Pipeline
from ggml_cy.models.embedding.packing import PACK_TEXTS, PackedKeys, Text, pack_inputs, planned_size, skip_positions
from ggml_cy.nn import Step

Rows = NDArray[np.float32]

MAX_PLANS = 24


class Runner(Guarded):
    """It keeps the plans that it has used last, for up to `planned_tokens` tokens in all."""

    def __init__(self, pipeline: Pipeline, planner: Planner, planned_tokens: int) -> None:
        super().__init__()
        self._pipeline, self._planner, self._planned_tokens = pipeline, planner, planned_tokens
        self._plans: dict[int, tuple[Plan, list[str]]] = {}  # by their tokens, the least recently used first
        self._head_plans: dict[int, Plan] = {}

    def smallest_plan(self) -> Plan:
        with self._lock:
            return self._plan(planned_size(1))[0]

    def _n_wanted(self, n_tokens: int) -> int:
        return n_tokens if self._pipeline.pooling == MEAN else min(n_tokens, PACK_TEXTS)

    def _plan(self, n_tokens: int) -> tuple[Plan, list[str]]:
        """With the names of the inputs that it reads."""
        if not (planned := self._plans.pop(n_tokens, None)):
            while self._plans and (len(self._plans) >= MAX_PLANS or sum(self._plans) + n_tokens > self._planned_tokens):
                del self._plans[next(iter(self._plans))]
            network, step = self._pipeline.network, Step.inputs(n_tokens, self._n_wanted(n_tokens))
            keys = PackedKeys(n_tokens, network.n_kv_heads, network.head_size, network.is_causal)
            token_types = Context().input(n_tokens, "i32", name="token_types")
            graph = Graph(network.hidden_states(step, token_types, [keys] * network.n_layers))
            planned = self._planner.plan(graph), [leaf.name for leaf in graph.inputs]
        self._plans[n_tokens] = planned
        return planned

    def _pooled(self, texts: Sequence[Text]) -> Rows:
        ends = np.cumsum([len(text.ids) for text in texts])
        firsts = ends - [max(len(text.ids) - text.n_skipped, 1) for text in texts]
        n_tokens, pooling = planned_size(int(ends[-1])), self._pipeline.pooling
        wanted = np.arange(n_tokens) if pooling == MEAN else firsts if pooling == FIRST_TOKEN else ends - 1
        inputs: dict[str, Any] = pack_inputs(texts, n_tokens)
        if self._pipeline.positionless_id >= 0:
            skip_positions(inputs, self._pipeline.positionless_id)
        inputs["wanted"] = np.pad(wanted, (0, self._n_wanted(n_tokens) - len(wanted)), "edge")
        plan, names = self._plan(n_tokens)
        (states,) = plan.compute({name: inputs[name] for name in names})
        if pooling != MEAN:
            return states[: len(texts)]
        return np.stack([states[first:end].mean(0) for first, end in zip(firsts, ends, strict=True)])

    def compute(self, texts: Sequence[Text]) -> Rows:
        """One pack. Threads take turns here."""
        with self._lock:
            rows = self._pooled(texts)
            if self._pipeline.layers:
                if len(rows) not in self._head_plans:
                    head = self._pipeline.head(Context().input(rows.shape, name="pooled"))
                    self._head_plans[len(rows)] = self._planner.plan(Graph(head))
                (rows,) = self._head_plans[len(rows)].compute({"pooled": rows})
        if not np.isfinite(rows).all():
            raise StateError("the model gave numbers that are not finite; its weights may be damaged")
        return rows
