"""Choosing each constant's type."""

from collections import defaultdict
from typing import Any

from numpy.typing import NDArray

from ggml_cy._core import Context, TypeTraits, type_traits
from ggml_cy.graphs.program import Step
from ggml_cy.graphs.trees import Ref, leaves
from ggml_cy.importers.torch.draft import Draft

CONVOLUTION = "aten.convolution.default"
WEIGHT_SLOTS = {"aten.linear.default": 1, "aten.embedding.default": 0, "gg.grouped_linear.default": 1, CONVOLUTION: 1}
SMALLEST = 32  # rows or columns. A thinner matrix, such as a router, saves little and is sensitive


def _is_weight(name: str, step: Step) -> bool:
    slot = WEIGHT_SLOTS.get(step.op)
    return slot is not None and step.arguments[slot] == Ref(name) and step.arguments.count(Ref(name)) == 1


def _type_for(matrix: NDArray[Any], wanted: TypeTraits) -> str:
    """Rows must be whole blocks."""
    if matrix.ndim < 2 or min(matrix.shape[-2:]) < SMALLEST:
        return "f32"
    fitting = (one.dtype for one in (wanted, type_traits("q8_0")) if matrix.shape[-1] % one.block_size == 0)
    return next(fitting, "f32")


def make_constants(draft: Draft, weight_type: TypeTraits | None) -> None:
    program, readers = draft.program, defaultdict[str, list[Step]](list)
    for step in [*program.steps, Step("", "result", [program.result], {}, None)]:
        for name in {leaf.name for leaf in leaves([step.arguments, step.options]) if isinstance(leaf, Ref)}:
            readers[name].append(step)

    for name, array in draft.arrays.items():
        if not (steps := readers.get(name)):
            continue
        dtype = None
        if weight_type and array.dtype.kind == "f" and all(_is_weight(name, step) for step in steps):
            dtype = _type_for(array, weight_type)
            if steps[0].op == CONVOLUTION:  # its float kernels are faster than a product of quantized rows
                dtype = "f16" if weight_type.is_quantized else weight_type.dtype
        program.constants[name] = Context().tensor(array, dtype)
