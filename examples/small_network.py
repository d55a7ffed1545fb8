"""Fit a two-layer classifier, store it as GGUF, and run the stored file."""

import tempfile
from pathlib import Path

import numpy as np

import ggml_cy as gg
from ggml_cy import nn

random = np.random.default_rng(0)
centres = random.standard_normal((4, 32))
labels = random.integers(4, size=1200)
points = centres[labels] + 0.3 * random.standard_normal((1200, 32))
train, test = slice(1000), slice(1000, None)

# The first layer stays random, and the second is fitted to it by least squares.
ctx = gg.Context()
hidden = nn.Linear(ctx.tensor(random.standard_normal((128, 32)) / 6, "q8_0"))
(features,) = gg.compute(gg.gelu(hidden(ctx.tensor(points[train]))))
readout = np.linalg.lstsq(features, np.eye(4)[labels[train]], rcond=None)[0].T

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "classifier.gguf"
    gg.write_gguf(path, {"hidden": hidden.weight, "readout": ctx.tensor(readout, "f16")})
    with gg.GGUF(path) as file:  # copies, because Windows cannot remove the folder while the file is mapped
        first, second = (nn.Linear(ctx.from_bytes(t.raw(), t.dtype)) for t in file.tensors.values())

x = ctx.input(points[test].shape)
(guesses,) = gg.compute(second(gg.gelu(first(x))).argmax(-1), inputs={x: points[test]})
print(f"accuracy {np.mean(guesses == labels[test]):.0%}")
