"""Running a block as a chain of plans.

A plan ends where the graph depends on a value, such as a shape, a condition, or how many elements are not zero. That
value picks the next plan, so the plans form a tree. The paths of the latest calls are kept.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ggml_cy._base.errors import BoundsError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Context, Graph, Plan, Tensor
from ggml_cy.graphs.guards import explained
from ggml_cy.graphs.onnx.operators import Array
from ggml_cy.graphs.onnx.tracing import Instruction, Trace, Tracer, convert
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.graphs.trees import Ref

Place = str | tuple[str, int]  # of an array in a call: a value's name, or one of a step's several results


def _layouts(arrays: Sequence[Array]) -> Hashable:
    return tuple((array.shape, array.dtype) for array in arrays)


class Stage:
    def __init__(self, parent: "Stage | None", trace: Trace, places: dict[Tensor, Place]) -> None:
        self.parent = parent  # which lives as long as a path through it does
        self.children = weakref.WeakValueDictionary[Hashable, Stage]()
        self.trace = trace
        self.places = places  # of each input of this graph and of later ones
        self.stop: Instruction | None = None
        self.plan: Plan | None = None
        self.feeds: list[tuple[Tensor, Place]] = []
        self.computed: list[str] = []

    def add_input(self, place: Place, shape: Sequence[int], dtype: Any) -> Tensor:
        tensor = Context().input(shape, dtype)
        self.places[tensor] = place
        return tensor

    def build(self, tracer: Tracer, make_plan: Callable[[Graph], Plan]) -> None:
        """The plan computes every value that a later step reads, and each is an input from then on."""
        trace = self.trace
        self.stop = tracer.advance(trace)
        trace.values = {
            name: one for name, one in trace.values.items() if tracer.last_reads.get(name, -1) >= trace.place
        }
        trace.varying &= trace.values.keys()
        lazy = {name: one for name, one in trace.values.items() if name in trace.varying and one not in self.places}
        if lazy:
            graph = Graph(*lazy.values())
            self.plan, self.computed = make_plan(graph), list(lazy)
            self.feeds = [(tensor, self.places[tensor]) for tensor in graph.inputs]
        trace.values |= {name: self.add_input(name, one.shape, one.dtype) for name, one in lazy.items()}
        for name in self.stop.needed if self.stop else [result.name for result in tracer.block.results]:
            if name not in trace.varying:
                trace.known(name)

    def compute(self, arrays: dict[Place, Array]) -> None:
        if self.plan is None:
            return
        try:
            results = self.plan.compute({tensor: arrays[place] for tensor, place in self.feeds})
        except BoundsError as error:
            raise explained(error) from None
        arrays.update(zip(self.computed, results, strict=True))

    def array(self, name: str, arrays: dict[Place, Array]) -> Array:
        tensor = self.trace.resolved(Ref(name))
        return arrays[self.places[tensor]] if name in self.trace.varying else tensor.numpy()

    def child(self) -> "Stage":
        return Stage(self, self.trace.copy(), dict(self.places))


class Stages(Guarded):
    """Calling it runs the block."""

    def __init__(
        self, tracer: Tracer, constants: Mapping[str, Tensor], make_plan: Callable[[Graph], Plan], cache_size: int
    ) -> None:
        super().__init__()
        self.tracer, self.constants, self.make_plan = tracer, constants, make_plan
        self.first_stages = weakref.WeakValueDictionary[Hashable, Stage]()
        self.last_stages: PlanCache[Stage, Stage] = PlanCache(cache_size)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        arrays: dict[Place, Array] = dict(zip(self.tracer.block.inputs, inputs, strict=True))
        stage = self._stage(self.first_stages, _layouts(inputs), lambda: self._first(inputs))
        stage.compute(arrays)
        while stop := stage.stop:
            stage = (self._after_arrays if stop.is_between_plans else self._after_values)(stage, stop, arrays)
            stage.compute(arrays)
        with self._lock:
            self.last_stages.get(stage, lambda: stage)
        names = [result.name for result in self.tracer.block.results]
        is_new = [name in stage.computed and name not in names[:i] for i, name in enumerate(names)]
        results = (stage.array(name, arrays) for name in names)
        return [array if new else array.copy() for array, new in zip(results, is_new, strict=True)]

    def _stage(
        self, known: "weakref.WeakValueDictionary[Hashable, Stage]", key: Hashable, start: Callable[[], Stage]
    ) -> Stage:
        with self._lock:
            if (stage := known.get(key)) is None:
                stage = start()
                stage.build(self.tracer, self.make_plan)
                known[key] = stage
            return stage

    def _first(self, inputs: Sequence[Array]) -> Stage:
        names = self.tracer.block.inputs
        stage = Stage(None, Trace(self.constants, {}, set(names), 0), {})
        for name, array in zip(names, inputs, strict=True):
            stage.trace.values[name] = stage.add_input(name, array.shape, array.dtype)
        return stage

    def _after_values(self, stage: Stage, stop: Instruction, arrays: dict[Place, Array]) -> Stage:
        """They are constants from here on."""
        values = {name: stage.array(name, arrays) for name in stop.needed if name in stage.trace.varying}

        def start() -> Stage:
            child = stage.child()
            for name, array in values.items():
                child.trace.settle(name, array)
            return child

        return self._stage(stage.children, tuple(array.tobytes() for array in values.values()), start)

    def _after_arrays(self, stage: Stage, stop: Instruction, arrays: dict[Place, Array]) -> Stage:
        """The step runs at each call, and only the shapes of its results pick the next plan."""
        name = stop.step.name
        result = convert(stop.step, stage.trace.arguments(stop, lambda one: stage.array(one, arrays)), stop.options)
        results = [np.asarray(one) for one in (result if isinstance(result, tuple) else [result])]
        arrays.update(((name, i), array) for i, array in enumerate(results))

        def start() -> Stage:
            child = stage.child()
            inputs = tuple(child.add_input((name, i), one.shape, one.dtype) for i, one in enumerate(results))
            child.trace.values[name] = inputs if isinstance(result, tuple) else inputs[0]
            child.trace.varying.add(name)
            child.trace.place += 1
            return child

        return self._stage(stage.children, _layouts(results), start)
