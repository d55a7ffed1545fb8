"""A network with its caches and plans: token ids in, logits out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Graph, Tensor
from ggml_cy.models.network import Network
from ggml_cy.models.planner import Planner
from ggml_cy.nn import KVCache, Step

CHUNK = 512  # tokens per pass over a prompt
LOGITS_CHUNK = 128  # when every token's logits are wanted, which take far more memory
MAX_PLANS = 8

Logits = NDArray[np.float32]


def step_inputs(
    tokens: Sequence[int], positions: Sequence[int], starts: Sequence[int], wanted: Sequence[int]
) -> dict[str, NDArray[Any]]:
    rows = np.array([tokens, positions, starts], np.int32)
    return {
        "tokens": rows[0],
        "positions": rows[1],
        "starts": rows[2],
        "slots": rows[1] + rows[2],
        "wanted": np.array(wanted, np.int32),
    }


class StepPlan:
    """A plan that is offered all of a `Step`'s inputs and takes those it reads: ALiBi, for one, needs no positions."""

    def __init__(self, outputs: Iterable[Tensor], planner: Planner) -> None:
        self.graph = Graph(*outputs)
        self.plan, self.names = planner.plan(self.graph), [leaf.name for leaf in self.graph.inputs]

    def compute(self, inputs: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], ...]:
        return self.plan.compute({name: inputs[name] for name in self.names if name in inputs})


class Engine:
    """Sequences live side by side in the caches, each from its own start."""

    def __init__(self, network: Network, capacity: int, kv_type: str, planner: Planner) -> None:
        self.network, self.capacity, self.kv_type, self.planner = network, capacity, kv_type, planner
        self.caches = [
            KVCache(network.n_kv_heads, capacity, network.head_size, kv_type) for _ in range(network.n_layers)
        ]
        self.plans: dict[tuple[int, int], StepPlan] = {}  # the least recently used first
        # Decoding refills one small array: with cold caches, making five new ones is a noticeable part of a token.
        self.one_token = np.zeros(5, np.int32)
        self.one_token_inputs = dict(
            zip(("tokens", "positions", "starts", "slots", "wanted"), self.one_token[:, None], strict=True)
        )

    def with_capacity(self, capacity: int) -> "Engine":
        return Engine(self.network, capacity, self.kv_type, self.planner)

    def logits_tensor(self, n_tokens: int, n_wanted: int) -> Tensor:
        return self.network(Step.inputs(n_tokens, n_wanted), self.caches)

    def plan(self, n_tokens: int, n_wanted: int) -> StepPlan:
        key = n_tokens, n_wanted
        plan = self.plans.pop(key, None) or StepPlan([self.logits_tensor(*key)], self.planner)
        self.plans[key] = plan
        if len(self.plans) > MAX_PLANS:
            del self.plans[next(iter(self.plans))]
        return plan

    def run(
        self, tokens: Sequence[int], positions: Sequence[int], starts: Sequence[int], wanted: Sequence[int]
    ) -> Logits:
        return self.plan(len(tokens), len(wanted)).compute(step_inputs(tokens, positions, starts, wanted))[0]

    def last_logits(self, tokens: Sequence[int], n_cached: int = 0, start: int = 0) -> Logits:
        """The logits after a sequence whose first `n_cached` tokens are in the caches already."""
        if n_cached == len(tokens) - 1:
            self.one_token[:4] = tokens[-1], n_cached, start, start + n_cached
            return self.plan(1, 1).compute(self.one_token_inputs)[0][0]
        for begin in range(n_cached, len(tokens), CHUNK):
            chunk = tokens[begin : begin + CHUNK]
            logits = self.run(chunk, range(begin, begin + len(chunk)), [start] * len(chunk), [len(chunk) - 1])
        return logits[0]

    def all_logits(self, tokens: Sequence[int]) -> Iterator[Logits]:
        for begin in range(0, len(tokens), LOGITS_CHUNK):
            chunk = tokens[begin : begin + LOGITS_CHUNK]
            yield self.run(chunk, range(begin, begin + len(chunk)), [0] * len(chunk), range(len(chunk)))
