"""What the optimizers share."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from ggml_cy._base.checks import checked_list
from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy._base.locks import Guarded
from ggml_cy._core import Tensor, grad

Inputs = Mapping[Any, ArrayLike]


class Optimizer(Guarded, abc.ABC):
    """Changes f32 variables so that a loss falls. `n_steps` counts the steps that were taken."""

    def __init__(self, loss: Tensor, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self.parameters: tuple[Tensor, ...] = tuple(checked_list(parameters, "parameters"))
        for i, parameter in enumerate(self.parameters):
            if not isinstance(parameter, Tensor) or parameter.op != "variable" or parameter.dtype != "f32":
                raise ArgumentError(
                    f"parameter {i} must be an f32 variable, as from Context.variable; got {parameter!r:.80}"
                )
        if not self.parameters or len(set(self.parameters)) < len(self.parameters):
            raise ArgumentError("there must be at least one parameter, and each only once")
        self._gradients = grad(loss, self.parameters)
        self._loss = loss.copy()  # it may be a view of a parameter, which the step changes
        self.n_steps: int = 0

    def __reduce__(self) -> Any:
        raise DTypeError(
            "an optimizer cannot be pickled or copied; store the numpy() of its parameters, and make a new one for them"
        )

    @abc.abstractmethod
    def step(self, inputs: Inputs | None = None) -> float:
        """Update the parameters once, given a value for each input. Returns the loss before the update."""
