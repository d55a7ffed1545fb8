"""The branches that a module takes on its sizes.

Export supposes that a dynamic size is 2 or more. So it answers `if x.shape[0] == 1` by itself, and keeps no record.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import sympy
import torch

# Their tests for a size of 1 only choose between ways to the same values.
HARMLESS = ("torch.", "transformers.integrations.sdpa_attention.", "transformers.masking_utils.")


def _asking_module() -> str:
    """The name of the nearest caller's module, other than this one and that of PyTorch's symbolic numbers."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "torch"):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "") if frame else ""


@contextlib.contextmanager
def recorded_branches() -> Iterator[list[Any]]:
    """Collects a SymPy expression for each branch, which is true of the sizes that take the same side."""
    conditions: list[Any] = []
    decide: Any = torch.SymBool.__bool__

    def record(question: torch.SymBool) -> bool:
        answer = decide(question)
        if not f"{_asking_module()}.".startswith(HARMLESS):
            conditions.append(question.node.expr if answer else sympy.Not(question.node.expr))
        return answer

    with mock.patch.object(torch.SymBool, "__bool__", record):
        yield conditions
