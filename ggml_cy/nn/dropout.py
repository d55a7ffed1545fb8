"""Dropout."""

from dataclasses import dataclass

from ggml_cy._base.checks import checked_non_negative
from ggml_cy._core import Tensor, step
from ggml_cy.graphs.modes import for_inference, training_random
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class Dropout(Module):
    """In `training`, it makes each element 0 with probability `p` and divides the others by `1 - p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        checked_non_negative(self.p, "p", 1)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.p:
            return x
        if not (random := training_random()):
            return for_inference(x)
        return x * (step(1 - self.p - random.uniform(x.shape)) / (1 - self.p))
