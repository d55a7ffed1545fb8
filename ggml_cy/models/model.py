"""What every loaded model has."""

import collections
import logging
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import DTypeError, StateError
from ggml_cy._base.heap import trim_heap
from ggml_cy._base.locks import Guarded
from ggml_cy._core import GGUF, Backend, Plan, Tensor, default_n_threads
from ggml_cy.generation.planner import Layer, Planner, weights_on_cpu
from ggml_cy.generation.scheduler import Stats
from ggml_cy.models import architectures
from ggml_cy.models.loading import load_with
from ggml_cy.models.network import Network
from ggml_cy.models.options import LoadOptions, Recipe
from ggml_cy.models.placement import is_better_on_cpu
from ggml_cy.models.registry import FAMILIES, Family, find_family, register

IDLE = Stats(n_requests=0, n_live_pages=0, n_steps=0)
PLAIN = (type(None), bool, int, float, str)  # the attributes that outlive `close`, as they hold no memory


class Model(Guarded):
    """The base of what `load` returns. Threads may share a model. `with` closes it.

    Unless its weights are mapped, a model no longer needs its file once that is closed, as it is after `load`.
    A model pickles as its source and options, and is loaded again where it is unpickled.
    """

    _kind: ClassVar[str] = "another kind of model"  # for messages
    # How the weights of each stack of layers start, with the layer's number.
    _layer_names: ClassVar[tuple[str, ...]] = (r"blk\.([0-9]+)\.",)
    _is_closed = False
    _dropped: frozenset[str] = frozenset()  # the attributes that `close` has let go of

    def __init__(
        self,
        file: GGUF,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        gpu_layers: int | None = None,
        **options: Any,
    ) -> None:
        """`options` are the others of `load` that a subclass takes, for its pickles."""
        super().__init__()
        if not isinstance(file, GGUF):
            raise DTypeError(f"expected an open GGUF file, got {type(file).__name__}; `load` takes a path")
        all_options = LoadOptions(n_threads=n_threads, backend=backend, gpu_layers=gpu_layers, **options)
        self.recipe = Recipe(os.path.abspath(file.path), all_options.with_whole_paths())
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
        self._check_room(sum(tensor.nbytes for tensor in file.tensors.values()))

    def _check_room(self, n_bytes: int) -> None:
        """Moves to the CPU if need be, so it must come before the first plan."""
        if is_better_on_cpu(self.backend, self.recipe.options, n_bytes):
            self.backend = Backend("cpu")
            self._planner = Planner(self.n_threads, self.backend)

    @classmethod
    def kind_in_words(cls) -> str:
        return cls._kind

    def _place_weights(self, file: GGUF) -> None:
        """Decides what `file.tensors` gives from here on."""
        file.use_private_tensors()

    def _layer_of(self, name: str) -> Layer | None:
        for stack, pattern in enumerate(self._layer_names):
            if match := re.match(pattern, name):
                return stack, int(match[1])
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        source, options = self.recipe
        recipe = {"source": source, **options.replace(progress=True).given()}
        return _load_again, (recipe, self._registered())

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

    def _scheduler_stats(self) -> Stats:
        return IDLE

    @property
    def stats(self) -> Stats:
        """What its scheduler is doing, without waiting for a step. All is 0 if it has none, or is closed."""
        try:
            return self._scheduler_stats()
        except StateError:
            return IDLE

    def __repr__(self) -> str:
        if self._is_closed:
            return f"<{type(self).__name__} from {self.path!r}, closed>"
        architecture = self.metadata["general.architecture"]
        return f"<{type(self).__name__} {architecture} from {self.path!r}, on {self.backend.name}>"

    # ---- Closing

    def close(self) -> None:
        """Free its memory. Calls that are under way finish or raise `StateError`, and later ones raise it.

        Closing it again does nothing. A `draft` model that you loaded yourself stays open.
        """
        if self._is_closed:
            return
        try:
            self._stop()
        except StateError:
            if not self._is_closed:  # or else another thread has just closed it
                raise
        with self._lock:
            if self._is_closed:
                return
            # Whatever a subclass keeps its weights in, this lets go of it. A call under way has its own references.
            held = {name for name, value in vars(self).items() if not isinstance(value, PLAIN)}
            self._dropped = frozenset(held - {"_lock", "backend"})
            self._is_closed = True
            for name in self._dropped:
                delattr(self, name)
        trim_heap()

    def _stop(self) -> None:
        """Ends the calls that are under way. Several threads may call it at once."""

    def _check_open(self) -> None:
        if self._is_closed:
            raise StateError(f"the model from {self.path} is closed")

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in self._dropped:
                self._check_open()
            return object.__getattribute__(self, name)  # for Python's own error

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _load_again(recipe: dict[str, Any], networks: list[type[Network] | type[Family]]) -> Any:
    """Pickles name this function. `networks` brings along an architecture or a family that the user registered."""
    for registered in networks:
        if registered not in (*architectures.ARCHITECTURES, *FAMILIES):
            register(registered)
    options = {name: value for name, value in recipe.items() if name != "source"}
    return load_with(recipe["source"], LoadOptions(**options, progress=False))
