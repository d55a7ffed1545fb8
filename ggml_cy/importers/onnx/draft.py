"""A program while it is being imported."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ggml_cy._core import Tensor
from ggml_cy.graphs.onnx.operators import Array
from ggml_cy.graphs.onnx.program import OnnxProgram

MERGE = "onnx.Identity.1"  # the step that gives a branch's result the name of the `If`'s


class Codes(NamedTuple):
    """A matrix that a file holds as integers: (codes - zero) * scale."""

    codes: Array
    zero: Array
    scale: Array


@dataclass
class Draft:
    program: OnnxProgram  # with no constants yet
    arrays: dict[str, Array] = field(default_factory=dict)  # what they will be made of
    encoded: dict[str, Tensor] = field(default_factory=dict)  # and those that keep the file's quantization
