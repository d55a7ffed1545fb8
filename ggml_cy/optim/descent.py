"""Optimizers whose whole step, from the loss to the update, is one plan."""

import abc
from collections.abc import Iterable

import numpy as np

from ggml_cy._base.checks import checked_list, checked_mapping, checked_non_negative
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Backend, Context, Graph, Plan, Tensor, _adamw_step, _sgd_step, assign
from ggml_cy.optim.optimizer import Inputs, Optimizer


class Descent(Optimizer):
    def __init__(
        self,
        loss: Tensor,
        parameters: Iterable[Tensor],
        outputs: Iterable[Tensor],
        n_threads: int | None,
        backend: str | Backend,
    ) -> None:
        super().__init__(loss, parameters)
        outputs = checked_list(outputs, "outputs")
        self._settings = Context().input(len(self._current_settings()))
        writes = map(self._update, self.parameters, self._gradients)
        self.plan: Plan = Graph(self._loss, *outputs, effects=writes).plan(n_threads, backend)

    @abc.abstractmethod
    def _current_settings(self) -> list[float]: ...

    @abc.abstractmethod
    def _update(self, parameter: Tensor, gradient: Tensor) -> Tensor: ...

    def step(self, inputs: Inputs | None = None) -> float:
        with self._lock:
            loss = self.plan.compute(checked_mapping(inputs, "inputs") | {self._settings: self._current_settings()})[0]
            self.n_steps += 1
        return float(loss.item())


class SGD(Descent):
    """Gradient descent with momentum: `v = momentum * v + gradient`, then `w = w * (1 - lr * weight_decay) - lr * v`.

    `lr` and `weight_decay` may be changed between steps. Each step also computes the tensors in `outputs`, from the
    parameters before the update; read them with `numpy()`. `plan` is the `Plan` of a step.
    """

    def __init__(
        self,
        loss: Tensor,
        parameters: Iterable[Tensor],
        *,
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        outputs: Iterable[Tensor] = (),
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
    ) -> None:
        self.lr, self.weight_decay, self._momentum = lr, weight_decay, checked_non_negative(momentum, "momentum", 1)
        super().__init__(loss, parameters, outputs, n_threads, backend)

    def _current_settings(self) -> list[float]:
        return [checked_non_negative(self.lr, "lr"), checked_non_negative(self.weight_decay, "weight_decay")]

    def _update(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        if self._momentum:
            velocity = Context().zeros(parameter.size)
            gradient = assign(velocity, velocity * self._momentum + gradient.flatten()).reshape(parameter.shape)
        return _sgd_step(parameter, gradient, self._settings)


class AdamW(Descent):
    """Adam with decoupled weight decay, with PyTorch's arguments and defaults.

    `lr`, `betas`, `eps` and `weight_decay` may be changed between steps. For `outputs` and `plan`, see `SGD`.
    """

    def __init__(
        self,
        loss: Tensor,
        parameters: Iterable[Tensor],
        *,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        outputs: Iterable[Tensor] = (),
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
    ) -> None:
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        super().__init__(loss, parameters, outputs, n_threads, backend)

    def _current_settings(self) -> list[float]:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ArgumentError(f"betas must be two numbers, got {self.betas!r:.60}")
        betas = [
            float(np.float32(checked_non_negative(beta, "a beta", 1 - 1e-7))) for beta in self.betas
        ]  # as the core has them
        boosts = [1 / (1 - beta ** (self.n_steps + 1)) for beta in betas]
        return [
            checked_non_negative(self.lr, "lr"),
            *betas,
            checked_non_negative(self.eps, "eps"),
            checked_non_negative(self.weight_decay, "weight_decay"),
            *boosts,
        ]

    def _update(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        mean, variance = (Context().zeros(parameter.shape) for _ in range(2))
        return _adamw_step(parameter, gradient, mean, variance, self._settings)
