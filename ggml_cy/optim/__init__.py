"""Optimizers. Each builds its plans once, from a loss and the variables to train, and `step` replays them."""

from ggml_cy.optim._descent import SGD, AdamW
from ggml_cy.optim._lbfgs import LBFGS
from ggml_cy.optim._optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "AdamW", "Optimizer"]
