"""From a PyTorch module to a `Function`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ggml_cy._checks import checked_mapping
from ggml_cy._core import Backend, Context, Tensor, type_traits
from ggml_cy._errors import DTypeError
from ggml_cy._function import Function, function
from ggml_cy._locks import import_dependency
from ggml_cy._trees import Ref, mapped
from ggml_cy.importers._patterns import simplify
from ggml_cy.importers._weights import make_constants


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
    """A `torch.nn.Module` as a `Function`, which computes in f32 and no longer needs PyTorch.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`: an example of the arguments, and the
    sizes that may differ from it. `quantize` is a type for the weight matrices, such as "q8_0" or "f16".
    """
    if not isinstance(args, tuple | list):
        raise DTypeError(f"args must be a tuple of example arguments, such as (x,), got {type(args).__name__}")
    options = checked_mapping(kwargs, "kwargs")
    weight_type = None if quantize is None else type_traits(quantize)
    if weight_type is not None and not (weight_type.is_quantized or weight_type.dtype in ("f32", "f16", "bf16")):
        raise DTypeError(f"quantize must be a float type or a quantized one, got {weight_type.dtype}")
    make_function = function(n_threads=n_threads, backend=backend, cache_size=cache_size)

    import_dependency("torch")
    draft = import_dependency("ggml_cy.importers._export").export(module, tuple(args), options, dynamic_shapes)
    simplify(draft)
    make_constants(draft, weight_type)

    def placeholder(item: Any) -> Tensor | Any:
        if not isinstance(item, Ref):
            return item
        return Context().input(draft.shapes[item.name], draft.program.inputs[item.name].dtype)

    draft.program(**mapped(placeholder, draft.program.parameters))  # so that what we cannot do raises now
    return make_function(draft.program)
