"""Runs a sample of the list on OpenCL: of each builder, the cases that first show a value of an argument."""

import ggml_cy as gg
from ggml_cy.graphs.conformance import CASES, judge

backend, seen = gg.Backend("opencl"), set()
for case in CASES:
    features = {(case.builder, *argument) for argument in case.arguments.items()}
    if features - seen:
        seen |= features
        outcome = judge(case, backend)
        assert outcome.status != "failed", outcome
print(backend.description)
