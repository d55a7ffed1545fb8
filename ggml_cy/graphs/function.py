"""Functions of arrays, traced and planned once for each set of shapes."""

import functools
import json
import operator
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import BoundsError, DTypeError, ShapeError, StateError, UnsupportedError, one_line
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Backend, Graph, Plan, Tensor
from ggml_cy.graphs import files, recurrences
from ggml_cy.graphs.arguments import HasTensors, is_array, layout_of, signature_of, with_inputs
from ggml_cy.graphs.guards import explained
from ggml_cy.graphs.onnx.program import OnnxProgram
from ggml_cy.graphs.onnx.running import Runner
from ggml_cy.graphs.plans import PlanCache
from ggml_cy.graphs.program import Program
from ggml_cy.graphs.trees import Ref, leaves, mapped, to_json
from ggml_cy.graphs.weights import trainable_weights, with_weights


def _form(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    def described(value: Any) -> Any:
        return Ref("{1}{0}".format(*layout_of(value))) if is_array(value) else value

    return mapped(described, [arguments, options])


class _Trace(NamedTuple):
    plan: Plan
    inputs: list[Tensor | None]  # None for an argument that the result does not depend on
    result: Any  # with tensors where the arrays go
    form: Any  # the arguments and options, with the shape and type of each array in its place


class Function(Guarded):
    """A function of tensors that takes and returns arrays; see `function`.

    Each array among the arguments, also within tuples, lists and dicts, becomes an input. Any other argument, such as
    a number, is part of the trace, and a new value makes a new one. So pass a number that varies as a NumPy scalar.
    The plans of the last `cache_size` traces are kept. Given tensors, it returns tensors, like the plain function.

    It pickles as the plain function does, by name. One that cannot, or has no code, pickles as what `save` writes.
    """

    __qualname__: str  # that of the traced function

    def __init__(
        self,
        traced: Callable[..., Any],
        *,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        cache_size: int = 16,
    ) -> None:
        super().__init__()
        if not callable(traced):
            raise DTypeError(f"expected a function, got {type(traced).__name__}")
        if not isinstance(traced, Program | Runner):
            functools.update_wrapper(self, traced, updated=())
        self._traced, self._backend = traced, backend if isinstance(backend, Backend) else Backend(backend)
        self._n_threads = None if n_threads is None else checked_count(n_threads, "n_threads", 1)
        self._cache_size = checked_count(cache_size, "cache_size", 1)
        self._traces: PlanCache[Any, _Trace] = PlanCache(self._cache_size)

    def __repr__(self) -> str:
        """An imported function shows its arguments."""
        if isinstance(self._traced, Program | Runner):
            return one_line(f"<Function({self._traced.written_arguments()})>")
        return f"<Function {getattr(self, '__qualname__', type(self._traced).__name__)}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        options: dict[str, Any] = {
            "n_threads": self._n_threads,
            "backend": self._backend,
            "cache_size": self._cache_size,
        }
        if self._is_found_by_name():
            return self.__qualname__
        if self._has_portable_code():
            return functools.partial(Function, **options), (self._traced,)
        if not (self._traces or isinstance(self._traced, Program | Runner)):
            raise DTypeError(
                "this function cannot be pickled yet; define it at the top level of a module, or call it first, "
                "and it is pickled for the shapes of that call"
            )
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "function.gguf"))
            return _from_bytes, (path.read_bytes(), options)

    def __copy__(self) -> "Function":
        return self  # as for Python's functions

    def __deepcopy__(self, memo: Any) -> "Function":
        return self

    def _is_found_by_name(self) -> bool:
        """Whether it is a decorated function, or method, that its module still has."""
        try:
            return operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            return False

    def _has_portable_code(self) -> bool:
        if isinstance(self._traced, Program | Runner):
            return False
        try:
            pickle.dumps(self._traced)
        except (pickle.PicklingError, AttributeError, TypeError):  # a lambda, a closure, or an object with tensors
            return False
        return True

    def _trace(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Trace:
        inputs = list[Tensor]()
        result = self._traced(*with_inputs(arguments, inputs), **with_inputs(options, inputs))
        if not (outputs := [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]):
            raise DTypeError(f"a traced function must return tensors, got {type(result).__name__}")
        graph = Graph(*outputs)
        used = set(graph.inputs)
        plan = graph.plan(self._n_threads, self._backend)
        return _Trace(plan, [one if one in used else None for one in inputs], result, _form(arguments, options))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        arrays: list[Any] = []
        try:
            key = signature_of((arguments, options), arrays)
        except HasTensors:
            with recurrences.unrolling():
                return self._traced(*arguments, **options)
        with self._lock:
            trace = self._traces.get(key, lambda: self._trace(arguments, options))
        given = {tensor: array for tensor, array in zip(trace.inputs, arrays, strict=True) if tensor is not None}
        try:
            values = iter(trace.plan.compute(given))
        except BoundsError as error:
            raise explained(error) from None
        return mapped(lambda value: next(values) if isinstance(value, Tensor) else value, trace.result)

    def trainable_weights(self) -> dict[str, Tensor]:
        if not isinstance(self._traced, Program | Runner):
            raise UnsupportedError("only a function from from_torch or from_onnx has weights to train")
        return trainable_weights(self._traced.program if isinstance(self._traced, Runner) else self._traced)

    def with_weights(self, weights: Mapping[str, Tensor]) -> "Function":
        options: dict[str, Any] = {
            "n_threads": self._n_threads,
            "backend": self._backend,
            "cache_size": self._cache_size,
        }
        if isinstance(self._traced, Runner):
            return onnx_function(with_weights(self._traced.program, weights), **options)
        assert isinstance(self._traced, Program)
        return Function(with_weights(self._traced, weights), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one GGUF file, with its weights.

        An imported function keeps its dynamic sizes. Any other is saved for the shapes of its last call.
        """
        if isinstance(self._traced, Program):
            files.save_program(self._traced, path)
            return
        with self._lock:
            if not self._traces:
                raise StateError("a function is saved for the shapes of its last call, so call it first")
            trace = self._traces.values()[-1]
        result = mapped(lambda value: Ref("") if isinstance(value, Tensor) else value, trace.result)
        files.save(trace.plan.graph, path, [trace.form, result])

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        *,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        cache_size: int = 16,
    ) -> "Function":
        """A function from `save`. The file holds no code, and a damaged one raises `FormatError`."""
        stored = files.load_function(path)
        if isinstance(stored, Program):
            return Function(stored, n_threads=n_threads, backend=backend, cache_size=cache_size)
        if isinstance(stored, OnnxProgram):
            return onnx_function(stored, n_threads=n_threads, backend=backend, cache_size=cache_size)
        function = _Fixed(_refuse_tensors, n_threads=n_threads, backend=backend, cache_size=cache_size)
        function.restore(*stored)
        return function


def _from_bytes(data: bytes, options: dict[str, Any]) -> Function:
    """Pickles name this function."""
    # After an error the file may still be mapped, and Windows then keeps it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "function.gguf")).write_bytes(data)
        return Function.load(path, **options)


def _refuse_tensors(*arguments: Any, **options: Any) -> None:
    raise UnsupportedError("a function that was saved for one set of shapes takes arrays, not tensors")


class _Fixed(Function):
    """Has one trace, from a file."""

    def __deepcopy__(self, memo: Any) -> Function:
        return pickle.loads(pickle.dumps(self))  # it has variables of its own, which a call may write

    def _has_portable_code(self) -> bool:
        return False

    def restore(self, graph: Graph, form: Any, result: Any) -> None:
        outputs, by_name = iter(graph.outputs), {tensor.name: tensor for tensor in graph.inputs}
        n_arrays = sum(isinstance(leaf, Ref) for leaf in leaves(form))
        result = mapped(lambda value: next(outputs) if isinstance(value, Ref) else value, result)
        inputs = [by_name.get(str(i)) for i in range(n_arrays)]
        plan = graph.plan(self._n_threads, self._backend)
        self._only = self._traces.get(None, lambda: _Trace(plan, inputs, result, form))

    def _trace(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Trace:
        wanted, given = (json.dumps(to_json(form)) for form in (self._only.form, _form(arguments, options)))
        if wanted != given:
            shown = mapped(lambda value: value.name if isinstance(value, Ref) else value, self._only.form)
            raise ShapeError(f"the function was saved for the arguments {shown[0]} and the options {shown[1]}")
        return self._only


class _Staged(Function):
    """Its program may need several plans for one call, and keeps them itself."""

    _traced: Runner

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._traced(*arguments, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        files.save_program(self._traced.program, path)


def onnx_function(program: OnnxProgram, *, n_threads: int | None, backend: str | Backend, cache_size: int) -> Function:
    device = backend if isinstance(backend, Backend) else Backend(backend)
    runner = Runner(program, lambda graph: graph.plan(n_threads, device), cache_size)
    return _Staged(runner, n_threads=n_threads, backend=device, cache_size=cache_size)


def function(
    traced: Callable[..., Any] | None = None,
    *,
    n_threads: int | None = None,
    backend: str | Backend = "cpu",
    cache_size: int = 16,
) -> Any:
    """A decorator, with or without options, that makes a `Function`: traced and planned once for each set of shapes."""
    make = functools.partial(Function, n_threads=n_threads, backend=backend, cache_size=cache_size)
    checked = make(mapped if traced is None else traced)  # so that a wrong option raises at once
    return make if traced is None else checked
