"""A program while it is being imported."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ggml_cy.graphs.program import Program
from ggml_cy.graphs.trees import Ref


@dataclass
class Draft:
    program: Program  # with no constants yet
    arrays: dict[str, NDArray[Any]]  # what they will be made of
    shapes: dict[str, tuple[int, ...]]  # of each tensor, for the example
    hint: str  # a likely cause, for the message that refuses the module
    assertions: list[Ref] = field(default_factory=list)  # tensors that the module asserts to be true
