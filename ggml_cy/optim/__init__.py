"""Optimizers. Each builds its plans once, from a loss and the variables to train, and `step` replays them."""

from ggml_cy.optim.descent import SGD, AdamW
from ggml_cy.optim.lbfgs import LBFGS
from ggml_cy.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "AdamW", "Optimizer"]
