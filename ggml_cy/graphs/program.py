"""A list of ops that builds a graph for any sizes of its inputs."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError, DTypeError, Error, ShapeError, UnsupportedError
from ggml_cy._core import Tensor, not_equal
from ggml_cy.arrays import FLOATS
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs.guards import Cause, guarded
from ggml_cy.graphs.promotion import cast, common_type
from ggml_cy.graphs.registry import CONVERTERS
from ggml_cy.graphs.sizes import evaluated, written
from ggml_cy.graphs.trees import Ref, Size, from_json, leaves, mapped, to_json


class Step(NamedTuple):
    name: str
    op: str
    arguments: list[Any]
    options: dict[str, Any]
    dtype: str | None  # None if it gives several tensors


class Input(NamedTuple):
    shape: list[Any]  # a formula for each axis
    dtype: str


class Symbol(NamedTuple):
    """Its value is (the size of an input's axis - offset) / factor."""

    input: str
    axis: int
    factor: int
    offset: int


class _Text(str):
    __repr__ = str.__str__  # without quotes


def check_ops(names: Iterable[str], hint: str = "") -> None:
    if missing := sorted(set(names) - set(CONVERTERS)):
        raise UnsupportedError(
            f"these ops have no converter: {', '.join(missing)}. {hint}ggml_cy.importers.register adds one"
        )


def needed_steps(steps: list[Step], result: Any, kept: Container[str] = ()) -> list[Step]:
    """Those that the result depends on, and those of the ops in `kept`."""
    read, needed = {leaf for leaf in leaves(result) if isinstance(leaf, Ref)}, []
    for step in reversed(steps):
        if Ref(step.name) in read or step.op in kept:
            read |= {leaf for leaf in leaves([step.arguments, step.options]) if isinstance(leaf, Ref)}
            needed.append(step)
    return needed[::-1]


@dataclass
class Program:
    parameters: dict[str, Any]  # the example's arguments in their order, with a Ref for each tensor
    inputs: dict[str, Input]
    symbols: dict[str, Symbol]
    conditions: list[Any]  # formulas that must hold
    steps: list[Step]
    result: Any
    constants: dict[str, Tensor]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        values: dict[str, Any] = self._bind(arguments, options)
        sizes = self._sizes(values)
        values |= self.constants

        def resolved(item: Any) -> Any:
            if isinstance(item, Size):
                return evaluated(item.formula, sizes)
            return values[item.name] if isinstance(item, Ref) else item

        for step in self.steps:
            try:
                value = CONVERTERS[step.op](*mapped(resolved, step.arguments), **mapped(resolved, step.options))
                values[step.name] = value if step.dtype is None else cast(asarray(value), step.dtype)
            except Error as error:
                error.add_note(f"in {step.op}, which makes {step.name}")
                raise
        return mapped(resolved, self.result)

    def written_arguments(self) -> str:
        def shown(item: Any) -> Any:
            if not isinstance(item, Ref):
                return item
            shape, dtype = self.inputs[item.name]
            return _Text(f"{dtype}[{', '.join(map(written, shape))}]")

        return ", ".join(f"{name}: {mapped(shown, example)!r}" for name, example in self.parameters.items())

    def _bind(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Tensor]:
        given = dict(zip(self.parameters, arguments, strict=False)) | options
        if len(given) < len(arguments) + len(options) or not set(given) <= set(self.parameters):
            raise ArgumentError(f"the function takes the arguments {', '.join(self.parameters)}, each once")
        tensors: dict[str, Tensor] = {}
        for name, example in self.parameters.items():
            if name in given:
                self._bind_one(name, example, given[name], tensors)
            elif any(isinstance(leaf, Ref) for leaf in leaves(example)):
                raise ArgumentError(f"no value was given for {name}")
        return tensors

    def _bind_one(self, name: str, example: Any, value: Any, tensors: dict[str, Tensor]) -> None:
        if isinstance(example, Ref):
            tensor, wanted = asarray(value), self.inputs[example.name]
            if tensor.ndim != len(wanted.shape):
                raise ShapeError(f"{name} must have {len(wanted.shape)} axes, got shape {tensor.shape}")
            if tensor.dtype in FLOATS and wanted.dtype not in FLOATS:
                raise DTypeError(f"{name} must be of type {wanted.dtype}, got floats")
            tensors[example.name] = _as_input(tensor, wanted.dtype)
        elif isinstance(example, dict) and isinstance(value, dict) and set(example) == set(value):
            for key in example:
                self._bind_one(f"{name}[{key!r}]", example[key], value[key], tensors)
        elif isinstance(example, tuple | list) and isinstance(value, tuple | list) and len(example) == len(value):
            for i, item in enumerate(example):
                self._bind_one(f"{name}[{i}]", item, value[i], tensors)
        elif isinstance(value, Tensor) or (value != example and repr(value) != repr(example)):  # NaN equals nothing
            raise ArgumentError(f"{name} must be as it was in the example, {example!r:.100}; got {value!r:.100}")

    def _sizes(self, tensors: dict[str, Tensor]) -> dict[str, int]:
        sizes = {
            name: (tensors[symbol.input].shape[symbol.axis] - symbol.offset) // symbol.factor
            for name, symbol in self.symbols.items()
        }
        for name, wanted in self.inputs.items():
            if tensors[name].shape != tuple(evaluated(formula, sizes) for formula in wanted.shape):
                shape = ", ".join(map(written, wanted.shape))
                raise ShapeError(
                    f"{name} must have shape ({shape}), got {tensors[name].shape}; "
                    "only the sizes in from_torch's dynamic_shapes may vary"
                )
        for condition in self.conditions:
            if not _holds(condition, sizes):
                shapes = ", ".join(f"{name} {tensor.shape}" for name, tensor in tensors.items())
                raise ShapeError(f"the function was exported for sizes with {written(condition)}, got {shapes}")
        return sizes

    def to_text(self) -> str:
        """All but the values of the constants."""
        steps = [[name, op, to_json(args), to_json(options), dtype] for name, op, args, options, dtype in self.steps]
        return json.dumps(
            {
                "parameters": to_json(self.parameters),
                "inputs": self.inputs,
                "symbols": self.symbols,
                "conditions": self.conditions,
                "constants": {name: [tensor.shape, tensor.dtype] for name, tensor in self.constants.items()},
                "steps": steps,
                "result": to_json(self.result),
            }
        )

    @classmethod
    def from_text(cls, text: str, stored: list[Tensor]) -> "Program":
        parts = json.loads(text)
        program = cls(
            from_json(parts["parameters"]),
            {name: Input(*fields) for name, fields in parts["inputs"].items()},
            {name: Symbol(*fields) for name, fields in parts["symbols"].items()},
            parts["conditions"],
            [Step(name, op, from_json(args), from_json(options), to) for name, op, args, options, to in parts["steps"]],
            from_json(parts["result"]),
            restored_constants(parts["constants"], stored),
        )
        check_ops(step.op for step in program.steps)
        return program


def _as_input(given: Tensor, dtype: str) -> Tensor:
    """Integers of another type are taken, as long as their values fit."""
    converted = given.astype(dtype)
    if dtype in FLOATS or common_type(given.flatten(), converted.flatten()) == dtype:
        return converted
    return guarded(converted, not_equal(converted, given), Cause.NARROWED_INPUT)


def _holds(condition: Any, sizes: dict[str, int]) -> bool:
    try:
        return bool(evaluated(condition, sizes))
    except ZeroDivisionError:
        return False


def restored_constants(layouts: dict[str, Any], stored: list[Tensor]) -> dict[str, Tensor]:
    return {name: _restored(tensor, *layout) for (name, layout), tensor in zip(layouts.items(), stored, strict=True)}


def _restored(stored: Tensor, shape: list[int], dtype: str) -> Tensor:
    """GGUF has no bools, unsigned types or more than four axes."""
    if stored.dtype == dtype and list(stored.shape) == shape:
        return stored
    numpy_type = asarray(0, dtype).numpy().dtype
    return asarray(stored.numpy().view(numpy_type).reshape(shape))
