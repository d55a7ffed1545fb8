"""The cache of plans that functions and all kinds of model use."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class PlanCache(Generic[Key, Value]):
    """Keeps the plans that were used last, or objects that hold plans. Its owner does the locking.

    It holds at most `max_count`. With `cost`, a function of a key such as its number of tokens, the costs add up to
    at most `max_cost`. The latest plan always stays, whatever it costs.
    """

    def __init__(self, max_count: int, *, cost: Callable[[Key], float] | None = None, max_cost: float = 0) -> None:
        self.max_count = max_count
        self.cost = cost
        self.max_cost = max_cost
        self._plans: dict[Key, Value] = {}  # the least recently used first

    def __len__(self) -> int:
        return len(self._plans)

    def __contains__(self, key: Key) -> bool:
        return key in self._plans

    def get(self, key: Key, build: Callable[[], Value]) -> Value:
        """The plan for `key`, which `build` makes if there is none."""
        plan = self._plans.pop(key, None)
        if plan is None:
            # A plan takes its memory as it is built, so the costly ones go first. A build that fails drops no other.
            while self._plans and self._is_too_costly_with(key):
                self._drop_oldest()
            plan = build()
            while len(self._plans) >= self.max_count:
                self._drop_oldest()
        self._plans[key] = plan
        return plan

    def values(self) -> list[Value]:
        """The least recently used first."""
        return list(self._plans.values())

    def clear(self) -> None:
        self._plans = {}

    def _is_too_costly_with(self, key: Key) -> bool:
        if self.cost is None:
            return False
        return self.cost(key) + sum(map(self.cost, self._plans)) > self.max_cost

    def _drop_oldest(self) -> None:
        del self._plans[next(iter(self._plans))]
