"""From a PyTorch module to a `Function`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ggml_cy._base.checks import checked_mapping
from ggml_cy._base.dtypes import DType
from ggml_cy._base.errors import DTypeError, UnsupportedError
from ggml_cy._base.locks import import_dependency
from ggml_cy._core import Backend, Context, Tensor, TypeTraits
from ggml_cy.graphs.function import Function, function
from ggml_cy.graphs.program import Program, Step, check_ops
from ggml_cy.graphs.trees import Ref, leaves, mapped
from ggml_cy.importers.torch.draft import Draft
from ggml_cy.importers.torch.patterns import simplify
from ggml_cy.importers.weights import checked_weight_type, constants_for


def from_torch(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    quantize: Any = None,
    n_threads: int | None = None,
    backend: str | Backend = "cpu",
    cache_size: int = 16,
) -> Function:
    """A `torch.nn.Module` or an `ExportedProgram` as a `Function`, which computes in f32 and no longer needs PyTorch.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`: an example of the arguments, and the
    sizes that may differ from it. `quantize` is a type for the weight matrices, such as "q8_0" or "f16".
    """
    if not isinstance(args, tuple | list):
        raise DTypeError(f"args must be a tuple of example arguments, such as (x,), got {type(args).__name__}")
    options = checked_mapping(kwargs, "kwargs")
    weight_type = checked_weight_type(quantize)
    make_function = function(n_threads=n_threads, backend=backend, cache_size=cache_size)

    import_dependency("torch")
    draft = import_dependency("ggml_cy.importers.torch.export").export(module, tuple(args), options, dynamic_shapes)
    return make_function(finished(draft, weight_type))


def _check_types(program: Program) -> None:
    used = {one.dtype for one in program.inputs.values()} | {step.dtype for step in program.steps if step.dtype}
    if lacking := sorted(used - set(DType)):
        raise UnsupportedError(f"the module uses {' and '.join(lacking)}, which ggml-cy lacks")


def _keep_assertions(draft: Draft) -> None:
    """A step runs only if a result needs it, so the smallest result is passed through each assertion."""
    program = draft.program
    results = [leaf for leaf in leaves(program.result) if isinstance(leaf, Ref)]
    if not (results and draft.assertions):
        return
    checked = smallest = min(results, key=lambda ref: math.prod(draft.shapes[ref.name]) or math.inf)
    for i, condition in enumerate(draft.assertions):
        program.steps.append(Step(f"assertion.{i}", "gg.asserted.default", [checked, condition], {}, None))
        checked = Ref(f"assertion.{i}")
    program.result = mapped(lambda leaf: checked if leaf == smallest else leaf, program.result)


def finished(draft: Draft, weight_type: TypeTraits | None) -> Program:
    _check_types(draft.program)
    check_ops((step.op for step in draft.program.steps), draft.hint)
    _keep_assertions(draft)
    simplify(draft)
    draft.program.constants = constants_for(draft.program.steps, draft.program.result, draft.arrays, weight_type)

    def placeholder(item: Any) -> Tensor | Any:
        if not isinstance(item, Ref):
            return item
        return Context().input(draft.shapes[item.name], draft.program.inputs[item.name].dtype)

    draft.program(**mapped(placeholder, draft.program.parameters))  # so that what we cannot do raises now
    return draft.program
