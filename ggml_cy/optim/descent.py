"""Optimizers whose whole step, from the loss to the update, is one plan. They have one for each shape of batch."""

import abc
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count, checked_flag, checked_list, checked_mapping, checked_non_negative
from ggml_cy._base.errors import ArgumentError, DTypeError, StateError
from ggml_cy._core import Backend, Context, Graph, Plan, Tensor, assign, concatenate, grad, minimum, sqrt, square
from ggml_cy.arrays.random import Random
from ggml_cy.graphs.arguments import HasTensors, signature_of, with_inputs
from ggml_cy.graphs.modes import ASSUMED_INFERENCE, in_mode
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.optim.optimizer import Optimizer
from ggml_cy.optim.parameters import Parameters, first_uses
from ggml_cy.optim.schedules import Schedule

MOST_PLANS = 32
MOST_BYTES = 1 << 30  # that the other plans may hold while one is built

Loss = Tensor | Callable[..., Tensor | tuple[Tensor, ...]]


class Options(TypedDict, total=False):
    clip: float | None
    outputs: Iterable[Tensor]
    precise: bool
    recompute: bool
    seed: int | None
    n_threads: int | None
    backend: str | Backend


class _Step(NamedTuple):
    plan: Plan
    inputs: list[Tensor | None]  # for the arrays among the arguments; None for one that nothing reads
    settings: Tensor | None  # a row for each parameter, if it updates them
    n_outputs: int


class Descent(Optimizer):
    """The base of `SGD` and `AdamW`.

    `loss` is a tensor, and then `step` takes a dict of its inputs. Or it is a function of tensors, and then `step`
    takes its arguments as arrays. It is traced in `nn.training`, once for each set of shapes, and may return a tuple of
    the loss and more tensors. `outputs` has their values after a step. The function may draw from `random`.

    Among the parameters, a dict such as `{"params": module, "lr": 1e-4}` is a group with settings of its own. `lr` is
    a number or a schedule, and a group's `lr_scale` multiplies it. The optimizer's own settings may be changed between
    steps. `plan` is the `Plan` of the latest step.

    Options, with their defaults:
        clip=None: the most that the norm of all the gradients may be. `gradient_norm` says what it was.
        outputs=(): more tensors to compute, if the loss is a tensor. Read them with `numpy()`.
        precise=True, recompute=False: as in `grad`.
        seed=None: of `random`, which dropout uses.
        n_threads=None, backend="cpu": as in `Graph.plan`.
    """

    _settings: ClassVar[tuple[str, ...]]  # that a group may have, and that are attributes
    _n_numbers: ClassVar[int]  # in a row of settings
    lr: float | Schedule

    def __init__(self, loss: Loss, parameters: Parameters, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise ArgumentError(f"{type(self).__name__} has no option {min(unknown)!r:.40}")
        super().__init__(parameters, (*self._settings, "lr_scale"))
        if not (isinstance(loss, Tensor) or callable(loss)):
            raise DTypeError(f"the loss must be a Tensor or a function, got {type(loss).__name__}")
        self._loss, self._outputs = loss, checked_list(options.get("outputs", ()), "outputs")
        if self._outputs and callable(loss):
            raise ArgumentError("outputs is for a loss that is a tensor; a function returns them after its loss")
        clip, n_threads, backend = options.get("clip"), options.get("n_threads"), options.get("backend", "cpu")
        self._clip = None if clip is None else checked_non_negative(clip, "clip")
        if self._clip == 0:
            raise ArgumentError("clip must be above 0, or None")
        self._precise = checked_flag(options.get("precise", True), "precise")
        self._recompute = checked_flag(options.get("recompute", False), "recompute")
        self._n_threads = None if n_threads is None else checked_count(n_threads, "n_threads", 1)
        self._backend = backend if isinstance(backend, Backend) else Backend(backend)

        self.random: Random = Random(options.get("seed"))
        self.outputs: tuple[NDArray[Any], ...] = ()
        self.gradient_norm: float | None = None
        self.plan: Plan | None = None
        self._n_updates = [0] * len(self._all)  # a parameter has fewer if it was frozen
        self._n_accumulated = 0
        self._state: dict[str, Tensor] = {}
        self._sizes: dict[Hashable, int] = {}
        self._plans = PlanCache[Hashable, _Step](
            MOST_PLANS, cost=lambda key: self._sizes.get(key, 0), max_cost=MOST_BYTES
        )
        self._rows(range(len(self._all)))  # a wrong setting raises now
        if isinstance(loss, Tensor):
            self.plan = self._prepared((), {}, updates=True)[0].plan

    @abc.abstractmethod
    def _numbers(self, lr: float, settings: Mapping[str, Any], n_updates: int) -> list[float]:
        """A row of settings, as the core takes them."""

    @abc.abstractmethod
    def _state_names(self) -> tuple[str, ...]:
        """Of the variables that it keeps for each parameter."""

    @abc.abstractmethod
    def _updated(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], settings: Tensor) -> Tensor: ...

    def _kept(self, name: str, number: int) -> Tensor:
        """Flat, for any rank."""
        if (key := f"{name}.{number}") not in self._state:
            self._state[key] = Context().zeros(self._all[number].variable.size)
        return self._state[key]

    def _trained(self) -> tuple[int, ...]:
        if not (numbers := tuple(i for i, one in enumerate(self._all) if one.variable.trainable)):
            raise StateError("all of the optimizer's parameters are frozen")
        return numbers

    def _rows(self, numbers: Iterable[int]) -> list[list[float]]:
        own = {name: getattr(self, name) for name in self._settings} | {"lr_scale": 1.0}
        known: dict[tuple[int, int], list[float]] = {}
        rows = []
        for number in numbers:
            group, n_updates = self._all[number].group, self._n_updates[number]
            if (key := (id(group), n_updates)) not in known:
                settings = own | group
                lr = settings["lr"](self.n_steps) if callable(settings["lr"]) else settings["lr"]
                lr = checked_non_negative(lr, "lr") * checked_non_negative(settings["lr_scale"], "lr_scale")
                known[key] = self._numbers(lr, settings, n_updates)
            rows.append(known[key])
        return rows

    # ---- Building plans

    def _traced(self, arguments: tuple[Any, ...], options: dict[str, Any], inputs: list[Tensor]) -> list[Tensor]:
        """The loss, and then the other outputs."""
        if isinstance(self._loss, Tensor):
            return [self._loss, *self._outputs]
        self.random.rewind()
        with in_mode(self.random):
            result = self._loss(*with_inputs(arguments, inputs), **with_inputs(options, inputs))
        results: list[Any] = list(result) if isinstance(result, tuple) and result else [result]
        if wrong := [one for one in results if not isinstance(one, Tensor)]:
            raise DTypeError(f"the loss function must return tensors, got {type(wrong[0]).__name__}")
        return results

    def _gradients(self, loss: Tensor, numbers: tuple[int, ...]) -> dict[int, Tensor]:
        """In the order in which the backward pass finishes them, so that it can free its memory as it goes."""
        graph, variables = Graph(loss), [self._all[number].variable for number in numbers]
        if any(node.name == ASSUMED_INFERENCE for node in graph.nodes):
            raise StateError(
                "the loss has a dropout or a batch norm that was built for inference; give the optimizer a function, "
                "or build the loss in `with nn.training():`"
            )
        places = first_uses(graph, variables)
        for number, variable in zip(numbers, variables, strict=True):
            if variable not in places:
                name = self._all[number].name
                raise ArgumentError(f"the loss does not depend on parameter {name}; freeze it, or leave it out")
        gradients = grad(loss, variables, precise=self._precise, recompute=self._recompute)
        pairs = zip(numbers, gradients, strict=True)
        return dict(sorted(pairs, key=lambda pair: -places[self._all[pair[0]].variable]))

    def _update(self, gradients: dict[int, Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The input of settings, the norm if it clips, and the writes."""
        settings, norms = Context().input((len(gradients), self._n_numbers)), []
        if self._clip is not None:
            norms = [sqrt(concatenate([square(one.flatten()).sum(keepdims=True) for one in gradients.values()]).sum())]
            factor = minimum(self._clip / (norms[0] + 1e-6), 1.0)
            gradients = {number: gradient * factor for number, gradient in gradients.items()}
        rows, writes = {number: row for row, number in enumerate(sorted(gradients))}, []
        for number, gradient in gradients.items():
            parameter = self._all[number].variable
            state = [self._kept(name, number).reshape(parameter.shape) for name in self._state_names()]
            writes.append(self._updated(parameter, gradient.reshape(parameter.shape), state, settings[rows[number]]))
        return settings, norms, writes

    def _build(self, arguments: tuple[Any, ...], options: dict[str, Any], updates: bool) -> _Step:
        inputs: list[Tensor] = []
        loss, *outputs = self._traced(arguments, options, inputs)
        gradients = self._gradients(loss, self._trained())
        settings, norms = None, list[Tensor]()
        if updates:
            settings, norms, writes = self._update(gradients)
        else:
            sums = {number: self._kept("sum", number) for number in gradients}
            writes = [assign(sums[number], sums[number] + one.flatten()) for number, one in gradients.items()]
        graph = Graph(loss.copy(), *outputs, *norms, effects=writes)  # the loss may be a view of a parameter
        used = set(graph.inputs)
        plan = graph.plan(self._n_threads, self._backend)
        return _Step(plan, [one if one in used else None for one in inputs], settings, len(outputs))

    def _build_update(self) -> _Step:
        share = Context().input(())
        sums = {number: self._kept("sum", number) for number in self._trained()}
        settings, norms, writes = self._update({number: total * share for number, total in sums.items()})
        all_sums = [one for name, one in self._state.items() if name.startswith("sum.")]  # some may be frozen by now
        graph = Graph(*norms, effects=[*writes, *(assign(total, 0.0) for total in all_sums)])
        return _Step(graph.plan(self._n_threads, self._backend), [share], settings, 0)

    def _prepared(
        self, arguments: tuple[Any, ...], options: dict[str, Any], updates: bool
    ) -> tuple[_Step, list[NDArray[Any]]]:
        arrays: list[NDArray[Any]] = []
        try:
            key = signature_of((arguments, options), arrays), self._trained(), updates
        except HasTensors:
            raise DTypeError("a step takes arrays, not tensors") from None
        except RecursionError:
            raise ArgumentError("an argument holds itself, or is nested too deeply") from None
        step = self._plans.get(key, lambda: self._build(arguments, options, updates))
        self._sizes[key] = step.plan.buffer_size + step.plan.work_size
        return step, arrays

    # ---- Steps

    def _compute(self, step: _Step, given: dict[Any, Any]) -> tuple[NDArray[Any], ...]:
        if step.settings is None:
            return step.plan.compute(given)
        numbers = self._trained()
        results = step.plan.compute(given | {step.settings: np.array(self._rows(numbers), np.float32)})
        self.n_steps += 1
        for number in numbers:
            self._n_updates[number] += 1
        if self._clip is not None:
            self.gradient_norm = float(results[-1])
        return results

    def _run(self, arguments: tuple[Any, ...], options: dict[str, Any], updates: bool) -> float:
        given: dict[Any, Any] = {}
        if isinstance(self._loss, Tensor):
            if len(arguments) + len(options) > 1 or options.keys() - {"inputs"}:
                raise ArgumentError("the loss is a tensor, so a step takes one dict with the values of its inputs")
            given = checked_mapping(arguments[0] if arguments else options.get("inputs"), "inputs")
            arguments, options = (), {}
        self.plan = None  # so that the cache can free it
        step, arrays = self._prepared(arguments, options, updates)
        self.plan = step.plan
        given |= {tensor: array for tensor, array in zip(step.inputs, arrays, strict=True) if tensor is not None}
        loss, *others = self._compute(step, given)
        self.outputs = tuple(others[: step.n_outputs])
        return float(loss.item())

    def step(self, /, *arguments: Any, **options: Any) -> float:
        """Update the parameters once, from this batch and any that were accumulated. Returns this one's loss."""
        with self._lock:
            if not self._n_accumulated:
                return self._run(arguments, options, updates=True)
            loss = self.accumulate(*arguments, **options)
            self.update()
            return loss

    def accumulate(self, /, *arguments: Any, **options: Any) -> float:
        """As `step`, but it only keeps the gradients. The next update uses the mean over all the batches."""
        with self._lock:
            try:
                loss = self._run(arguments, options, updates=False)
            except KeyboardInterrupt:  # some of its gradients may be in the sums already
                self._n_accumulated = 0
                self._clear(name for name in self._state if name.startswith("sum."))
                raise
            self._n_accumulated += 1
            return loss

    def _clear(self, names: Iterable[str]) -> None:
        if writes := [assign(self._state[name], 0.0) for name in names]:
            Graph(effects=writes).compute()

    def update(self) -> None:
        """Take a step from the accumulated batches alone."""
        with self._lock:
            if not self._n_accumulated:
                raise StateError("there is nothing to update from; call accumulate first")
            step = self._plans.get(("update", self._trained(), len(self._state)), self._build_update)
            self._compute(step, {step.inputs[0]: 1 / self._n_accumulated})
            self._n_accumulated = 0

    # ---- Saving

    def _counters(self) -> dict[str, Any]:
        counters = {"n_updates": self._n_updates, "n_accumulated": self._n_accumulated, "seed": self.random.seed}
        return super()._counters() | counters

    def _counters_fit(self, counters: Mapping[str, Any]) -> bool:
        return len(counters["n_updates"]) == len(self._all)

    def _variables(self, counters: Mapping[str, Any]) -> dict[str, Tensor]:
        variables = super()._variables(counters) | {"random": self.random.count}
        for number, n_updates in enumerate(counters["n_updates"]):
            names = [*(self._state_names() if n_updates else ()), *(["sum"] if counters["n_accumulated"] else [])]
            variables |= {f"{name}.{number}": self._kept(name, number) for name in names}
        if isinstance(self._loss, Tensor):  # it may have the count of another Random
            known = set(variables.values())
            others = [leaf for leaf in Graph(self._loss).leaves if leaf.op == "variable" and leaf not in known]
            variables |= {f"other.{i}": leaf for i, leaf in enumerate(others)}
        return variables

    def _set_counters(self, counters: Mapping[str, Any]) -> None:
        super()._set_counters(counters)
        self._n_updates, self._n_accumulated = counters["n_updates"], counters["n_accumulated"]
        restored = self._variables(counters)
        self._clear(name for name in self._state if name not in restored)
        if counters["seed"] != self.random.seed:
            self.random.seed = counters["seed"]
            self._plans.clear()
