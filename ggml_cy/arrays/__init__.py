"""The array functions that are composed from the core's ops. They run, and have gradients, wherever those do."""

from typing import Any, TypeAlias

from ggml_cy._core import Tensor

Operand: TypeAlias = Tensor | Any
Axes: TypeAlias = int | tuple[int, ...] | list[int] | None
FLOATS = ("f32", "f16", "bf16")
