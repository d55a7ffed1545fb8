"""An ONNX model as lists of steps.

`If` becomes jumps, so that a plan can be split anywhere. Both branches end in steps that make the same names.
"""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from ggml_cy._core import Tensor
from ggml_cy.graphs.program import Step, check_ops, restored_constants
from ggml_cy.graphs.trees import Ref, from_json, to_json

LABEL = "gg.label.default"
JUMP = "gg.jump.default"  # its arguments: a later label's name and, if it jumps only when that is false, a condition


class Slot(NamedTuple):
    """An input or an output of a model."""

    name: str
    dtype: str  # NumPy's name
    shape: list[int | str | None] | None  # a size that varies has a name, or None. None if the rank varies too


class Block(NamedTuple):
    """The model, or the body of a loop. A step names a body by its place among the blocks."""

    inputs: list[str]
    steps: list[Step]
    results: list[Ref]


@dataclass
class OnnxProgram:
    inputs: list[Slot]
    outputs: list[Slot]
    blocks: list[Block]  # the model's own comes last
    constants: dict[str, Tensor]
    seed: int | None = None

    def to_text(self) -> str:
        """All but the values of the constants."""
        blocks = [to_json([inputs, list(map(list, steps)), results]) for inputs, steps, results in self.blocks]
        constants = {name: [tensor.shape, tensor.dtype] for name, tensor in self.constants.items()}
        parts = {"inputs": self.inputs, "outputs": self.outputs, "blocks": blocks, "seed": self.seed}
        return json.dumps(parts | {"constants": constants})

    @classmethod
    def from_text(cls, text: str, stored: list[Tensor]) -> "OnnxProgram":
        parts: dict[str, Any] = json.loads(text)
        blocks = [
            Block(inputs, [Step(*step) for step in steps], results)
            for inputs, steps, results in from_json(parts["blocks"])
        ]
        check_ops(step.op for block in blocks for step in block.steps if step.op not in (LABEL, JUMP))
        inputs, outputs = ([Slot(*slot) for slot in parts[key]] for key in ("inputs", "outputs"))
        return cls(inputs, outputs, blocks, restored_constants(parts["constants"], stored), parts["seed"])
