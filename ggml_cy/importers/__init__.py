"""Models from other frameworks, as functions that run without them."""

from ggml_cy._aten.registry import register
from ggml_cy.importers._pytorch import from_torch

__all__ = ["from_torch", "register"]
