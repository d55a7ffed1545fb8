"""Models from other frameworks, as functions that run without them."""

from ggml_cy.graphs.registry import register
from ggml_cy.importers.torch.importing import from_torch

__all__ = ["from_torch", "register"]
