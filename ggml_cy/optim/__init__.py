"""Optimizers. Each builds its plans once, from a loss and the variables to train, and `step` replays them."""

from ggml_cy.optim.descent import Descent
from ggml_cy.optim.lbfgs import LBFGS
from ggml_cy.optim.optimizer import Optimizer
from ggml_cy.optim.rules import SGD, AdamW
from ggml_cy.optim.schedules import cosine, linear

__all__ = ["LBFGS", "SGD", "AdamW", "Descent", "Optimizer", "cosine", "linear"]
