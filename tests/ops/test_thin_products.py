"""Products with a side of a few numbers, and their fusion into a larger one, as in a low-rank adapter."""

import numpy as np
import pytest
from support import LAYOUTS, nmse, normal, variable, weight

import ggml_cy as gg


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rank", "width", "n_tokens"), [(1, 32, 32), (3, 45, 33), (8, 800, 300), (13, 1601, 1100)])
def test_with_a_few_rows(rank, width, n_tokens, layout):
    down, x, narrow = normal(rank, width), normal(n_tokens, width, seed=1), normal(n_tokens, rank, seed=2)
    wide, thin = variable(x), variable(narrow, layout)
    graph = gg.Graph(wide @ variable(down, layout).T, gg.out_prod(wide, thin), gg.out_prod(thin, wide))
    results = graph.plan(1).compute()
    for result, expected in zip(results, [np.float64(x) @ down.T, narrow.T @ x, x.T @ narrow], strict=True):
        assert nmse(result, expected) < 1e-11
    assert all(map(np.array_equal, results, graph.plan(3).compute()))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "q8_0"])
@pytest.mark.parametrize("n_tokens", [1, 2, 7, 301])
def test_updates_join_their_products(n_tokens, dtype, layout):
    x, narrow, bias = variable(normal(n_tokens, 64)), variable(normal(n_tokens, 5)), variable(normal(45))
    w, up = weight(45, 64, dtype=dtype), variable(normal(45, 5), layout)

    def adapted():
        return x @ w.T + bias + narrow @ up.T

    plain, update = (x @ w.T).numpy(), narrow.numpy() @ up.numpy().T
    whole = plain + bias.numpy() + update
    cases = [
        (gg.silu(adapted()) * adapted(), whole / (1 + np.exp(-whole)) * whole, 3),  # a fused gate would lose its update
        (adapted() + x[:, :45].copy(), whole + x.numpy()[:, :45], 2),
        (adapted() + narrow @ up.T + x @ w.T, whole + update + plain, 2),
    ]
    for result, expected, n_steps in cases:
        plan = gg.Graph(result).plan()
        assert nmse(plan.compute()[0], expected) < 1e-10
        assert plan.n_steps == n_steps
