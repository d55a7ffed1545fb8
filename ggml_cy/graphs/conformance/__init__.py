"""One list of cases that judges every backend against the reference kernels."""

from ggml_cy.graphs.conformance import cases, layer_cases, logic_cases  # noqa: F401 (they fill the list)
from ggml_cy.graphs.conformance.judge import Outcome, judge
from ggml_cy.graphs.conformance.operands import CASES

__all__ = ["CASES", "Outcome", "judge"]
