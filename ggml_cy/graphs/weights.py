"""Which constants of an imported program are its weights."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from ggml_cy._core import Tensor
from ggml_cy.graphs.onnx.program import OnnxProgram
from ggml_cy.graphs.onnx.tracing import Instruction
from ggml_cy.graphs.program import Program

AnyProgram = TypeVar("AnyProgram", Program, OnnxProgram)

TORCH_PARAMETER = "p_"  # how torch.export starts their names, unlike those of buffers
TRANSPOSED = ".T"  # how our importer ends the name of a copy that it has transposed


def _settings_in(program: OnnxProgram) -> set[str]:
    """ONNX does not mark its weights. These are not: running statistics, and all that decides the graph's form."""
    settings: set[str] = set()
    for block in program.blocks:
        for step in reversed(block.steps):
            instruction = Instruction(step, {})
            settings.update(instruction.needed)
            if step.name in settings:
                settings.update(instruction.sources)
            if step.op.startswith("onnx.BatchNormalization."):
                settings.update(statistic.name for statistic in step.arguments[3:5])
    return settings


def _is_second_copy(name: str, program: Program | OnnxProgram) -> bool:
    return name.endswith(TRANSPOSED) and name.removesuffix(TRANSPOSED) in program.constants


def trainable_weights(program: Program | OnnxProgram) -> dict[str, Tensor]:
    floats = {
        name: tensor
        for name, tensor in program.constants.items()
        if tensor.dtype == "f32" and not _is_second_copy(name, program)
    }
    if isinstance(program, Program):
        return {name: tensor for name, tensor in floats.items() if name.startswith(TORCH_PARAMETER)}
    settings = _settings_in(program)
    return {
        name: tensor
        for name, tensor in floats.items()
        if name not in settings and tensor.size > 1 and np.isfinite(tensor.numpy()).all()  # a mask has infinities
    }


def with_weights(program: AnyProgram, weights: Mapping[str, Tensor]) -> AnyProgram:
    constants = program.constants | dict(weights)
    for name, weight in weights.items():
        if name + TRANSPOSED in constants:
            constants[name + TRANSPOSED] = weight.mT
    return dataclasses.replace(program, constants=constants)
