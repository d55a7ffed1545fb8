"""From an ONNX file to a `Function`."""

from typing import Any

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import Error, FormatError
from ggml_cy._base.locks import import_dependency
from ggml_cy._core import Backend
from ggml_cy.graphs.function import Function, function, onnx_function
from ggml_cy.graphs.onnx.program import OnnxProgram
from ggml_cy.graphs.onnx.tracing import MISTAKES, names_read
from ggml_cy.importers.onnx.draft import Draft
from ggml_cy.importers.onnx.patterns import simplify
from ggml_cy.importers.weights import checked_weight_type, constants_for


def from_onnx(
    source: Any,
    *,
    quantize: Any = None,
    seed: int | None = None,
    n_threads: int | None = None,
    backend: str | Backend = "cpu",
    cache_size: int = 16,
) -> Function:
    """An ONNX model as a `Function`. `source` is a path, the bytes of a file, or an `onnx.ModelProto`.

    The function takes the model's inputs, in order or by name, and returns an array, or a tuple of several.
    `quantize` is a type for the weight matrices, such as "q8_0" or "f16". `seed` is for random ops that have none.
    """
    function(n_threads=n_threads, backend=backend, cache_size=cache_size)  # so that a wrong option raises at once
    program = imported(source, quantize, seed)
    return onnx_function(program, n_threads=n_threads, backend=backend, cache_size=cache_size)


def imported(source: Any, quantize: Any, seed: int | None) -> OnnxProgram:
    weight_type = checked_weight_type(quantize)
    seed = None if seed is None else checked_count(seed, "seed", 0)
    import_dependency("onnx")
    draft: Draft = import_dependency("ggml_cy.importers.onnx.reading").read(source)
    try:
        simplify(draft)
    except Error:
        raise
    except MISTAKES as error:
        raise FormatError(f"cannot import the model, as its constants do not fit its ops: {error}") from error

    program = draft.program
    steps = [step for block in program.blocks for step in block.steps]
    read = {name for step in steps for name in names_read(step)}
    program.constants = constants_for(steps, [block.results for block in program.blocks], draft.arrays, weight_type)
    program.constants |= {name: tensor for name, tensor in draft.encoded.items() if name in read}
    program.seed = seed
    return program
