"""Programs of PyTorch's ATen ops, and the tensors that they build. Nothing here imports PyTorch.

A converter takes its op's arguments in the order of the ATen schema. All floats are f32, and the program casts each
result to the type that PyTorch gave it.
"""

from ggml_cy.graphs.aten import (  # noqa: F401
    elementwise,
    images,
    indexing,
    layers,
    ranges,
    reductions,
    resizing,
    shapes,
    signals,
    strides,
)
