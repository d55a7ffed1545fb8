"""A program while it is being imported."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ggml_cy._aten.program import Program


@dataclass
class Draft:
    program: Program  # with no constants yet
    arrays: dict[str, NDArray[Any]]  # what they will be made of
    shapes: dict[str, tuple[int, ...]]  # of each tensor, for the example
