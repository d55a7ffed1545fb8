"""What every loaded model has."""

import collections
import logging
import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import DTypeError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import GGUF, Backend, Plan, Tensor, default_n_threads
from ggml_cy.generation.planner import Layer, Planner, weights_on_cpu
from ggml_cy.models import architectures
from ggml_cy.models.loading import load
from ggml_cy.models.network import Network
from ggml_cy.models.registry import FAMILIES, Family, find_family, register


class Model(Guarded):
    """The base of what `load` returns. Threads may share a model.

    Unless its weights are mapped, a model no longer needs its file once that is closed, as it is after `load`.
    A model pickles as its source and options, and is loaded again where it is unpickled.
    """

    _kind: ClassVar[str] = "another kind of model"  # for messages
    # How the weights of each stack of layers start, with the layer's number.
    _layer_names: ClassVar[tuple[str, ...]] = (r"blk\.([0-9]+)\.",)

    def __init__(
        self, file: GGUF, n_threads: int | None = None, backend: str | Backend = "auto", gpu_layers: int | None = None
    ) -> None:
        super().__init__()
        if not isinstance(file, GGUF):
            raise DTypeError(f"expected an open GGUF file, got {type(file).__name__}; `load` takes a path")
        self._recipe: dict[str, Any] = {"source": os.path.abspath(file.path), "n_threads": n_threads}
        self._recipe |= {"backend": backend, "gpu_layers": gpu_layers}
        self.path: str = file.path
        self.metadata: Mapping[str, Any] = file.metadata
        self.n_threads: int = default_n_threads() if n_threads is None else checked_count(n_threads, "n_threads", 1)
        self.backend: Backend = backend if isinstance(backend, Backend) else Backend(backend)
        self._place_weights(file)
        on_cpu: tuple[Tensor, ...] = ()
        if gpu_layers is not None:
            if checked_count(gpu_layers, "gpu_layers", 0) == 0:
                self.backend = Backend("cpu")
            elif self.backend.name in ("cpu", "blas"):
                logging.getLogger("ggml_cy").warning(
                    "gpu_layers has no effect on %s; name a GPU backend", self.backend.name
                )
            on_cpu = weights_on_cpu(file.tensors, self._layer_of, gpu_layers)
        self._planner = Planner(self.n_threads, self.backend, on_cpu)

    def _place_weights(self, file: GGUF) -> None:
        """Decides what `file.tensors` gives from here on."""
        file.use_private_tensors()

    def _layer_of(self, name: str) -> Layer | None:
        matches = [re.match(pattern, name) for pattern in self._layer_names]
        return next(((stack, int(match[1])) for stack, match in enumerate(matches) if match), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_again, (self._recipe, self._registered())

    def _registered(self) -> list[type[Network] | type[Family]]:
        family = find_family(self.metadata["general.architecture"], lambda one: isinstance(self, one.model))
        return [family] if family else []

    def _main_plans(self) -> list[Plan]:
        return []

    @property
    def placement(self) -> dict[str, int]:
        """How many nodes each backend computes for one token or image. For speech, the encoder counts too."""
        with self._lock:
            return dict(collections.Counter(name for plan in self._main_plans() for name in plan.placement.values()))

    def __repr__(self) -> str:
        architecture = self.metadata["general.architecture"]
        return f"<{type(self).__name__} {architecture} from {self.path!r}, on {self.backend.name}>"


def _load_again(recipe: dict[str, Any], networks: list[type[Network] | type[Family]]) -> Any:
    """Pickles name this function. `networks` brings along an architecture or a family that the user registered."""
    for registered in networks:
        if registered not in (*architectures.ARCHITECTURES, *FAMILIES):
            register(registered)
    return load(**recipe, progress=False)
