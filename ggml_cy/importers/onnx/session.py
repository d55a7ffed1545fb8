"""ONNX Runtime's interface."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ggml_cy._base.checks import checked_list, checked_mapping
from ggml_cy._base.errors import ArgumentError, DTypeError, UnsupportedError
from ggml_cy._core import Backend
from ggml_cy.graphs.function import Function, onnx_function
from ggml_cy.graphs.onnx.operators import Array
from ggml_cy.graphs.onnx.program import Slot
from ggml_cy.importers.onnx.importing import imported

PROVIDERS = {"CPUExecutionProvider": "cpu", "CUDAExecutionProvider": "cuda"}
TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _described(slot: Slot) -> NodeArg:
    return NodeArg(slot.name, f"tensor({TYPE_NAMES.get(slot.dtype, slot.dtype)})", list(slot.shape or []))


def _first_that_starts(providers: Sequence[Any]) -> Backend:
    """As in ONNX Runtime, the CPU is the last resort. A provider may come with its options."""
    for provider in providers:
        match provider:
            case str(name):
                options: Mapping[str, Any] = {}
            case [str(name), Mapping() as options]:
                pass
            case _:
                raise DTypeError(f"a provider must be a name, or a name with its options; got {provider!r:.60}")
        with contextlib.suppress(KeyError, UnsupportedError):
            return Backend(f"{PROVIDERS[name]}:{options.get('device_id', 0)}")
    return Backend("cpu")


class InferenceSession:
    """Stands in for the class of that name in ONNX Runtime. The keywords are those of `from_onnx`.

    Of `sess_options`, only `intra_op_num_threads` counts. `providers` may name CUDA or the CPU, and others are passed
    over. `function` is the model as a `Function`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        quantize: Any = None,
        seed: int | None = None,
        n_threads: int | None = None,
        backend: str | Backend | None = None,
        cache_size: int = 16,
    ) -> None:
        providers = [] if providers is None else checked_list(providers, "providers")
        if provider_options is not None:
            providers = list(zip(providers, checked_list(provider_options, "provider_options"), strict=False))
        backend = _first_that_starts(providers) if backend is None else backend
        n_threads = n_threads or getattr(sess_options, "intra_op_num_threads", 0) or None
        self._program = imported(path_or_bytes, quantize, seed)
        self.function: Function = onnx_function(
            self._program, n_threads=n_threads, backend=backend, cache_size=cache_size
        )

    def get_inputs(self) -> list[NodeArg]:
        """Each has a `name`, a `type` such as "tensor(float)", and a `shape`."""
        return list(map(_described, self._program.inputs))

    def get_outputs(self) -> list[NodeArg]:
        """As `get_inputs`."""
        return list(map(_described, self._program.outputs))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """The outputs of these names, or all of them."""
        names = [slot.name for slot in self._program.outputs]
        wanted = names if output_names is None else checked_list(output_names, "output_names") or names
        if unknown := [name for name in wanted if not isinstance(name, str) or name not in names]:
            raise ArgumentError(f"there is no output {unknown[0]!r:.60}; the model has {', '.join(names)}")
        inputs = {str(name): value for name, value in checked_mapping(input_feed, "input_feed").items()}
        results = self.function(**inputs)
        return [(results if len(names) > 1 else [results])[names.index(name)] for name in wanted]
