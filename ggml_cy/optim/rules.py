"""The rules by which a gradient changes a parameter."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from ggml_cy._base.checks import checked_non_negative
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor, _adamw_step, _sgd_step, assign
from ggml_cy.optim.descent import Descent, Loss, Options
from ggml_cy.optim.parameters import Parameters
from ggml_cy.optim.schedules import Schedule


class SGD(Descent):
    """Gradient descent with momentum: `v = momentum * v + gradient`, then `w = w * (1 - lr * weight_decay) - lr * v`.

    For the other arguments, see `Descent`.
    """

    _settings = ("lr", "weight_decay")
    _n_numbers = 2

    def __init__(
        self,
        loss: Loss,
        parameters: Parameters,
        *,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        self.lr, self.weight_decay, self._momentum = lr, weight_decay, checked_non_negative(momentum, "momentum", 1)
        super().__init__(loss, parameters, **options)

    def _numbers(self, lr: float, settings: Mapping[str, Any], n_updates: int) -> list[float]:
        return [lr, checked_non_negative(settings["weight_decay"], "weight_decay")]

    def _state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self._momentum else ()

    def _updated(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], settings: Tensor) -> Tensor:
        if self._momentum:
            velocity = state[0].flatten()
            gradient = assign(velocity, velocity * self._momentum + gradient.flatten()).reshape(parameter.shape)
        return _sgd_step(parameter, gradient, settings)


class AdamW(Descent):
    """Adam with decoupled weight decay, with PyTorch's settings and defaults. For the rest, see `Descent`."""

    _settings = ("lr", "betas", "eps", "weight_decay")
    _n_numbers = 7

    def __init__(
        self,
        loss: Loss,
        parameters: Parameters,
        *,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        **options: Unpack[Options],
    ) -> None:
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        super().__init__(loss, parameters, **options)

    def _numbers(self, lr: float, settings: Mapping[str, Any], n_updates: int) -> list[float]:
        if not isinstance(given := settings["betas"], tuple | list) or len(given) != 2:
            raise ArgumentError(f"betas must be two numbers, got {given!r:.60}")
        betas = [float(np.float32(checked_non_negative(beta, "a beta", 1 - 1e-7))) for beta in given]  # as in the core
        boosts = [1 / (1 - beta ** (n_updates + 1)) for beta in betas]
        eps, decay = (checked_non_negative(settings[name], name) for name in ("eps", "weight_decay"))
        return [lr, *betas, eps, decay, *boosts]

    def _state_names(self) -> tuple[str, ...]:
        return "mean", "variance"

    def _updated(self, parameter: Tensor, gradient: Tensor, state: list[Tensor], settings: Tensor) -> Tensor:
        mean, variance = state
        return _adamw_step(parameter, gradient, mean, variance, settings)
