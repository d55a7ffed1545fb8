"""Reading a program out of an ONNX model."""

import collections
import typing
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from ggml_cy._base.errors import Error, FormatError, UnsupportedError
from ggml_cy.graphs.onnx.operators import NEWEST_OPSET, TYPES, Array, converter_name, traits_of
from ggml_cy.graphs.onnx.program import JUMP, LABEL, Block, OnnxProgram, Slot
from ggml_cy.graphs.onnx.tracing import MISTAKES, names_read
from ggml_cy.graphs.program import Step
from ggml_cy.graphs.registry import CONVERTERS
from ggml_cy.graphs.trees import Ref
from ggml_cy.importers.onnx.draft import MERGE, Draft
from ggml_cy.importers.onnx.files import open_model, values_of

Scope = collections.ChainMap[str, Ref]
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
HINTS = ("consumed_inputs",)  # attributes that change no value
DEEPEST_FUNCTION = 8
ONNX_ERRORS = onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError, RuntimeError


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(model: ModelProto) -> dict[str, int]:
    return {_domain(one.domain): one.version for one in model.opset_import}


def _nodes_in(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g)


def _is_spelled_out(domain: str, op: str, opset: int) -> bool:
    """Whether we lack an op that the standard defines by other ops."""
    if converter_name(domain, op, opset) or not onnx.defs.has(op, opset, domain):
        return False
    schema = onnx.defs.get_schema(op, opset, domain)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _without_functions(model: ModelProto) -> ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    for _ in range(DEEPEST_FUNCTION):
        opsets, used = _opsets(model), {(_domain(node.domain), node.op_type) for node in _nodes_in(model.graph)}
        if not (wanted := [one for one in used if _is_spelled_out(*one, min(opsets.get(one[0], 0), NEWEST_OPSET))]):
            break
        typed = onnx.shape_inference.infer_shapes(model, check_type=True)  # a definition may depend on the types
        model = onnx.inliner.inline_selected_functions(typed, wanted, inline_schema_functions=True)
    return model


class Reader:
    def __init__(self, model: ModelProto, path: Path | None) -> None:
        self.model, self.path, self.opsets = model, path, _opsets(model)
        self.program = OnnxProgram([], [], [], {})
        self.draft = Draft(self.program)
        self.names: set[str] = set()
        self.lacking: set[str] = set()

    def unique(self, name: str) -> Ref:
        """Branches may use the same names."""
        while not name or name in self.names:
            name = f"{name}#{len(self.names)}"
        self.names.add(name)
        return Ref(name)

    def has_type(self, number: int) -> bool:
        if number not in TYPES:
            self.lacking.add(f"the type {TensorProto.DataType.Name(number).lower()}")
        return number in TYPES

    def constant(self, name: str, values: TensorProto | Array) -> Ref:
        ref = self.unique(name)
        if isinstance(values, np.ndarray):
            self.draft.arrays[ref.name] = values
        elif self.has_type(values.data_type):
            self.draft.arrays[ref.name] = values_of(values, self.path)
        return ref

    def slot(self, value: ValueInfoProto) -> Slot:
        kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
        if kind is None:
            raise FormatError(f"{value.name!r} has no type")
        if kind != "tensor_type" or tensor.elem_type == TensorProto.BFLOAT16:
            self.lacking.add(f"an input or output of type {'bfloat16' if tensor.elem_type else kind[:-5]}")
        elif self.has_type(tensor.elem_type):
            shape = [one.dim_value if one.dim_value > 0 else one.dim_param or None for one in tensor.shape.dim]
            return Slot(value.name, TYPES[tensor.elem_type][0], shape if tensor.HasField("shape") else None)
        return Slot(value.name, "float32", None)

    def attribute(self, node: NodeProto, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.constant(attribute.name, value)
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in value]
            case AttributeProto.INT if attribute.name in TYPE_ATTRIBUTES and value:
                self.has_type(value)
            case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.INTS | AttributeProto.FLOATS:
                pass
            case _:
                self.lacking.add(f"{node.op_type} with {attribute.name}")
        return value

    # ---- Graphs

    def read_graph(self, graph: GraphProto, scope: Scope, steps: list[Step]) -> list[Ref]:
        if graph.sparse_initializer:
            self.lacking.add("sparse tensors")
        scope.update((one.values.name, self.unique(one.values.name)) for one in graph.sparse_initializer)
        scope.update((tensor.name, self.constant(tensor.name, tensor)) for tensor in graph.initializer)
        for node in graph.node:
            self.read_node(node, scope, steps)
        return [_found(scope, output.name) for output in graph.output]

    def read_block(self, graph: GraphProto, inputs: list[str], outer: Scope) -> Block:
        scope, steps = outer.new_child({name: self.unique(name) for name in inputs}), list[Step]()
        names = [scope[name].name for name in inputs]
        return Block(names, steps, self.read_graph(graph, scope, steps))

    def read_body(self, graph: GraphProto, scope: Scope) -> tuple[int, list[Ref]]:
        """Its place among the blocks, and what it reads from around it."""
        body = self.read_block(graph, [one.name for one in graph.input], scope)
        read = [name for step in body.steps for name in names_read(step)] + [ref.name for ref in body.results]
        own = {*body.inputs, *(step.name for step in body.steps), *self.draft.arrays}
        outer = [name for name in dict.fromkeys(read) if name not in own]
        self.program.blocks.append(body._replace(inputs=body.inputs + outer))
        return len(self.program.blocks) - 1, list(map(Ref, outer))

    def read_branches(self, node: NodeProto, scope: Scope, steps: list[Step]) -> None:
        graphs, merged = {one.name: one.g for one in node.attribute}, list(map(self.unique, node.output))
        otherwise, end = self.unique("else").name, self.unique("end").name

        def read(graph: GraphProto) -> None:
            results = self.read_graph(graph, scope.new_child(), steps)
            steps.extend(Step(to.name, MERGE, [one], {}, None) for to, one in zip(merged, results, strict=True))

        steps.append(Step("", JUMP, [otherwise, _found(scope, node.input[0])], {}, None))
        read(graphs["then_branch"])
        steps += [Step("", JUMP, [end], {}, None), Step(otherwise, LABEL, [], {}, None)]
        read(graphs["else_branch"])
        steps.append(Step(end, LABEL, [], {}, None))
        scope.update(zip(node.output, merged, strict=True))

    # ---- Nodes

    def read_constant(self, node: NodeProto) -> Ref:
        (attribute,) = node.attribute
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.name.startswith(("value_int", "value_float")):
            value = np.array(value, np.int64 if "int" in attribute.name else np.float32)
        elif attribute.type != AttributeProto.TENSOR:
            self.lacking.add(f"Constant with {attribute.name}")
            return self.unique(node.output[0])
        return self.constant(node.output[0], value)

    def read_node(self, node: NodeProto, scope: Scope, steps: list[Step]) -> None:
        match _domain(node.domain), node.op_type:
            case "", "Constant":
                scope[node.output[0]] = self.read_constant(node)
            case "", "Identity":
                scope[node.output[0]] = _found(scope, node.input[0])
            case "", "If":
                self.read_branches(node, scope, steps)
            case domain, name:
                if op := converter_name(domain, name, min(self.opsets.get(domain, 0), NEWEST_OPSET)):
                    self.add_step(node, self.step_for(node, op, scope), scope, steps)
                    return
                self.lacking.add(f"{domain}.{name}" if domain else name)
                scope.update((output, self.unique(output)) for output in node.output)

    def step_for(self, node: NodeProto, op: str, scope: Scope) -> Step:
        signature = traits_of(CONVERTERS[op]).signature
        arguments = [_found(scope, name) if name else None for name in node.input]
        options: dict[str, Any] = {}
        for attribute in node.attribute:
            if attribute.name == "body" and "body" in signature.parameters:
                options["body"], outer = self.read_body(attribute.g, scope)
                arguments, options["n_outer"] = arguments + list(outer), len(outer)
            elif attribute.name not in HINTS:
                options[attribute.name] = self.attribute(node, attribute)
        if "n_outputs" in signature.parameters:
            options["n_outputs"] = len(node.output)

        checked = dict(options)
        if "generator" in signature.parameters:
            checked = {name: value for name, value in options.items() if name != "seed"} | {"generator": None}
        for name in options.keys() & signature.parameters.keys():
            kind = signature.parameters[name].annotation
            if typing.get_origin(kind) is typing.Literal and options[name] not in typing.get_args(kind):
                self.lacking.add(f"{node.op_type} with {name} {options[name]!r:.40}")
        takes_any = any(one.kind == one.VAR_KEYWORD for one in signature.parameters.values())
        if unknown := [name for name in checked if name not in signature.parameters and not takes_any]:
            self.lacking.update(f"{node.op_type} with {name}" for name in unknown)
        else:
            try:
                signature.bind(*arguments, **checked)
            except TypeError as error:
                raise FormatError(f"its {node.op_type} has the wrong operands: {error}") from None
        return Step(self.unique(node.output[0]).name, op, arguments, options, None)

    def add_step(self, node: NodeProto, step: Step, scope: MutableMapping[str, Ref], steps: list[Step]) -> None:
        steps.append(step)
        if len(node.output) == 1 and not traits_of(CONVERTERS[step.op]).gives_several:
            scope[node.output[0]] = Ref(step.name)
            return
        for i, name in enumerate(node.output):
            scope[name] = self.unique(name)
            steps.append(Step(scope[name].name, "gg.output.default", [Ref(step.name), i], {}, None))

    def read(self) -> Draft:
        graph, program = self.model.graph, self.program
        if self.opsets.get("", 0) > NEWEST_OPSET:
            self.lacking.add(f"opset {self.opsets['']}, as the newest that it knows is {NEWEST_OPSET}")
        stored = {tensor.name for tensor in graph.initializer}
        program.inputs = [self.slot(value) for value in graph.input if value.name not in stored]
        program.outputs = list(map(self.slot, graph.output))
        program.blocks.append(self.read_block(graph, [slot.name for slot in program.inputs], Scope()))
        if self.lacking:
            raise UnsupportedError(
                f"the model needs what ggml-cy lacks: {', '.join(sorted(self.lacking))}. "
                "ggml_cy.importers.register adds an op"
            )
        return self.draft


def _found(scope: Scope, name: str) -> Ref:
    if name not in scope:
        raise FormatError(f"it reads {name!r} before anything makes that")
    return scope[name]


def read(source: object) -> Draft:
    title = "the model" if isinstance(source, bytes | ModelProto) else source
    try:
        model, path = open_model(source)
        return Reader(_without_functions(model), path).read()
    except (FormatError, RecursionError, *ONNX_ERRORS, *MISTAKES) as error:
        if isinstance(error, Error) and not isinstance(error, FormatError):
            raise
        raise FormatError(f"cannot import {title}: {error}") from None
