"""Calling an ONNX program: its arguments, its generators and loops, and the types of its results."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ggml_cy._base.checks import checked_array
from ggml_cy._base.errors import ArgumentError, DTypeError, ShapeError
from ggml_cy._core import Graph, Plan, Tensor
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs import recurrences
from ggml_cy.graphs.onnx.operators import Array, traits_of
from ggml_cy.graphs.onnx.program import OnnxProgram, Slot
from ggml_cy.graphs.onnx.stages import Stages
from ggml_cy.graphs.onnx.tracing import Trace, Tracer
from ggml_cy.graphs.program import Step
from ggml_cy.graphs.registry import CONVERTERS

COMPUTED_AS = {"float16": "float32", "float64": "float32", "uint64": "int64"}


def _check_shape(slot: Slot, shape: tuple[int, ...]) -> None:
    if slot.shape is None:
        return
    pairs = zip(slot.shape, shape, strict=False)
    if len(shape) != len(slot.shape) or any(isinstance(wanted, int) and wanted != size for wanted, size in pairs):
        raise ShapeError(f"{slot.name} must have shape {written_shape(slot)}, got {shape}")


def written_shape(slot: Slot) -> str:
    return "[...]" if slot.shape is None else f"[{', '.join('?' if one is None else str(one) for one in slot.shape)}]"


def _as_input(slot: Slot, value: Any) -> Array:
    """Integers of another type are taken, as long as their values fit."""
    array, dtype = checked_array(value), np.dtype(COMPUTED_AS.get(slot.dtype, slot.dtype))
    _check_shape(slot, array.shape)
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in ("fiub" if dtype.kind == "f" or not array.size else "iub"):
        raise DTypeError(f"{slot.name} must be of type {slot.dtype}, got {array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f" and not (np.array_equal(converted, array) and np.array_equal(converted < 0, array < 0)):
        raise ArgumentError(f"{slot.name} has values that {dtype} cannot hold")
    return converted


class Runner:
    def __init__(self, program: OnnxProgram, make_plan: Callable[[Graph], Plan], cache_size: int) -> None:
        self.program = program
        self.blocks: list[Stages] = []
        for block in program.blocks:
            self.blocks.append(Stages(Tracer(block, self._options_of), program.constants, make_plan, cache_size))

    def _options_of(self, step: Step) -> dict[str, Any]:
        options = dict(step.options)
        if "body" in options:
            options["body"] = self.blocks[options["body"]]
        if step.op in CONVERTERS and "generator" in traits_of(CONVERTERS[step.op]).signature.parameters:
            seed = None if self.program.seed is None else [self.program.seed, zlib.crc32(step.name.encode())]
            if "seed" in options:  # which is a float
                seed = [int(np.float32(options.pop("seed")).view(np.uint32))]
            options["generator"] = np.random.default_rng(seed)
        return options

    def written_arguments(self) -> str:
        return ", ".join(f"{slot.name}: {slot.dtype}{written_shape(slot)}" for slot in self.program.inputs)

    def bound(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[Any]:
        names = [slot.name for slot in self.program.inputs]
        given = dict(zip(names, arguments, strict=False)) | options
        if len(given) < len(arguments) + len(options) or not set(given) <= set(names):
            raise ArgumentError(f"the function takes the arguments {', '.join(names)}, each once")
        if missing := [name for name in names if name not in given]:
            raise ArgumentError(f"no value was given for {', '.join(missing)}")
        return [given[name] for name in names]

    def arrays(self, values: Sequence[Any]) -> list[Array]:
        results = self.blocks[-1]([_as_input(*pair) for pair in zip(self.program.inputs, values, strict=True)])
        with np.errstate(over="ignore", invalid="ignore"):
            return [one.astype(slot.dtype, copy=False) for slot, one in zip(self.program.outputs, results, strict=True)]

    def tensors(self, values: Sequence[Any]) -> list[Tensor]:
        tracer, given = self.blocks[-1].tracer, {}
        for name, slot, value in zip(tracer.block.inputs, self.program.inputs, values, strict=True):
            tensor = value if isinstance(value, Tensor) else _as_input(slot, value)
            _check_shape(slot, tensor.shape)
            given[name] = asarray(tensor, np.dtype(COMPUTED_AS.get(slot.dtype, slot.dtype)))
        varying = {name for name, value in zip(given, values, strict=True) if isinstance(value, Tensor)}
        with recurrences.unrolling():
            return tracer.results(Trace(self.program.constants, given, varying, 0))

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        values = self.bound(arguments, options)
        results = self.tensors(values) if any(isinstance(one, Tensor) for one in values) else self.arrays(values)
        return results[0] if len(results) == 1 else tuple(results)
