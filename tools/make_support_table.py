"""Prints the table of docs/backends.md, given the name of a GPU backend. BLAS must be in the build too."""

import collections
import sys

import ggml_cy as gg
from ggml_cy.graphs.conformance import CASES
from ggml_cy.graphs.conformance.judge import main_op, steps_of


def table(gpu: str) -> str:
    backends = [gg.Backend(name) for name in (gpu, "blas")]
    counts: dict[str, list[int]] = collections.defaultdict(lambda: [0, 0, 0])
    for case in CASES:
        steps = steps_of(gg.Graph(case.build()))
        for column, counted in enumerate([True, *(all(map(backend.supports, steps)) for backend in backends)]):
            counts[main_op(steps)][column] += counted
    whole = [op for op, (n_cases, on_gpus, on_blas) in counts.items() if on_gpus == n_cases and not on_blas]
    groups = [[op] for op in sorted(counts) if op not in whole] + [sorted(whole)]
    lines = ["| Ops | Cases | CUDA, Metal, OpenCL, SYCL | BLAS |", "|---|--:|--:|--:|"]
    for label, ops in [*((", ".join(f"`{op}`" for op in ops), ops) for ops in groups), ("All", list(counts))]:
        lines.append(f"| {label} | {' | '.join(str(sum(counts[op][i] for op in ops)) for i in range(3))} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(sys.argv[1]))
