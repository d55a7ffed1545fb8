"""Reading a program out of `torch.export`. Only this file, `branches` and `recurrent` import PyTorch."""

import dataclasses
import inspect
import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from numpy.typing import NDArray
from torch._ops import OpOverload
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_map_only, tree_unflatten

from ggml_cy._base.errors import ArgumentError, DTypeError, UnsupportedError
from ggml_cy.graphs.program import Input, Program, Step, Symbol
from ggml_cy.graphs.registry import CONVERTERS
from ggml_cy.graphs.sizes import OPERATIONS
from ggml_cy.graphs.trees import Ref, Size
from ggml_cy.importers.torch.branches import recorded_branches
from ggml_cy.importers.torch.draft import Draft
from ggml_cy.importers.torch.recurrent import WholeLayers

EXACT_TYPES = {torch.bool: "bool", torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32"}
EXACT_TYPES |= {torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64"}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking")  # arguments that change no value
CHECKS = ("aten._assert_", "aten.sym_constrain_range")
# The ops that may read complex numbers, and what computes them as pairs.
ON_PAIRS = {name: name for name in ("aten.view_as_real.default", "aten.slice.Tensor")}
ON_PAIRS |= {"aten.abs.default": "gg.complex_abs.default", "aten.angle.default": "gg.complex_angle.default"}


def _dtype(dtype: torch.dtype) -> str:
    """A type that we lack keeps PyTorch's name, for the message that refuses it."""
    return "f32" if dtype.is_floating_point else EXACT_TYPES.get(dtype, str(dtype))


def _values(name: str, tensor: torch.Tensor) -> NDArray[Any]:
    try:
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    except (TypeError, RuntimeError) as error:  # it is sparse, or quantized, or on the meta device
        raise UnsupportedError(f"the values of {name} cannot be read: {error}") from None


def _apart(examples: Any) -> Any:
    """Export would take two arguments that are given the same tensor for one, and ignore the other ever after."""
    seen = set()

    def own(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in seen:
            return tensor.detach().clone()
        seen.add(id(tensor))
        return tensor

    return tree_map_only(torch.Tensor, own, examples)


def _op_name(target: Any) -> str:
    if isinstance(target, OpOverload):
        return str(target)
    return "python.getitem.default" if target is operator.getitem else getattr(target, "__name__", str(target))


def _plain(value: Any) -> Any:
    """Containers, such as the outputs of transformers' models, become dicts, tuples and lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, Ref | Size):
        return _plain(vars(value))
    return value


def _only_excludes_one(guard: Any) -> bool:
    """For `size != 1`, and for `a % (a * size) != 0`. PyTorch asks these when it chooses strides."""
    if not isinstance(guard, sympy.Ne):
        return False
    if type(guard.lhs).__name__ not in ("Mod", "PythonMod"):
        return guard.rhs == 1
    dividend, divisor = guard.lhs.args
    return guard.rhs == 0 and bool((divisor / dividend).is_integer)


class Reader:
    def __init__(self, exported: torch.export.ExportedProgram, hint: str) -> None:
        self.exported = exported
        self.program = Program({}, {}, {}, [], [], None, {})
        self.draft = Draft(self.program, {}, {}, hint)
        self.values: dict[Node, Any] = {}
        self.labels: dict[sympy.Symbol, str] = {}  # each symbol is named after where it is read
        self.shape_env: Any = None

    def formula(self, expression: Any) -> Any:
        if expression.is_Symbol:
            return self.labels[expression]
        if expression.is_Integer or expression.is_Float or expression in (sympy.true, sympy.false):
            return (int if expression.is_Integer else float if expression.is_Float else bool)(expression)
        if expression.is_Rational:
            return ["Rational", expression.p, expression.q]
        if type(expression).__name__ not in OPERATIONS:
            raise UnsupportedError(f"a size is computed with {type(expression).__name__}, in {expression}")
        return [type(expression).__name__, *map(self.formula, expression.args)]

    def is_known(self, expression: Any) -> bool:
        return set(expression.free_symbols) <= set(self.labels)

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return self.values[value]
        if isinstance(value, tuple | list):
            return list(map(self.argument, value))
        return _dtype(value) if isinstance(value, torch.dtype) else value

    def read_symbols(self, node: Node) -> None:
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, int) or len(unknown := size.node.expr.free_symbols - set(self.labels)) != 1:
                continue
            (symbol,), self.shape_env = unknown, size.node.shape_env
            factor, offset = size.node.expr.coeff(symbol), size.node.expr.subs(symbol, 0)
            if factor.is_Integer and offset.is_Integer and size.node.expr == factor * symbol + offset:
                self.labels[symbol] = f"{node.name}.shape[{axis}]" if size.node.expr == symbol else str(symbol)
                self.program.symbols[self.labels[symbol]] = Symbol(node.name, axis, int(factor), int(offset))

    def read_inputs(self, names: list[str]) -> None:
        stored = self.exported.state_dict | self.exported.constants
        placeholders = self.exported.graph.find_nodes(op="placeholder")
        given, by_memory = [], dict[Any, Ref]()
        for node, spec in zip(placeholders, self.exported.graph_signature.input_specs, strict=True):
            example = node.meta["val"]
            if spec.kind == InputKind.USER_INPUT:
                if isinstance(example, SYMBOLIC):
                    raise UnsupportedError(f"the number {node.name} is dynamic; pass it as a tensor")
                is_tensor = isinstance(example, torch.Tensor)
                self.values[node] = Ref(node.name) if is_tensor else example
                given.append(node)
                if is_tensor:
                    self.read_symbols(node)
            elif isinstance(tensor := stored.get(spec.target or ""), torch.Tensor):
                array = _values(spec.target or node.name, tensor)
                memory = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype  # tied weights share it
                self.values[node] = by_memory.setdefault(memory, Ref(node.name))
                if self.values[node].name == node.name:
                    self.draft.arrays[node.name] = array
            else:
                raise UnsupportedError(f"the module keeps {node.name}, which is not a tensor, or has side effects")
            self.note_shape(node)
        for node in given:
            if isinstance(example := node.meta["val"], torch.Tensor):
                shape = [size if isinstance(size, int) else self.formula(size.node.expr) for size in example.shape]
                self.program.inputs[node.name] = Input(shape, _dtype(example.dtype))
        args, kwargs = tree_unflatten([self.values[node] for node in given], self.exported.call_spec.in_spec)
        self.program.parameters = _plain(dict(zip(names, args, strict=False)) | kwargs)

    def note_shape(self, node: Node) -> None:
        if isinstance(example := node.meta.get("val"), torch.Tensor):
            sizes = (size if isinstance(size, int) else size.node.hint for size in example.shape)
            self.draft.shapes[node.name] = tuple(sizes)

    def read_conditions(self, branches: list[Any]) -> None:
        """PyTorch supposes that no dynamic size is 0 or 1, which would only change its own choice of strides."""
        for symbol, bounds in self.exported.range_constraints.items():
            if self.is_known(symbol) and bounds.lower > 2:
                self.require(sympy.Ge(symbol, bounds.lower, evaluate=False))
            if self.is_known(symbol) and bounds.upper.is_Integer:
                self.require(sympy.Le(symbol, bounds.upper, evaluate=False))
        for guard in self.shape_env.guards if self.shape_env else ():
            expression = self.shape_env.replace(guard.expr)
            if self.is_known(expression) and not _only_excludes_one(expression):
                self.require(expression)
        for branch in branches if self.shape_env else ():
            if self.is_known(expression := self.shape_env.replace(branch)):
                self.require(expression)

    def require(self, expression: Any) -> None:
        if (condition := self.formula(expression)) is not True and condition not in self.program.conditions:
            self.program.conditions.append(condition)

    def read_step(self, node: Node) -> None:
        example, op = node.meta.get("val"), _op_name(node.target)
        self.values[node] = Ref(node.name)
        if isinstance(example, SYMBOLIC) and self.is_known(example.node.expr):
            self.values[node] = Size(self.formula(example.node.expr))
        elif isinstance(example, int | float):
            self.values[node] = example
        elif op.startswith(CHECKS):
            if op == "aten._assert_scalar.default" and isinstance(condition := self.argument(node.args[0]), Size):
                self.program.conditions.append(condition.formula)
            elif op.startswith("aten._assert_async."):
                self.draft.assertions.append(self.argument(node.args[0]))
        elif not (isinstance(example, SYMBOLIC) and "." not in op):  # the op that made its unknown symbol is reported
            dtype = _dtype(example.dtype) if isinstance(example, torch.Tensor) else None
            self.program.steps.append(self.adjusted(Step(node.name, op, *self.arguments_of(node), dtype), node))
            self.note_shape(node)

    def adjusted(self, step: Step, node: Node) -> Step:
        """For the ops that depend on more than their operands' values."""
        operands: list[Any] = [one.meta.get("val") for one in node.all_input_nodes]
        is_complex = [isinstance(one, torch.Tensor) and one.is_complex() for one in operands]
        if step.op.startswith("aten.as_strided"):
            strides, offset = operands[0].stride(), operands[0].storage_offset()
            sizes = [one if isinstance(one, int) else Size(self.formula(one.node.expr)) for one in (*strides, offset)]
            return step._replace(options={"layout": [sizes[:-1], sizes[-1]]})
        if step.op == "aten.stft.default" and not any(is_complex):
            return step._replace(dtype="f32")
        if not any(is_complex):
            return step
        if step.op not in ON_PAIRS:
            raise UnsupportedError(f"{step.op} cannot take complex numbers; use torch.view_as_real")
        if step.op == "aten.slice.Tensor":
            step.arguments[1] %= operands[0].ndim
        return step._replace(op=ON_PAIRS[step.op], dtype="f32")

    def arguments_of(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        if not isinstance(node.target, OpOverload):
            return self.argument(node.args), {}
        arguments, options = [], {}
        schema = node.target._schema  # noqa: SLF001 (PyTorch has no other name for it)
        for i, parameter in enumerate(schema.arguments):
            value = node.args[i] if i < len(node.args) else node.kwargs.get(parameter.name, parameter.default_value)
            if parameter.kwarg_only and parameter.name not in PLACEMENT:
                options[parameter.name] = self.argument(value)
            elif parameter.name not in PLACEMENT:
                arguments.append(self.argument(value))
        return arguments, options

    def read(self, names: list[str], branches: list[Any]) -> Draft:
        self.read_inputs(names)
        self.read_conditions(branches)
        for node in self.exported.graph.nodes:
            if node.op == "call_function":
                self.read_step(node)
            elif node.op == "get_attr":  # a branch or a body, of an op that has no converter
                self.values[node] = None
        specs = self.exported.graph_signature.output_specs
        if written := [str(spec.target) for spec in specs if spec.kind != OutputKind.USER_OUTPUT]:
            raise UnsupportedError(
                f"the module writes to {', '.join(written[:3])}, and a function keeps no state. {self.draft.hint}"
            )
        examples = [node.meta.get("val") for node in self.exported.graph.output_node().all_input_nodes]
        if any(isinstance(one, torch.Tensor) and one.is_complex() for one in examples):
            raise UnsupportedError("the module returns complex64 or the like; use torch.view_as_real")
        results = self.argument(self.exported.graph.output_node().args[0])
        self.program.result = _plain(tree_unflatten(results, self.exported.call_spec.out_spec))
        return self.draft


def _decomposed(exported: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Down to the ops that have converters."""
    decompositions = torch.export.default_decompositions()
    for op in [op for op in decompositions if str(op) in CONVERTERS or str(op) in ON_PAIRS]:
        del decompositions[op]
    return exported.run_decompositions(decompositions)


def _read_exported(exported: torch.export.ExportedProgram) -> Draft:
    signature = exported.module_call_graph[0].signature
    names = list((signature and signature.forward_arg_names) or [])
    names += [f"args_{i}" for i in range(exported.call_spec.in_spec.child(0).num_children - len(names))]
    try:
        with torch.no_grad():
            exported = _decomposed(exported)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot decompose the program: {error}") from error
    return Reader(exported, "").read(names, [])


def export(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any) -> Draft:
    if isinstance(module, torch.export.ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise ArgumentError("an ExportedProgram has its own example and dynamic shapes, so give it alone")
        return _read_exported(module)
    if not isinstance(module, torch.nn.Module):
        raise DTypeError(f"expected a torch.nn.Module or an ExportedProgram, got {type(module).__name__}")
    try:
        with torch.no_grad():
            if isinstance(dynamic_shapes, torch.export.ShapesCollection):  # it knows tensors by their identity
                dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)  # type: ignore[no-untyped-call]
            with recorded_branches() as branches, WholeLayers():
                exported = torch.export.export(module, *_apart((args, kwargs)), dynamic_shapes=dynamic_shapes)
            exported = _decomposed(exported)
    except Exception as error:  # it runs the module's own code, which may raise anything
        raise UnsupportedError(f"torch.export cannot trace the module: {error}") from error
    parameters = inspect.signature(module.forward).parameters.values()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    names += [f"args_{i}" for i in range(len(args) - len(names))]
    return Reader(exported, "Call its eval() first. " if module.training else "").read(names, branches)
