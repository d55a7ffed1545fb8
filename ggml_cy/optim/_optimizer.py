"""What the optimizers share."""

import abc
import math
import numbers
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from ggml_cy._core import Tensor, grad
from ggml_cy._errors import ArgumentError, DTypeError

Inputs = Mapping[Any, ArrayLike]


def checked(value: float, name: str, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"{name} must be a number, got {type(value).__name__}")
    if not 0 <= value < below:
        raise ArgumentError(
            f"{name} must be 0 or more and {'finite' if math.isinf(below) else f'below {below}'}, got {value}"
        )
    return float(value)


def as_inputs(inputs: Inputs | None) -> dict[Any, ArrayLike]:
    if not isinstance(inputs, Mapping | None):
        raise DTypeError(f"inputs must map tensors or names to arrays, got {type(inputs).__name__}")
    return dict(inputs or {})


def unread(write: Tensor) -> Tensor:
    """An output that makes a write run, and copies nothing out."""
    return write.reshape(-1)[:0] if write.ndim not in range(1, 5) else write[:0]


class Optimizer(abc.ABC):
    """Changes f32 variables so that a loss falls. `n_steps` counts the steps that were taken."""

    def __init__(self, loss: Tensor, parameters: Iterable[Tensor]) -> None:
        if isinstance(parameters, Tensor) or not isinstance(parameters, Iterable):
            raise DTypeError("parameters must be a collection of tensors, such as a list")
        self.parameters: tuple[Tensor, ...] = tuple(parameters)
        for i, parameter in enumerate(self.parameters):
            if not isinstance(parameter, Tensor) or parameter.op != "variable" or parameter.dtype != "f32":
                raise ArgumentError(
                    f"parameter {i} must be an f32 variable, as from Context.variable; got {parameter!r:.80}"
                )
        if not self.parameters or len(set(self.parameters)) < len(self.parameters):
            raise ArgumentError("there must be at least one parameter, and each only once")
        self._gradients = grad(loss, self.parameters)
        self._loss = loss.copy()  # it may be a view of a parameter, which the step changes
        self._lock = threading.RLock()
        self.n_steps = 0

    @abc.abstractmethod
    def step(self, inputs: Inputs | None = None) -> float:
        """Update the parameters once, given a value for each input. Returns the loss before the update."""
