"""Functions of arrays, traced and planned once for each set of shapes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ggml_cy._checks import checked_array, checked_count
from ggml_cy._core import Backend, Context, Graph, Plan, Tensor
from ggml_cy._errors import DTypeError
from ggml_cy._locks import Guarded

NARROWED = {"float64": "f32", "uint64": "i64"}


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Through tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Tensor)


def _signature(value: Any, arrays: list[Any]) -> Any:
    """All that a trace depends on. The arrays are added to the list, in the order of `_mapped`."""
    if isinstance(value, dict):
        return dict, *((key, _signature(item, arrays)) for key, item in value.items())
    if isinstance(value, tuple | list):
        return type(value), *(_signature(item, arrays) for item in value)
    if isinstance(value, Tensor):
        raise _Nested
    if _is_array(value):
        arrays.append(array := checked_array(value))
        return np.ndarray, array.shape, array.dtype.name
    try:
        hash(value)
    except TypeError:
        raise DTypeError(f"an argument must be an array or be hashable, got {type(value).__name__}") from None
    return type(value), repr(value) if isinstance(value, float) else value  # as 0.0 equals -0.0, and NaN nothing


class _Nested(Exception):
    """The caller is building a graph of its own."""


class _Trace(NamedTuple):
    plan: Plan
    inputs: list[Tensor | None]  # None for an argument that the result does not depend on
    result: Any  # with tensors where the arrays go


class Function(Guarded):
    """A function of tensors that takes and returns arrays; see `function`.

    Each array among the arguments, also within tuples, lists and dicts, becomes an input. Any other argument, such as
    a number, is part of the trace, and a new value makes a new one. So pass a number that varies as a NumPy scalar.
    The plans of the last `cache_size` traces are kept. Given tensors, it returns tensors, like the plain function.
    """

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
        functools.update_wrapper(self, traced, updated=())
        self._traced, self._backend = traced, backend if isinstance(backend, Backend) else Backend(backend)
        self._n_threads = None if n_threads is None else checked_count(n_threads, "n_threads", 1)
        self._cache_size = checked_count(cache_size, "cache_size", 1)
        self._traces: dict[Any, _Trace] = {}  # the least recently used first

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def _trace(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Trace:
        inputs, outputs = list[Tensor](), list[Tensor]()

        def placeholder(value: Any) -> Any:
            if not _is_array(value):
                return value
            array = checked_array(value)
            inputs.append(Context().input(array.shape, NARROWED.get(array.dtype.name, array.dtype.name)))
            return inputs[-1]

        result = self._traced(*_mapped(placeholder, arguments), **_mapped(placeholder, options))
        _mapped(lambda value: outputs.append(value) if isinstance(value, Tensor) else None, result)
        if not outputs:
            raise DTypeError(f"a traced function must return tensors, got {type(result).__name__}")
        graph = Graph(*outputs)
        used = set(graph.inputs)
        return _Trace(
            graph.plan(self._n_threads, self._backend), [one if one in used else None for one in inputs], result
        )

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        arrays: list[Any] = []
        try:
            key = _signature((arguments, options), arrays)
        except _Nested:
            return self._traced(*arguments, **options)
        with self._lock:
            trace = self._traces.pop(key, None) or self._trace(arguments, options)
            self._traces[key] = trace
            if len(self._traces) > self._cache_size:
                del self._traces[next(iter(self._traces))]
        given = {tensor: array for tensor, array in zip(trace.inputs, arrays, strict=True) if tensor is not None}
        values = iter(trace.plan.compute(given))
        return _mapped(lambda value: next(values) if isinstance(value, Tensor) else value, trace.result)


def function(
    traced: Callable[..., Any] | None = None,
    *,
    n_threads: int | None = None,
    backend: str | Backend = "cpu",
    cache_size: int = 16,
) -> Any:
    """A decorator, with or without options, that makes a `Function`: traced and planned once for each set of shapes."""
    make = functools.partial(Function, n_threads=n_threads, backend=backend, cache_size=cache_size)
    checked = make(_mapped if traced is None else traced)  # so that a wrong option raises at once
    return make if traced is None else checked
