"""Moved to `checkpoints.steps`."""

from ggml_cy.models.checkpoints.steps import CHECKPOINT_ACTIVATIONS

__all__ = ["CHECKPOINT_ACTIVATIONS"]
