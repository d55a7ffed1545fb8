"""Building a block's graph, as far as it can be built without the values of its inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ggml_cy._base.errors import ArgumentError, Error, UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs.onnx.operators import BETWEEN_PLANS, Array, traits_of
from ggml_cy.graphs.onnx.program import JUMP, LABEL, Block
from ggml_cy.graphs.program import Step
from ggml_cy.graphs.registry import CONVERTERS
from ggml_cy.graphs.trees import Ref, leaves, mapped

MISTAKES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def names_read(step: Step) -> list[str]:
    return [leaf.name for leaf in leaves([step.arguments, step.options]) if isinstance(leaf, Ref)]


def convert(step: Step, arguments: list[Any], options: Mapping[str, Any]) -> Any:
    """A file may give an op anything, so what NumPy or Python makes of that is an error of ours too."""
    try:
        return CONVERTERS[step.op](*arguments, **options)
    except Error as error:
        error.add_note(f"in {step.op}, which makes {step.name}")
        raise
    except MISTAKES as error:
        raise ArgumentError(f"{step.op}, which makes {step.name}, cannot take its operands: {error}") from error


class Instruction:
    """A step, and what tracing needs to know of it."""

    def __init__(self, step: Step, options: dict[str, Any]) -> None:
        self.step, self.options = step, options
        self.is_control = step.op in (LABEL, JUMP)
        self.is_between_plans = CONVERTERS.get(step.op) in BETWEEN_PLANS
        self.is_random = "generator" in options
        self.readers: dict[int, Callable[[Array], Any]] = {1: np.asarray}  # a jump's condition
        unread: set[int] = set()
        if not self.is_control:
            _, self.readers, unread, _ = traits_of(CONVERTERS[step.op])
        if self.is_between_plans:
            self.readers = dict.fromkeys(range(len(step.arguments)), np.asarray)
        self.readers = {i: read for i, read in self.readers.items() if step.arguments[i : i + 1] not in ([], [None])}
        self.needed: list[str] = [step.arguments[i].name for i in self.readers]  # by value
        counted = [one for i, one in enumerate(step.arguments) if i not in unread]
        self.sources = names_read(step._replace(arguments=counted))
        self.has_nested_operands = len(names_read(step)) != sum(isinstance(one, Ref) for one in step.arguments)


class Trace:
    """Where the building stands. `values` has tensors, of which those in `varying` depend on the inputs."""

    def __init__(self, constants: Mapping[str, Tensor], values: dict[str, Any], varying: set[str], place: int) -> None:
        self.constants, self.values, self.varying, self.place = constants, values, varying, place
        self.arrays: dict[str, Array] = {}  # of the values that are known

    def copy(self) -> "Trace":
        return Trace(self.constants, dict(self.values), set(self.varying), self.place)

    def resolved(self, item: Any) -> Any:
        if not isinstance(item, Ref):
            return item
        return self.values[item.name] if item.name in self.values else self.constants[item.name]

    def settle(self, name: str, array: Array) -> None:
        self.values[name], self.arrays[name] = asarray(array), array.copy()
        self.varying.discard(name)

    def known(self, name: str) -> Array:
        """Of a value that does not vary."""
        if name not in self.arrays:
            tensor = self.resolved(Ref(name))
            self.arrays[name] = tensor.numpy()
            if name in self.values:
                self.values[name] = asarray(self.arrays[name])  # so that nothing computes it again
        return self.arrays[name]

    def arguments(self, instruction: Instruction, values_of: Callable[[str], Array]) -> list[Any]:
        given = instruction.step.arguments
        arguments = mapped(self.resolved, given) if instruction.has_nested_operands else list(map(self.resolved, given))
        for i, read in instruction.readers.items():
            values = values_of(given[i].name)
            try:
                arguments[i] = read(values)
            except ValueError:
                raise ArgumentError(f"{instruction.step.op} needs one number, got shape {values.shape}") from None
        return arguments

    def apply(self, instruction: Instruction) -> None:
        step, options = instruction.step, instruction.options
        if instruction.has_nested_operands:
            options = mapped(self.resolved, options)
        result = convert(step, self.arguments(instruction, self.known), options)
        self.values[step.name] = mapped(asarray, result) if instruction.is_between_plans else result
        if instruction.is_random or not self.varying.isdisjoint(instruction.sources):
            self.varying.add(step.name)


class Tracer:
    def __init__(self, block: Block, options_of: Callable[[Step], dict[str, Any]]) -> None:
        self.block = block
        self.instructions = [Instruction(step, options_of(step)) for step in block.steps]
        self.labels = {step.name: i for i, step in enumerate(block.steps) if step.op == LABEL}
        self.last_reads = {name: i for i, step in enumerate(block.steps) for name in names_read(step)}
        self.last_reads |= {result.name: len(block.steps) for result in block.results}

    def advance(self, trace: Trace) -> Instruction | None:
        """Returns the instruction that needs values which vary, or None at the end."""
        while trace.place < len(self.instructions):
            instruction = self.instructions[trace.place]
            step = instruction.step
            if not trace.varying.isdisjoint(instruction.needed) or "body" in instruction.options:
                return instruction  # a body may draw random numbers
            if not instruction.is_control:
                trace.apply(instruction)
            elif step.op == JUMP and not (instruction.needed and trace.known(instruction.needed[0]).all()):
                trace.place = max(self.labels[step.arguments[0]], trace.place)
            trace.place += 1
        return None

    def results(self, trace: Trace) -> list[Tensor]:
        """For a caller that is building a graph of its own."""
        if instruction := self.advance(trace):
            raise UnsupportedError(
                f"{instruction.step.op} depends on the values of the inputs, so the function takes arrays, not tensors"
            )
        return list(map(trace.resolved, self.block.results))
