"""One list of cases that judges every backend against the reference kernels."""

from ggml_cy._conformance.cases import CASES
from ggml_cy._conformance.judge import Outcome, judge

__all__ = ["CASES", "Outcome", "judge"]
