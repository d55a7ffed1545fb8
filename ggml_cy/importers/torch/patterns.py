"""Finding the groups of ATen ops that one of our kernels does at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy.graphs.program import Step, needed_steps
from ggml_cy.graphs.trees import Ref, Size, mapped
from ggml_cy.importers.torch.draft import Draft

COPIES = ("clone.default", "alias.default", "_to_copy.default", "lift_fresh_copy.default", "detach.default")
PRODUCTS = ("matmul.default", "mm.default", "bmm.default")
LARGEST = float(np.finfo(np.float32).max)
Replacement = tuple[str, list[Any]] | None


class Matcher:
    """Knows the steps so far. Each pattern looks at one step, and may give an op and arguments to put in its place."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.steps = draft, dict[str, Step]()

    def made_by(self, value: Any, *ops: str) -> list[Any]:
        """The arguments of the step behind a value, if it is one of these ATen ops and has no unusual option."""
        step = self.steps.get(value.name) if isinstance(value, Ref) else None
        is_plain = step and all(option in (None, 1) for option in step.options.values())
        return step.arguments if step and is_plain and step.op.removeprefix("aten.") in ops else []

    def rank(self, value: Ref) -> int:
        return len(self.draft.shapes[value.name])

    def is_last_axis(self, axis: Any, value: Ref) -> bool:
        return axis in (-1, self.rank(value) - 1)

    def array(self, value: Ref) -> NDArray[Any] | None:
        """The values of a constant, or of one with its axes permuted."""
        if permuted := self.made_by(value, "permute.default"):
            source = self.array(permuted[0])
            return None if source is None else source.transpose(permuted[1])
        return self.draft.arrays.get(value.name)

    def transposed(self, value: Ref, rank: int) -> Ref | None:
        """A float constant with its last two axes exchanged, as a constant."""
        array = self.array(value)
        if array is None or array.ndim != rank or array.dtype != np.float32:
            return None
        wanted, arrays = array.swapaxes(-1, -2), self.draft.arrays
        same = (name for name, known in arrays.items() if known.__array_interface__ == wanted.__array_interface__)
        name = next(same, f"{value.name}.T")
        arrays[name], self.draft.shapes[name] = wanted, wanted.shape
        return Ref(name)

    def linear(self, step: Step) -> Replacement:
        """Only the rows of a matrix can be quantized."""
        this = Ref(step.name)
        if (product := self.made_by(this, *PRODUCTS)) and (weight := self.transposed(product[1], 2)):
            return "aten.linear.default", [product[0], weight, None]
        if (product := self.made_by(this, "addmm.default")) and (weight := self.transposed(product[2], 2)):
            return "aten.linear.default", [product[1], weight, product[0]]
        is_grouped = step.op in ("transformers.grouped_mm_fallback.default", "aten._grouped_mm.default")
        if is_grouped and step.arguments[2] and not any(step.arguments[3:4]) and self.rank(step.arguments[0]) == 2:
            weight = self.transposed(step.arguments[1], 3)
            return ("gg.grouped_linear.default", [step.arguments[0], weight, step.arguments[2]]) if weight else None
        return None

    def rms_norm(self, step: Step) -> Replacement:
        """x * rsqrt(mean(x ** 2) + eps)"""
        factors = self.made_by(Ref(step.name), "mul.Tensor")
        for x, scale in (factors, factors[::-1]) if factors else ():
            root = self.made_by(scale, "rsqrt.default")
            shifted = root and self.made_by(root[0], "add.Tensor")
            mean = shifted and self.made_by(shifted[0], "mean.dim")
            if not mean or not isinstance(shifted[1], float) or self.made_by(mean[0], "pow.Tensor_Scalar") != [x, 2]:
                continue
            is_one_kept_axis = mean[2] and len(mean[1] or ()) == 1
            if is_one_kept_axis and 0 <= shifted[1] <= LARGEST and self.is_last_axis(mean[1][0], x):
                return "gg.rms_norm.default", [x, shifted[1]]
        return None

    def swiglu(self, step: Step) -> Replacement:
        factors = self.made_by(Ref(step.name), "mul.Tensor")
        for activated, up in (factors, factors[::-1]) if factors else ():
            if isinstance(up, Ref) and (gate := self.made_by(activated, "silu.default")):
                return "gg.swiglu.default", [gate[0], up]
        return None

    def attention(self, step: Step) -> Replacement:
        """softmax(q @ k.T * scale + biases) @ v, perhaps with some scores filled with -inf."""
        mixed = self.made_by(Ref(step.name), *PRODUCTS)
        softmax = mixed and self.made_by(mixed[0], "_softmax.default")
        if not softmax or not self.is_last_axis(softmax[1], softmax[0]):
            return None
        scores, scale, biases, hidden = softmax[0], 1.0, list[Ref](), list[Ref]()
        while True:
            if (added := self.made_by(scores, "add.Tensor")) and all(isinstance(one, Ref) for one in added):
                scores, biases = added[0], [*biases, added[1]]
            elif (filled := self.made_by(scores, "masked_fill.Scalar")) and filled[2] == -math.inf:
                scores, hidden = filled[0], [*hidden, filled[1]]
            else:
                break
        for op, power in ("mul.Tensor", 1), ("div.Tensor", -1):
            if (scaled := self.made_by(scores, op)) and not isinstance(scaled[1], Ref | Size) and scaled[1]:
                scores, scale = scaled[0], scale * scaled[1] ** power
        pair = self.made_by(scores, *PRODUCTS)
        if not pair or min(map(self.rank, [*pair, mixed[1]])) < 2:
            return None
        if self.steps[scores.name].dtype != "f32" or not abs(scale) <= LARGEST:  # a product of integers may wrap
            return None
        is_widened = self.draft.shapes[scores.name][-2:] != self.draft.shapes[softmax[0].name][-2:]
        return None if is_widened else ("gg.attention.default", [*pair, mixed[1], scale, biases, hidden])


def simplify(draft: Draft) -> None:
    program, matcher, originals = draft.program, Matcher(draft), dict[str, Ref]()
    dtypes: dict[str, str | None] = {name: one.dtype for name, one in program.inputs.items()}
    dtypes |= {name: "f32" for name, array in draft.arrays.items() if array.dtype == np.float32}

    def original(item: Any) -> Any:
        return originals.get(item.name, item) if isinstance(item, Ref) else item

    for step in program.steps:
        step = step._replace(arguments=mapped(original, step.arguments), options=mapped(original, step.options))
        if step.op.removeprefix("aten.") in COPIES and dtypes.get(step.arguments[0].name) == step.dtype:
            originals[step.name] = step.arguments[0]
            continue
        matcher.steps[step.name], dtypes[step.name] = step, step.dtype
        found = matcher.attention(step) or matcher.linear(step) or matcher.rms_norm(step) or matcher.swiglu(step)
        if found:
            matcher.steps[step.name] = Step(step.name, *found, {}, step.dtype)
    program.result = mapped(original, program.result)
    program.steps = needed_steps(list(matcher.steps.values()), program.result)
