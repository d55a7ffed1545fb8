"""Choosing each constant's type."""

from collections import defaultdict
from typing import Any

from numpy.typing import NDArray

from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor, TypeTraits, type_traits
from ggml_cy.graphs.program import Step
from ggml_cy.graphs.trees import Ref, leaves

CONVOLUTIONS = ("aten.convolution.default", "onnx.Conv.1")
WEIGHT_SLOTS = {"aten.linear.default": 1, "gg.grouped_linear.default": 1, **dict.fromkeys(CONVOLUTIONS, 1)}
WEIGHT_SLOTS |= {"aten.embedding.default": 0, "gg.rows.default": 0}
SMALLEST = 32  # rows or columns. A thinner matrix, such as a router, saves little and is sensitive


def checked_weight_type(quantize: Any) -> TypeTraits | None:
    traits = None if quantize is None else type_traits(quantize)
    if traits is not None and not (traits.is_quantized or traits.dtype in ("f32", "f16", "bf16")):
        raise DTypeError(f"quantize must be a float type or a quantized one, got {traits.dtype}")
    return traits


def _is_weight(name: str, step: Step) -> bool:
    slot = WEIGHT_SLOTS.get(step.op)
    return slot is not None and step.arguments[slot] == Ref(name) and step.arguments.count(Ref(name)) == 1


def _type_for(matrix: NDArray[Any], wanted: TypeTraits) -> str:
    """Rows must be whole blocks."""
    if matrix.ndim < 2 or min(matrix.shape[-2:]) < SMALLEST:
        return "f32"
    fitting = (one.dtype for one in (wanted, type_traits("q8_0")) if matrix.shape[-1] % one.block_size == 0)
    return next(fitting, "f32")


def constants_for(
    all_steps: list[Step], result: Any, arrays: dict[str, NDArray[Any]], weight_type: TypeTraits | None
) -> dict[str, Tensor]:
    """Of the arrays that are read."""
    constants, readers = {}, defaultdict[str, list[Step]](list)
    for step in [*all_steps, Step("", "result", [result], {}, None)]:
        for name in {leaf.name for leaf in leaves([step.arguments, step.options]) if isinstance(leaf, Ref)}:
            readers[name].append(step)

    for name, array in arrays.items():
        if not (steps := readers.get(name)):
            continue
        dtype = None
        if weight_type and array.dtype.kind == "f" and all(_is_weight(name, step) for step in steps):
            dtype = _type_for(array, weight_type)
            if steps[0].op in CONVOLUTIONS:  # its float kernels are faster than a product of quantized rows
                dtype = "f16" if weight_type.is_quantized else weight_type.dtype
        constants[name] = Context().tensor(array, dtype)
    return constants
