"""Training a function from PyTorch or ONNX."""

from typing import Any

from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor
from ggml_cy.graphs.function import Function
from ggml_cy.nn.module import Module


class Imported(Module):
    """A function from `from_torch` or `from_onnx` as a module. `weights` has a variable for each of its f32 weights.

    It computes as the function does, so dropout stays off and batch norms keep their statistics.
    """

    def __init__(self, function: Function) -> None:
        if not isinstance(function, Function):
            raise DTypeError(f"expected a function from from_torch or from_onnx, got {type(function).__name__}")
        constants = function.trainable_weights()
        self.weights: dict[str, Tensor] = {name: Context().variable(one.numpy()) for name, one in constants.items()}
        self._with_weights = function.with_weights

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._with_weights(self.weights)(*arguments, **options)

    def function(self) -> Function:
        """A new function with the present weights as its constants. It can be saved, and later training leaves it."""
        return self._with_weights({name: Context().tensor(one.numpy().copy()) for name, one in self.weights.items()})
