"""What the optimizers share: their parameters, and the file with their state."""

import abc
import json
import os
from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import ArrayLike

from ggml_cy._base.errors import DTypeError, FormatError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Tensor
from ggml_cy.graphs.variable_files import Arrays, read_variables, restore_variables, save_variables
from ggml_cy.optim.parameters import Parameters, checked_parameters

Inputs = Mapping[Any, ArrayLike]

KEY, VERSION = "ggml-cy.optimizer", 1


class Optimizer(Guarded, abc.ABC):
    """Changes f32 variables so that a loss falls. `n_steps` counts the steps that were taken.

    `parameters` is a module, a list of variables or modules, or a dict of variables. Those that are frozen stay as
    they are.
    """

    def __init__(self, parameters: Parameters, settings: Collection[str] = ()) -> None:
        super().__init__()
        self._all = checked_parameters(parameters, settings)
        self.n_steps: int = 0

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        """The variables that it trains."""
        return tuple(one.variable for one in self._all if one.variable.trainable)

    def __reduce__(self) -> Any:
        raise DTypeError("an optimizer cannot be pickled or copied; use its save and load")

    @abc.abstractmethod
    def step(self, inputs: Inputs | None = None) -> float:
        """Update the parameters once, given a value for each input. Returns the loss before the update."""

    # ---- Saving

    def _variables(self, counters: Mapping[str, Any]) -> dict[str, Tensor]:
        """Those of the state that has these counters."""
        return {f"parameter.{i}": one.variable for i, one in enumerate(self._all)}

    def _counters(self) -> dict[str, Any]:
        """The rest of the state, as JSON. Each is a count, or a list of counts."""
        return {"n_steps": self.n_steps}

    def _counters_fit(self, counters: Mapping[str, Any]) -> bool:
        """They are known to have the names and types of `_counters`."""
        return True

    def _set_counters(self, counters: Mapping[str, Any]) -> None:
        self.n_steps = counters["n_steps"]

    def save(self, path: str | os.PathLike[str], notes: Any = None) -> None:
        """Write the parameters and all its state to one file. An old one stays until the new one is complete.

        The file is GGUF if its name ends so, and otherwise safetensors. `notes` is any JSON, such as the place in your
        data. Settings, such as `lr`, are not stored.
        """
        with self._lock:
            counters = self._counters()
            try:
                text = json.dumps({"version": VERSION, "kind": type(self).__name__, "state": counters, "notes": notes})
            except (TypeError, ValueError, RecursionError) as error:
                raise DTypeError(f"notes must be made of JSON's types: {error}") from None
            save_variables(path, self._variables(counters), {KEY: text})

    @staticmethod
    def notes_in(path: str | os.PathLike[str]) -> Any:
        return _read(path)[-1]

    def load(self, path: str | os.PathLike[str]) -> Any:
        """Go on exactly from a `save` of the same kind of optimizer, with such parameters. Returns the notes."""
        arrays, kind, counters, notes = _read(path)
        if kind != type(self).__name__:
            raise FormatError(f"{path} was saved by {kind!r:.40}, not by {type(self).__name__}")
        with self._lock:
            if not (_is_like(counters, self._counters()) and self._counters_fit(counters)):
                raise FormatError(f"{path} is damaged, or is for other parameters")
            restore_variables(self._variables(counters), arrays, path, "optimizer")
            self._set_counters(counters)
        return notes


def _read(path: str | os.PathLike[str]) -> tuple[Arrays, Any, Any, Any]:
    """The arrays, the kind of optimizer, its counters and the notes."""
    arrays, metadata = read_variables(path)
    try:
        stored = json.loads(metadata[KEY])
        version, kind, counters, notes = (stored[key] for key in ("version", "kind", "state", "notes"))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise FormatError(f"{path} was not saved by an optimizer") from None
    if version != VERSION:
        raise FormatError(f"{path} has version {version!r:.20} of the format, and this release reads {VERSION}")
    return arrays, kind, counters, notes


def _is_like(counters: Any, model: dict[str, Any]) -> bool:
    if not (isinstance(counters, dict) and counters.keys() == model.keys()):
        return False
    if any(type(counters[name]) is not type(model[name]) for name in model):
        return False
    counts = [count for value in counters.values() for count in (value if isinstance(value, list) else [value])]
    return all(type(count) is int and count >= 0 for count in counts)
