"""Writes starting points for the fuzzers into a folder: the small cases of the conformance list, and plain GGUF."""

import sys
from pathlib import Path

import numpy as np

import ggml_cy as gg
from ggml_cy.graphs.conformance import CASES

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for number, case in enumerate(CASES):
    graph = gg.Graph(case.build())
    if sum(leaf.nbytes for leaf in graph.leaves) < 10_000:
        graph.save(folder / f"case-{number}.gguf")

ctx, values = gg.Context(), np.linspace(-1, 1, 512)
x = gg.rms_norm(ctx.input((2, 32))) * values[:32]
gate, up = (x @ ctx.tensor(values.reshape(16, 32), dtype).T + values[:16] for dtype in ("q4_0", "f16"))
image = gg.conv_2d(ctx.input((16, 6, 6)), np.resize(values, (2, 16, 3, 3)), padding=1)
gg.Graph(gg.silu(gate) * up + 1, gg.max_pool_2d(gg.relu(image + values[:2, None, None]), 2)).save(folder / "fused.gguf")

metadata = {"text": "é", "nested": [[1, 2], [["a"], []]], "flags": [True], "general.alignment": 16}
metadata |= {code: np.ones(2, code) for code in ("u1", "i2", "u8", "f4", "f8")}
for dtype in ("f32", "bf16", "i64", "q4_k", "iq4_xs", "tq1_0", "mxfp4"):
    gg.write_gguf(folder / f"{dtype}.gguf", {"a": ctx.tensor(values[:256], dtype), "empty": np.ones((0, 3))}, metadata)
