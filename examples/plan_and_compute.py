"""Build a graph once, plan it once, and compute it for many inputs."""

import numpy as np

import ggml_cy as gg

random = np.random.default_rng(0)
weights, bias = random.standard_normal((64, 256)) / 16, np.ones(64, np.float32)

with gg.Context() as ctx:
    w = ctx.tensor(weights, dtype="q8_0")  # a constant: copied and quantized
    b = ctx.from_numpy(bias)  # a variable: shares the array
    x = ctx.input((8, 256), name="x")  # an input: filled at each compute

y = gg.relu(x @ w.T + b)  # nothing is computed yet
plan = gg.Graph(y).plan(n_threads=2)
print(plan)  # one step: the bias and the activation are fused into the product

for _ in range(3):
    batch = random.standard_normal((8, 256))
    (out,) = plan.compute({x: batch})
    print("matches NumPy:", np.allclose(out, np.maximum(batch @ weights.T + bias, 0), atol=0.05))
    bias += 1  # the next compute sees this

print(plan.profile({x: batch}))
