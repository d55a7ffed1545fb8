"""Programs of ONNX's ops, and the tensors that they build. Nothing here imports the `onnx` package.

A converter takes its op's inputs in order and its attributes by name, so one parameter serves for what was an attribute
in one opset and is an input in the next. All floats are f32, and uint64 is i64.
"""

from ggml_cy.graphs.onnx import (  # noqa: F401
    convolutions,
    elementwise,
    indexing,
    layers,
    loops,
    quantized,
    randomness,
    recurrent,
    reductions,
    resizing,
    selections,
    shapes,
    signals,
)
