"""L-BFGS. Every vector stays in the core: Python sees only their dot products, and chooses coefficients."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count, checked_mapping, checked_non_negative
from ggml_cy._base.errors import ArgumentError, StateError
from ggml_cy._core import Backend, Context, Graph, Tensor, absolute, assign, concatenate, grad, set_rows, stack
from ggml_cy.optim.optimizer import Inputs, Optimizer
from ggml_cy.optim.parameters import Parameters

ENOUGH_DECREASE, ENOUGH_FLATTENING, MAX_TRIALS = 1e-4, 0.9, 25


class Trial(NamedTuple):
    distance: float
    loss: float
    slope: float


def between(a: Trial, b: Trial) -> float:
    """The minimum of the cubic through two trials, kept away from both; or else their middle."""
    span = b.distance - a.distance
    mixed = a.slope + b.slope - 3 * (b.loss - a.loss) / span
    square = mixed * mixed - a.slope * b.slope
    root = math.copysign(math.sqrt(square), span) if 0 <= square < math.inf else math.nan
    share = 1 - (b.slope + root - mixed) / ((b.slope - a.slope + 2 * root) or math.nan)
    return a.distance + span * (0.5 if math.isnan(share) else min(max(share, 0.1), 0.9))


def search_line(attempt: Callable[[float], Trial], start: Trial, distance: float) -> Trial:
    """A trial that meets the strong Wolfe conditions or, failing that, the best one with enough decrease."""
    best, bound = start, None
    for _ in range(MAX_TRIALS):
        trial = attempt(distance)
        has_fallen = trial.loss <= min(start.loss + ENOUGH_DECREASE * distance * start.slope, best.loss)
        if not has_fallen or not math.isfinite(trial.slope):
            bound = trial
        elif abs(trial.slope) <= -ENOUGH_FLATTENING * start.slope:
            return trial
        else:
            best, bound = trial, best if trial.slope * (distance - best.distance) >= 0 else bound
        distance = 4 * distance if bound is None else between(best, bound)
        if bound is not None and distance in (best.distance, bound.distance):
            break
    return best


class LBFGS(Optimizer):
    """Limited-memory BFGS with a line search, for smooth losses over the same inputs at every step.

    The loss is a tensor, and `step` takes a dict of its inputs. It remembers `history` steps, at two copies of the
    parameters each.
    """

    def __init__(
        self,
        loss: Tensor,
        parameters: Parameters,
        *,
        history: int = 10,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
    ) -> None:
        super().__init__(parameters)
        self._trained = self.parameters
        gradients = grad(loss, self._trained)
        self._history = checked_count(history, "history", 1, 1000)
        if not any(parameter.size for parameter in self.parameters):
            raise ArgumentError("the parameters have no elements")
        self._slots: list[int] = []  # of the remembered steps, the oldest first
        ctx, size, n_rows = Context(), sum(parameter.size for parameter in self.parameters), 2 * history + 1
        origin, direction, latest = (ctx.zeros(size) for _ in range(3))
        self._basis = basis = ctx.zeros((n_rows, size))  # steps, the changes of the gradient, and then the gradient
        distance, rows = ctx.input((), name="distance"), ctx.input(2, "i32", name="rows")
        here, gradient = (concatenate([t.flatten() for t in group]) for group in (self.parameters, gradients))

        moved, ends = origin + distance * direction, np.cumsum([parameter.size for parameter in self.parameters])
        parts = [
            moved[end - parameter.size : end].reshape(parameter.shape)
            for parameter, end in zip(self.parameters, ends, strict=True)
        ]
        targets = [
            (p, part) if p.ndim <= 4 else (p.flatten(), part.flatten())
            for p, part in zip(self.parameters, parts, strict=True)
        ]
        based = set_rows(basis, [-1], latest)
        graphs = [
            Graph(loss.copy(), (gradient * direction).sum(), effects=[assign(latest, gradient)]),
            Graph(based @ based.T, absolute(latest).max(), effects=[assign(origin, here)]),
            Graph(effects=[assign(direction, ctx.input(n_rows, name="weights") @ basis)]),
            Graph(effects=[assign(*target) for target in targets]),
            Graph(effects=[set_rows(basis, rows, stack([here - origin, latest - basis[-1]]))]),
        ]
        self._evaluate, self._settle, self._aim, self._move, self._remember = (
            graph.plan(n_threads, backend) for graph in graphs
        )

    def _weights(self, dots: NDArray[np.float64]) -> NDArray[np.float64]:
        """The two-loop recursion, on the direction's coefficients in the basis."""
        weights, shares, m = -np.eye(len(dots))[-1], [], self._history
        self._slots = [slot for slot in self._slots if dots[slot, m + slot] > 1e-10 * dots[m + slot, m + slot] > 0]
        for slot in reversed(self._slots):
            shares.append(dots[slot] @ weights / dots[slot, m + slot])
            weights[m + slot] -= shares[-1]
        for newest in self._slots[-1:]:
            weights *= dots[newest, m + newest] / dots[m + newest, m + newest]
        for slot in self._slots:
            weights[slot] += shares.pop() - dots[m + slot] @ weights / dots[slot, m + slot]
        if self._slots and not dots[-1] @ weights < 0:
            self._slots = []
            return self._weights(dots)
        return weights

    def _advance(self, inputs: Inputs, loss: float, tolerance: float) -> float | None:
        """From the point that was last evaluated, to a lower loss. None if there is none to find."""
        if set(self.parameters) != set(self._trained):
            raise StateError("parameters were frozen or unfrozen after this LBFGS was made; make a new one")
        products, steepest = self._settle.compute()
        if not (math.isfinite(loss) and np.isfinite(products).all()):
            raise StateError(f"the loss, {loss}, or its gradient is not finite, or too large to square")
        if steepest <= tolerance:
            return None
        dots = products.astype(np.float64)
        weights, tried = self._weights(dots), [0.0]
        self._aim.compute({"weights": weights})

        def attempt(distance: float) -> Trial:
            self._move.compute({"distance": distance})
            tried.append(distance)
            value, slope = self._evaluate.compute(inputs)
            return Trial(distance, value.item(), slope.item())

        first = 1.0 if self._slots else 1 / max(1.0, math.sqrt(dots[-1, -1]))
        try:
            best = search_line(attempt, Trial(0.0, loss, float(dots[-1] @ weights)), first)
        except BaseException:
            self._move.compute({"distance": 0.0})
            raise
        if best.distance != tried[-1]:
            attempt(best.distance)
        if not best.loss < loss:
            had_history, self._slots = bool(self._slots), []
            return self._advance(inputs, best.loss, tolerance) if had_history else None
        slot = min(set(range(self._history)) - set(self._slots), default=None)
        self._slots.append(self._slots.pop(0) if slot is None else slot)
        self._remember.compute({"rows": [self._slots[-1], self._history + self._slots[-1]]})
        self.n_steps += 1
        return best.loss

    def step(self, inputs: Inputs | None = None) -> float:
        with self._lock:
            loss = float(self._evaluate.compute(inputs)[0].item())
            self._advance(inputs or {}, loss, 0.0)
        return loss

    def minimize(self, inputs: Inputs | None = None, *, max_steps: int = 1000, tolerance: float = 1e-6) -> float:
        """Step until no element of the gradient exceeds `tolerance` or the loss stops falling, and return the loss."""
        given, tolerance = checked_mapping(inputs, "inputs"), checked_non_negative(tolerance, "tolerance")
        with self._lock:
            loss = float(self._evaluate.compute(given)[0].item())
            for _ in range(checked_count(max_steps, "max_steps", 0, 2**62)):
                if (lower := self._advance(given, loss, tolerance)) is None:
                    break
                loss = lower
        return loss

    def _variables(self, counters: Mapping[str, Any]) -> dict[str, Tensor]:
        return super()._variables(counters) | {"basis": self._basis}

    def _counters(self) -> dict[str, Any]:
        return super()._counters() | {"slots": self._slots}

    def _counters_fit(self, counters: Mapping[str, Any]) -> bool:
        return len(set(counters["slots"]) & set(range(self._history))) == len(counters["slots"])

    def _set_counters(self, counters: Mapping[str, Any]) -> None:
        super()._set_counters(counters)
        self._slots = counters["slots"]
