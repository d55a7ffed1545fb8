"""Running a case on a backend, and comparing the result with the reference."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import Error
from ggml_cy._core import Backend, Graph, Tensor, type_traits
from ggml_cy.graphs.conformance.operands import Case

# The largest normalised mean squared error, as in ggml's own tests. Integers, and ops that only move values, are exact.
DEFAULT_LIMIT = 1e-7
PRODUCTS = (
    "mul_mat",
    "mul_mat_id",
    "out_prod",
    "flash_attn_ext",
    "attention_back",
    "conv_1d",
    "conv_2d",
    "conv_transpose_1d",
    "conv_transpose_2d",
)
MOVES = ("cont", "concat", "repeat", "pad", "flip", "scatter_nd", "max_rows", "min_rows")
LIMITS = {"soft_max": 1e-6} | dict.fromkeys(PRODUCTS, 5e-4) | dict.fromkeys(MOVES, 0.0)
FUSED_PRODUCT_LIMIT = 5e-3
# Cases of these ops go on with other ops.
FOLLOWED = ("mul_mat", "mul_mat_id", "norm", "rms_norm", "get_rows", "ssm_scan", "gated_delta_net", "attention_back")
VIEWS = ("view", "reshape", "permute", "transpose", "detach")


@dataclass(frozen=True)
class Outcome:
    """`op` is the one under test, and `error` its normalised mean squared error. `reason` explains an exception."""

    case: str
    op: str
    status: Literal["passed", "failed", "unsupported"]
    limit: float
    error: float | None = None
    reason: str | None = None


def steps_of(graph: Graph) -> list[Tensor]:
    return [node for node in graph.nodes if node.op not in VIEWS]


def main_op(steps: list[Tensor]) -> str:
    """The last op, unless it was only added to be fused or to convert the result."""
    names = [step.op for step in steps]
    return next((name for name in names if name in FOLLOWED), names[-1])


def limit_for(op: str, steps: list[Tensor], expected: NDArray[Any]) -> float:
    if expected.dtype.kind != "f":
        return 0.0
    if op in ("cpy", "set_rows") and type_traits(steps[-1].dtype).is_quantized:
        # Rounding may differ by one code in one place. A code is at most an eighth of the largest value.
        code = np.abs(expected).max() / (127 if steps[-1].dtype == "q8_0" else 7.5)
        return float(1.5 * code**2 / np.square(expected, dtype=np.float64).sum())
    return FUSED_PRODUCT_LIMIT if op in ("mul_mat", "mul_mat_id") and len(steps) > 1 else LIMITS.get(op, DEFAULT_LIMIT)


def distance(result: NDArray[Any], expected: NDArray[Any]) -> float:
    """Infinite where an integer, an infinity or a NaN differs."""
    is_rounded = np.isfinite(expected) & np.isfinite(result) & (expected.dtype.kind == "f")
    if not np.array_equal(result[~is_rounded], expected[~is_rounded], equal_nan=True):
        return math.inf
    ours, theirs = result[is_rounded].astype(np.float64), expected[is_rounded].astype(np.float64)
    return float(np.square(ours - theirs).sum() / max(np.square(theirs).sum(), 1e-300))


def judge(case: Case, backend: Backend, n_threads: int | None = None) -> Outcome:
    """A case is unsupported if the backend leaves any of its nodes to the CPU."""
    graph = Graph(case.build())
    steps = steps_of(graph)
    (expected,) = Graph(case.build()).plan(1, reference=True).compute()
    op = main_op(steps)
    limit = limit_for(op, steps, expected)
    if not all(map(backend.supports, steps)):
        return Outcome(str(case), op, "unsupported", limit)
    try:
        plan = graph.plan(n_threads, backend)
        (result,) = plan.compute()
    except Error as problem:
        return Outcome(str(case), op, "failed", limit, reason=str(problem))
    if set(plan.placement.values()) != {backend.name}:
        return Outcome(str(case), op, "failed", limit, reason="the plan did not use the backend that claims the case")
    error = distance(result, expected)
    if math.isinf(error):
        return Outcome(str(case), op, "failed", limit, reason="an integer, an infinity or a NaN differs")
    return Outcome(str(case), op, "passed" if error <= limit else "failed", limit, error)
