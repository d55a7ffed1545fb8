"""Computing the steps that have only constants, and finding the groups that one of our kernels does at once."""

import contextlib
import math
from typing import Any

import numpy as np

from ggml_cy._base.errors import Error
from ggml_cy._core import Tensor
from ggml_cy.arrays.creation import asarray
from ggml_cy.graphs.onnx.operators import Array, traits_of
from ggml_cy.graphs.onnx.program import JUMP, LABEL, Block
from ggml_cy.graphs.onnx.tracing import Instruction, Trace, names_read
from ggml_cy.graphs.program import Step, needed_steps
from ggml_cy.graphs.registry import CONVERTERS
from ggml_cy.graphs.trees import Ref
from ggml_cy.importers.onnx.draft import MERGE, Codes, Draft
from ggml_cy.importers.onnx.integers import as_blocks

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
LINEAR = "aten.linear.default"
SMALL = 1 << 12  # elements. A larger result is stored only if its operands were as large
Replacement = tuple[str, list[Any]] | None


def _kind(step: Step) -> str:
    return step.op.split(".")[1]


def _is_near(value: Any, wanted: float) -> bool:
    return isinstance(value, float) and math.isclose(value, wanted, rel_tol=1e-6)


class Matcher:
    """Knows the steps so far. Each pattern looks at one step, and may give an op and arguments to put in its place."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.arrays = draft, draft.arrays
        self.steps: dict[str, Step] = {}
        self.codes: dict[str, Codes] = {}  # of the constants that DequantizeLinear made

    def made_by(self, value: Any, *kinds: str) -> list[Any]:
        """The arguments of the step behind a value, if it is one of these ops."""
        step = self.steps.get(value.name) if isinstance(value, Ref) else None
        return step.arguments if step and _kind(step) in kinds else []

    def either_way(self, value: Any, kind: str) -> list[list[Any]]:
        return [pair, pair[::-1]] if (pair := self.made_by(value, kind)) else []

    def array(self, value: Any, rank: int | None = None) -> Array | None:
        array = self.arrays.get(value.name) if isinstance(value, Ref) else None
        return array if array is not None and rank in (None, array.ndim) else None

    # ---- Constants

    def is_folded(self, step: Step) -> bool:
        operands = {name: self.arrays.get(name) for name in names_read(step)}
        if step.op in (JUMP, LABEL, MERGE) or any(array is None for array in operands.values()):
            return False
        if not step.op.startswith("onnx.") or {"generator", "body"} & set(
            traits_of(CONVERTERS[step.op]).signature.parameters
        ):
            return False
        trace = Trace({name: asarray(array) for name, array in operands.items()}, {}, set(), 0)
        with contextlib.suppress(Error):  # it may be in a branch that is never taken
            trace.apply(Instruction(step, step.options))
            result = trace.values[step.name]
            if isinstance(result, Tensor) and result.size <= SMALL + sum(one.size for one in trace.constants.values()):
                self.arrays[step.name] = result.numpy()
                self._note_codes(step)
        return step.name in self.arrays

    def _note_codes(self, step: Step) -> None:
        if _kind(step) != "DequantizeLinear" or step.options.get("block_size") or self.arrays[step.name].ndim != 2:
            return
        codes, scale, zero = ([self.arrays[one.name] for one in step.arguments if one] + [np.zeros(1)])[:3]
        shape = (-1, 1) if step.options.get("axis", 1) in (0, -2) else (1, -1)
        self.codes[step.name] = Codes(codes, zero.reshape(shape), scale.reshape(shape))

    def with_numbers(self, step: Step) -> Step:
        """The core has faster kernels for a Python number."""
        if not (step.op.startswith("onnx.") and _kind(step) in ARITHMETIC):
            return step
        for i in 1, 0:
            if (array := self.array(step.arguments[i], 0)) is not None and array.dtype == np.float32:
                return step._replace(arguments=[*step.arguments[:i], float(array), *step.arguments[i + 1 :]])
        return step

    # ---- Products. Only the rows of a matrix can be quantized

    def rows_of(self, matrix: Ref, is_transposed: bool) -> Ref | None:
        array = self.array(matrix, 2)
        if array is None or array.dtype != np.float32:
            return None
        if codes := self.codes.get(matrix.name):
            return self.encoded(matrix, Codes(*(one.T for one in codes)) if is_transposed else codes, is_transposed)
        if is_transposed:
            matrix = Ref(f"{matrix.name}#T")
            self.arrays[matrix.name] = array.T
        return matrix

    def encoded(self, matrix: Ref, codes: Codes, is_transposed: bool) -> Ref:
        name = f"{matrix.name}#{'T' * is_transposed}q"
        if name not in self.draft.encoded:
            self.draft.encoded[name] = as_blocks(codes)
        return Ref(name)

    def linear(self, step: Step) -> Replacement:
        if product := self.made_by(Ref(step.name), "MatMul"):
            return (LINEAR, [product[0], rows, None]) if (rows := self.rows_of(product[1], True)) else None
        product, options = self.made_by(Ref(step.name), "Gemm"), step.options
        if not product or options.get("transA") or (options.get("alpha", 1), options.get("beta", 1)) != (1, 1):
            return None
        rows = self.rows_of(product[1], not options.get("transB"))
        return (LINEAR, [product[0], rows, [*product, None][2]]) if rows else None

    def lookup(self, step: Step) -> Replacement:
        operands = self.made_by(Ref(step.name), "Gather")
        rows = operands and step.options.get("axis", 0) == 0 and self.rows_of(operands[0], False)
        return ("gg.rows.default", [rows, operands[1]]) if rows else None

    def before_quantizing(self, codes: Any, scale: Any, zero: Any) -> Ref | None:
        """What a DynamicQuantizeLinear made these three of."""
        outputs = [self.made_by(value, "output") for value in (codes, scale, zero)]
        are_its_own = outputs[0] and outputs == [[outputs[0][0], i] for i in range(3)]
        return ((are_its_own and self.made_by(outputs[0][0], "DynamicQuantizeLinear")) or [None])[0]

    def integer_linear(self, step: Step) -> Replacement:
        """Cast(MatMulInteger(DynamicQuantizeLinear(x), codes)) * (x's scale * the weights')"""
        for floats, scales in self.either_way(Ref(step.name), "Mul"):
            product = (cast := self.made_by(floats, "Cast")) and self.made_by(cast[0], "MatMulInteger")
            for x_scale, given in self.either_way(scales, "Mul") if len(product) == 4 else ():
                x, scale = self.before_quantizing(product[0], x_scale, product[2]), self.array(given)
                scale = np.array([given], np.float32) if isinstance(given, float) else scale
                codes, zero = self.array(product[1], 2), self.array(product[3])
                if x and codes is not None and zero is not None and scale is not None and scale.ndim <= 1:
                    rows = Codes(codes.T, zero.reshape(-1, 1), scale.reshape(-1, 1))
                    return LINEAR, [x, self.encoded(Ref(step.name), rows, True), None]
        return None

    # ---- Norms, activations and attention

    def last_axis_mean(self, value: Any) -> Any:
        """What it is the mean of."""
        if not (operands := self.made_by(value, "ReduceMean")):
            return None
        options = self.steps[value.name].options
        axes = self.array(operands[1]) if operands[1:] else options.get("axes")
        return operands[0] if np.array_equal(axes, [-1]) and options.get("keepdims", 1) else None  # type: ignore[arg-type]

    def layer_norm(self, step: Step) -> Replacement:
        """d / sqrt(mean(d ** 2) + eps), where d is x - mean(x)"""
        quotient = self.made_by(Ref(step.name), "Div")
        centred, root = (self.made_by(*pair) for pair in zip(quotient or (None, None), ("Sub", "Sqrt"), strict=True))
        shifted = root and self.made_by(root[0], "Add")
        if not (centred and shifted and isinstance(shifted[1], float) and 0 <= shifted[1] < math.inf):
            return None
        is_variance = self.made_by(self.last_axis_mean(shifted[0]), "Pow") == [quotient[0], 2]
        is_centred = self.last_axis_mean(centred[1]) == centred[0]
        return ("gg.layer_norm.default", [centred[0], shifted[1]]) if is_variance and is_centred else None

    def activation(self, step: Step) -> Replacement:
        """x * sigmoid(x), or x * 0.5 * (1 + erf(x / sqrt(2))) with its factors in any order"""
        for first, rest in self.either_way(Ref(step.name), "Mul"):
            if self.made_by(rest, "Sigmoid") == [first]:
                return "aten.silu.default", [first]
            for second, third in self.either_way(rest, "Mul"):
                for x, half, gate in (first, second, third), (second, first, third), (second, third, first):
                    if half == 0.5 and self.is_gelu_gate(gate, x):
                        return "onnx.Gelu.1", [x]
        return None

    def is_gelu_gate(self, gate: Any, x: Any) -> bool:
        for curve, one in self.either_way(gate, "Add"):
            if one == 1 and (inner := self.made_by(curve, "Erf")):
                scalings = [
                    (self.made_by(inner[0], kind), wanted) for kind, wanted in (("Div", 2**0.5), ("Mul", 0.5**0.5))
                ]
                return any(pair and pair[0] == x and _is_near(pair[1], wanted) for pair, wanted in scalings)
        return False

    def unscaled(self, value: Any) -> tuple[Any, float]:
        """What a value is a multiple of, and the factor."""
        for kind, power in ("Mul", 1), ("Div", -1):
            scaled = self.made_by(value, kind)
            if scaled and isinstance(scaled[1], float) and 1e-9 < abs(scaled[1]) < 1e9:
                return scaled[0], scaled[1] ** power
        return value, 1.0

    def scores(self, value: Any) -> tuple[list[Any], float] | None:
        """The operands of a product, and the number that it or they are scaled by."""
        product, scale = self.unscaled(value)
        if not (pair := self.made_by(product, "MatMul")):
            return None
        operands, scales = zip(*map(self.unscaled, pair), strict=True)
        return list(operands), scale * math.prod(scales)

    def attention(self, step: Step) -> Replacement:
        """softmax(q @ keys * scale + bias) @ v, perhaps with zeros for weights that are NaN"""
        if not (mixed := self.made_by(Ref(step.name), "MatMul")):
            return None
        weights, chosen = mixed[0], self.made_by(mixed[0], "Where")
        zero = self.array(chosen[1]) if chosen and self.made_by(chosen[0], "IsNaN") == [chosen[2]] else None
        zeroes_nan = zero is not None and zero.size == 1 and not zero.any()
        weights = chosen[2] if zeroes_nan else weights
        if not (softmax := self.made_by(weights, "Softmax")):
            return None
        flattens = self.steps[weights.name].op == "onnx.Softmax.1"
        how = [self.steps[weights.name].options.get("axis", 1 if flattens else -1), flattens, zeroes_nan]
        for value, *biases in [softmax, *self.either_way(softmax[0], "Add")]:
            if all(isinstance(bias, Ref) for bias in biases) and (found := self.scores(value)):
                return "gg.softmax_attention.default", [*found[0], mixed[1], found[1], biases, *how]
        return None

    def simplified(self, step: Step) -> Step:
        self.steps[step.name] = step = self.with_numbers(step)
        for pattern in self.attention, self.linear, self.lookup, self.integer_linear, self.layer_norm, self.activation:
            if found := pattern(step):
                self.steps[step.name] = Step(step.name, *found, {}, None)
                break
        return self.steps[step.name]


def simplify(draft: Draft) -> None:
    matcher = Matcher(draft)
    for i in reversed(range(len(draft.program.blocks))):
        inputs, steps, results = draft.program.blocks[i]
        matcher.steps = {}  # a body has only the values that it was given
        steps = [matcher.simplified(step) for step in steps if not matcher.is_folded(step)]
        draft.program.blocks[i] = Block(inputs, needed_steps(steps, results, kept=(JUMP, LABEL)), results)
