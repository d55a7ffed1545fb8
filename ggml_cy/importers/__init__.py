"""Models from other frameworks, as functions that run without them."""

from ggml_cy.graphs.registry import register
from ggml_cy.importers.onnx.importing import from_onnx
from ggml_cy.importers.onnx.session import InferenceSession
from ggml_cy.importers.torch.importing import from_torch

__all__ = ["InferenceSession", "from_onnx", "from_torch", "register"]
