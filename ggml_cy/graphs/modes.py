"""Whether the graph that is being built is for training. Dropout and batch norms ask, and optimizers say."""

import contextlib
import contextvars
from collections.abc import Iterator

from ggml_cy._base.checks import checked_flag
from ggml_cy._core import Tensor
from ggml_cy.arrays.random import Random

ASSUMED_INFERENCE = "(built for inference)"  # the name of a node whose layer was not told

_mode = contextvars.ContextVar[Random | bool | None]("mode", default=None)


@contextlib.contextmanager
def in_mode(mode: Random | bool) -> Iterator[None]:
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


def training(is_on: bool = True, *, seed: int | None = None) -> contextlib.AbstractContextManager[None]:
    """In a `with` block of this, `Dropout` drops and `BatchNorm` measures its batch. Elsewhere, neither does.

    An optimizer that is given a function traces it in such a block. `training(False)` turns that off for a part.
    """
    return in_mode(Random(seed) if checked_flag(is_on, "is_on") else False)


def training_random() -> Random | None:
    """None unless the graph is for training."""
    mode = _mode.get()
    return mode if isinstance(mode, Random) else None


def for_inference(result: Tensor) -> Tensor:
    """Marks the result of a layer that would train differently, so that an optimizer can tell."""
    if _mode.get() is not None:
        return result
    marked = result[None][0]  # a view of its own
    marked.name = ASSUMED_INFERENCE
    return marked
