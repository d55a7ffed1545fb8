"""A network with the memory of its caches, and its plans: chunks of token ids in, logits out."""

import array
import contextlib
import math
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError, StateError, UnsupportedError
from ggml_cy._core import Context, Graph, Plan, Tensor
from ggml_cy.generation.batch import BatchShape, Chunk, Inputs, add_hidden_inputs, batch_inputs
from ggml_cy.generation.cross import CrossPool
from ggml_cy.generation.draft_layers import CARRIED, Drafting, Hidden, guess_graph, model_graph
from ggml_cy.generation.planner import Planner
from ggml_cy.generation.pools import PAGE_ROWS, Pool, is_address_space_free, pages_for
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.nn import KVState, Pictures, RecurrentState, SharedState, Step
from ggml_cy.nn.cache import EarlierKeys, PagedKVCache
from ggml_cy.nn.recurrent import SlotCache
from ggml_cy.nn.states import CrossState, State

# Plans for prompts are large and seldom repeat, so they must not push out those for decoding.
MAX_DECODE_PLANS = 24
MAX_PROMPT_PLANS = 6
LARGEST_DECODE = 32  # tokens

Logits = NDArray[np.float32]


class Forward(Protocol):
    """What the engine needs of a `Network`."""

    def layer_states(self) -> Sequence[State]: ...

    def __call__(self, step: Step, caches: Sequence[Any]) -> Tensor: ...


def not_finite(what: str, kv_type: str) -> StateError:
    message = f"the model gave {what} that are not finite; its weights may be damaged"
    if kv_type != "f32":
        message += f'. If its keys or values overflow the {kv_type} cache, load it with kv_type="f32"'
    return StateError(message)


def closed_error() -> StateError:
    return StateError("the model is closed")


class _Closed:
    """Takes the place of a network, so that its weights can be freed."""

    def layer_states(self) -> Sequence[State]:
        raise closed_error()

    def __call__(self, step: Step, caches: Sequence[Any]) -> Tensor:
        raise closed_error()


class StepPlan:
    """A plan that is offered all of a step's inputs and takes those it reads: ALiBi, for one, needs no positions."""

    def __init__(self, graph: Graph, planner: Planner) -> None:
        self.graph = graph
        self.plan = planner.plan(self.graph)
        names = [leaf.name for leaf in self.graph.inputs]
        self.array_names = [name for name in names if name.startswith(("pictures.", "hidden."))]
        self.arrays = {
            leaf.name: np.zeros(leaf.shape, np.int32) for leaf in self.graph.inputs if leaf.name not in self.array_names
        }
        # On Windows, NumPy exports int32 as C's long, to which an array of C's int cannot be assigned.
        self.views = {name: values.view(np.intc).data for name, values in self.arrays.items()}

    def compute(self, inputs: Inputs) -> tuple[NDArray[Any], ...]:
        for name, view in self.views.items():
            if name not in inputs:
                raise ArgumentError(f"the network has an input {name!r} that is not one of the step's")
            # Weights have just swept the CPU's caches, and NumPy's way of filling an array runs far more code.
            view[: len(inputs[name])] = array.array("i", inputs[name])
        if self.array_names:
            return self.plan.compute(self.arrays | {name: inputs[name] for name in self.array_names})
        return self.plan.compute(self.arrays)


class Engine:
    """Keys, values and recurrent states live in pools of pages, which all sequences share."""

    def __init__(self, network: Forward, kv_type: str, planner: Planner, has_draft_layers: bool = False) -> None:
        self.network, self.kv_type, self.planner = network, kv_type, planner
        self.has_draft_layers = has_draft_layers  # the network is then `Drafting` too
        draft_states = cast(Drafting, network).draft_layers.states if has_draft_layers else ()
        self.keeps_draft_keys = bool(draft_states)
        self.states = [*network.layer_states(), *draft_states]
        self.adapters: dict[str, Forward] = {}
        self.slots = Pool("f32", 1)
        self.cross = CrossPool(kv_type)
        self.pools: list[Pool] = []  # one for each size of window
        for layer, state in enumerate(self.states):
            self._declare(layer, state)
        self.is_recurrent = bool(self.slots.shapes)
        self.decode_plans: PlanCache[BatchShape, StepPlan] = PlanCache(MAX_DECODE_PLANS)
        self.prompt_plans: PlanCache[BatchShape, StepPlan] = PlanCache(MAX_PROMPT_PLANS)
        self.copy_plans: PlanCache[Pool, Plan] = PlanCache(len(self.pools) + 1)
        self.free_memory()

    def _declare(self, layer: int, state: State) -> None:
        if isinstance(state, KVState):
            if self.kv_type == "q8_0" and state.latent_size not in (None, state.head_size):
                raise UnsupportedError('latent attention cannot use kv_type="q8_0"; its cache is small in "f16"')
            n_variables = 1 if state.latent_size else 2
            self._pool_for(state.window).add_layer(layer, [((state.n_heads,), state.head_size)] * n_variables)
        elif isinstance(state, RecurrentState):
            self.slots.add_layer(layer, [((), math.prod(shape)) for shape in state.shapes])
        elif isinstance(state, CrossState):
            self.cross.declare(layer, state)
        elif not isinstance(state, SharedState):
            raise ArgumentError(f"the state of layer {layer} is {state!r:.60}, not one of the kinds in nn")
        elif state.layer >= layer or not isinstance(self.states[state.layer], KVState):
            raise ArgumentError(f"layer {layer} can share only the KVState of an earlier layer, not {state.layer}")

    def _pool_for(self, window: int | None) -> Pool:
        for pool in self.pools:
            if pool.window == window:
                return pool
        self.pools.append(Pool(self.kv_type, PAGE_ROWS, window))
        return self.pools[-1]

    def check_network(self) -> None:
        """Requests share the network, so all that it keeps between steps must be in the engine's pages."""
        if self.cross.layers:
            raise UnsupportedError(f"{type(self.network).__name__} has a CrossState, but no encoder to fill it")
        ours = {variable for pool in (*self.pools, self.slots) for variable in pool.variables.values()}
        for n_tokens in 1, 2:
            leaves = self.graph(self.shape_of_one(n_tokens)).leaves
            if any(leaf.op == "variable" and leaf not in ours for leaf in leaves):
                raise UnsupportedError(
                    f"{type(self.network).__name__} has a variable of its own; make it a constant or, if it is "
                    "kept between tokens, declare it as a RecurrentState in layer_states"
                )

    # ---- Graphs and plans

    def shape_of_one(self, n_tokens: int, n_wanted: int = 1) -> BatchShape:
        return BatchShape(n_tokens, n_wanted, groups=((1, n_tokens),) if self.is_recurrent else ())

    def graph(self, shape: BatchShape) -> Graph:
        """Its first output is the logits. With draft layers, the second is the hidden states that those come from."""
        pictures = Pictures.inputs(shape.n_tokens, *shape.picture_rows) if shape.picture_rows else None
        step = Step.inputs(shape.n_tokens, shape.n_wanted, pictures)
        caches = self._caches(shape, step)
        network = self.network if shape.adapter is None else self.adapters[shape.adapter]
        if shape.is_guess:
            return guess_graph(cast(Drafting, network), step, caches)
        if self.has_draft_layers:
            outputs, writes = model_graph(cast(Drafting, network), step, caches, shape.n_chunks)
        else:
            outputs, writes = [network(step, caches)], []
        writes += [write for cache in caches if isinstance(cache, SlotCache) for write in cache.writes]
        return Graph(*outputs, effects=writes)

    def _caches(self, shape: BatchShape, step: Step) -> list[Any]:
        def integers(name: str, size: int) -> Tensor:
            return Context().input(size, "i32", name=name)

        n_sequences = sum(count for count, _ in shape.groups)
        sources, targets = integers("source_slots", n_sequences), integers("target_slots", n_sequences)
        paging = {
            pool.window: (pool, integers(f"rows.{i}", shape.n_tokens), integers(f"pages.{i}", shape.table_size))
            for i, pool in enumerate(self.pools)
        }
        cross = self.cross.caches(shape.n_tokens // shape.cross_group)
        caches: list[Any] = []
        for layer, state in enumerate(self.states):
            if isinstance(state, SharedState):
                caches.append(caches[state.layer])
            elif isinstance(state, RecurrentState):
                caches.append(SlotCache(state, self.slots.of_layer(layer), sources, targets, shape.groups))
            elif isinstance(state, CrossState):
                caches.append(cross[layer])
            else:
                pool, rows, pages = paging[state.window]
                kind = EarlierKeys if shape.is_guess and not self.keeps_draft_keys else PagedKVCache
                caches.append(kind(pool.of_layer(layer), step.slots, rows, pages, state))
        return caches

    def plan(self, shape: BatchShape) -> StepPlan:
        is_decoding = shape.n_tokens == shape.n_wanted <= LARGEST_DECODE
        plans = self.decode_plans if is_decoding else self.prompt_plans
        return plans.get(shape, lambda: StepPlan(self.graph(shape), self.planner))

    def run(self, chunks: Sequence[Chunk]) -> Logits:
        """The wanted logits of each chunk, in order."""
        shape, inputs = batch_inputs(chunks, self.is_recurrent)
        if not self.has_draft_layers:
            return self.plan(shape).compute(inputs)[0]
        if self.keeps_draft_keys:
            add_hidden_inputs(chunks, inputs, cast(Drafting, self.network).width)
            shape = shape._replace(n_chunks=len(chunks))
        logits, hidden = self.plan(shape).compute(inputs)
        for chunk in chunks:
            n_rows = len(chunk.tokens) if chunk.wants_all_logits else 1
            if chunk.hidden:
                chunk.hidden.record(chunk.start, chunk.start + len(chunk.tokens), hidden[:n_rows])
            hidden = hidden[n_rows:]
        return logits

    def guess_shape(self) -> BatchShape:
        return BatchShape(is_guess=True)

    def guess(self, chunk: Chunk, hidden: Hidden) -> tuple[Logits, Hidden]:
        """The draft layers' logits and hidden state after a chunk of one token, given the state before it."""
        shape, inputs = batch_inputs([chunk], is_recurrent=False)
        logits, hidden = self.plan(shape._replace(is_guess=True)).compute(inputs | {CARRIED: hidden[None]})
        return logits[0], hidden[0]

    def lone_chunk(self, tokens: Sequence[int]) -> Chunk:
        """For an engine that no scheduler uses: a whole sequence in the first pages, with all its logits."""
        n_pages = pages_for(len(tokens))
        for pool in self.pools:
            if pool.n_pages < n_pages:
                self.grow(pool, n_pages)
        return Chunk(tokens, 0, wants_all_logits=True, pages=[list(range(n_pages))] * len(self.pools))

    # ---- Memory

    def _drop_plans(self) -> None:
        self.decode_plans.clear()
        self.prompt_plans.clear()
        self.copy_plans.clear()

    def close(self) -> None:
        """Give up the plans, the pages and the network. The engine cannot run afterwards."""
        self._drop_plans()
        for pool in (*self.pools, self.slots, self.cross):
            pool.restart(0)
        self.network = _Closed()
        self.adapters = {}

    def free_memory(self) -> None:
        """The contents of all pages are lost."""
        self._drop_plans()
        for pool in (*self.pools, self.slots):
            pool.restart()

    def preallocate(self, n_pages: int) -> None:
        """Where unwritten pages are free, start with all of them: growing copies a pool, and makes its plans again."""
        if self.planner.backend.name in ("cpu", "blas") and is_address_space_free():
            self._drop_plans()
            with contextlib.suppress(MemoryError):
                for pool in self.pools:
                    pool.restart(n_pages)

    def grow(self, pool: Pool, n_pages: int) -> None:
        self._drop_plans()  # which hold the old variables
        pool.grow(n_pages)

    def copy_page(self, pool: Pool, source: int, target: int, n_rows: int) -> None:
        """Its first rows. The others may hold anything, even what cannot be quantized again, and are not read."""
        if self.planner.backend.name in ("cpu", "blas"):
            pool.copy_rows(source * pool.page_rows, target * pool.page_rows, n_rows)
            return
        plan = self.copy_plans.get(pool, lambda: self._copy_plan(pool))
        rows = np.arange(pool.page_rows, dtype=np.int32)
        sources = source * pool.page_rows + np.minimum(rows, n_rows - 1)
        plan.compute({"source": sources, "target": target * pool.page_rows + rows})

    def _copy_plan(self, pool: Pool) -> Plan:
        """Each layer's part is copied on the device that holds it."""
        on_cpu: list[Tensor] = []
        if self.planner.on_cpu:
            placement = self.plan(self.shape_of_one(1)).plan.placement
            writes = [node for node, backend in placement.items() if node.op == "set_rows" and backend == "cpu"]
            on_cpu = [source for write in writes for source in write.sources if source.op == "variable"]
        graph = Graph(effects=pool.page_copies())
        return graph.plan(self.planner.n_threads, self.planner.backend, keep_on_cpu=on_cpu)
