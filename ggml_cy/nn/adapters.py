"""Low-rank adapters (LoRA). While a graph is built under one, `Linear` and `Embedding` add its updates."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ggml_cy._core import Tensor


class Update(NamedTuple):
    """The weight gains `up @ down`. An embedding's `down` is transposed, to have a row for each token."""

    down: Tensor  # (rank, inputs)
    up: Tensor  # (outputs, rank), with the adapter's scale in it


@dataclass
class Adapter:
    updates: dict[str, Update]  # by the name of the weight
    replacements: dict[str, Tensor] = field(default_factory=dict)  # whole weights that stand in for the model's
    used: set[str] = field(default_factory=set)


_applied: ContextVar[Adapter | None] = ContextVar("adapter", default=None)


@contextlib.contextmanager
def applying(adapter: Adapter | None) -> Iterator[None]:
    previous = _applied.set(adapter)
    try:
        yield
    finally:
        _applied.reset(previous)


def _name_of(weight: Tensor, is_lookup: bool) -> str:
    is_tied_output = weight.name == "token_embd.weight" and not is_lookup
    return "output.weight" if is_tied_output else weight.name


def update_of(weight: Tensor, *, is_lookup: bool = False) -> Update | None:
    if not (adapter := _applied.get()):
        return None
    name = _name_of(weight, is_lookup)
    adapter.used.add(name)
    return adapter.updates.get(name)


def in_use(weight: Tensor, *, is_lookup: bool = False) -> Tensor:
    """The adapter's own version of a weight or a bias, if it has one."""
    if not (adapter := _applied.get()):
        return weight
    name = _name_of(weight, is_lookup)
    adapter.used.add(name)
    return adapter.replacements.get(name, weight)
