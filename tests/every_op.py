"""A graph with every op that Python can make. Run as a script, it writes the fixture of the present format version.

A fixture of a released version is never written again: it is how we know that its files still open.
"""

from pathlib import Path

import numpy as np
from support import normal, variable

import ggml_cy as gg
from ggml_cy import _core
from ggml_cy.graphs.conformance.cases import FUNCTIONS

FIXTURES = Path(__file__).parent / "fixtures"
INPUTS = {"x": np.cos(np.arange(192, dtype=np.float32)).reshape(1, 2, 3, 32), "rows": [2, 0, -1]}


def build():
    ctx = gg.Context()
    x, rows = ctx.input((1, 2, 3, 32), name="x"), ctx.input(3, "i32", name="rows")
    w, filters = ctx.tensor(normal(4, 32), "q4_0", name="w"), ctx.tensor(normal(2, 2, 2, 3), "f16")
    small, strided = x[0, :, :, :4], variable(normal(3, 4), "sliced")
    size, pooled = small * small + 1, gg.max_pool_2d(small, 2, padding=1)
    parameter, *moments = (ctx.variable(abs(normal(3, 4, seed=i)), name=f"state {i}") for i in range(3))
    choices, heads, state = [[0], [1], [1]], size.swapaxes(0, 1)[None] / 4, ctx.tensor(normal(1, 2, 4, 4))
    wide = ctx.tensor(np.arange(12).reshape(2, 1, 3, 1, 2), "u16")
    outputs = {
        name: getattr(gg, name)(size) for name in [*FUNCTIONS, "layer_norm", "rms_norm", "l2_norm", "log_softmax"]
    }
    outputs |= {
        name: getattr(gg, name)(size, strided) for name in ("subtract", "divide", "power", "maximum", "minimum")
    }
    outputs |= {
        name: getattr(gg, name)(small, -1) for name in ("sum", "mean", "max", "min", "argmax", "cumsum", "flip")
    }
    outputs |= {
        f"glu {name}": gg.glu(small, activation=name) for name in ("silu", "relu", "gelu", "gelu_erf", "gelu_quick")
    }
    outputs |= {
        "scale": gg.grad(small.mean() * small.sum(), [small])[0],
        "clip": gg.clip(small, -0.5, 0.25),
        "argsort": gg.argsort(small, descending=True),
        "top_k": gg.top_k(small, 2),
        "group_norm": gg.group_norm(x, 2, eps=0.5)[..., :2],
        "softmax": gg.softmax(gg.causal_mask(small, 1), mask=strided, scale=0.5, max_bias=8),
        "rope": gg.rope(small, rows[:2], pairing="halves", freq_scale=0.5, yarn_context=16, freq_factors=[1, 2]),
        "attention": gg.attention(small, small, size, causal=True, softcap=3, max_bias=4),
        "mul_mat": gg.mul_mat(w, x, precise=True),
        "out_prod": gg.out_prod(strided.T, small.swapaxes(1, 2)),
        "conv_1d": gg.conv_1d(small[:, :2], filters[0], padding=[(1, 2)], dilation=2),
        "conv_2d": gg.conv_2d(small, filters[:, :1], stride=(1, 2), groups=2),
        "conv_transpose_1d": gg.conv_transpose_1d(small[:, :2], filters[0], stride=2),
        "conv_transpose_2d": gg.conv_transpose_2d(small, filters, padding=(0, 1)),
        "im2col": gg.im2col(small, (2, 3), dtype="f16"),
        "pool_1d": gg.avg_pool_1d(small, 3, padding=1, count_padding=False),
        "pool_back": gg.grad((pooled * pooled).sum(), [small])[0],
        "upscale": gg.interpolate(small, (2, 7), mode="bilinear", align_corners=True),
        "copies": gg.pad(gg.tile(gg.concatenate([small, size], 1), (1, 2)), (1, 0))[1].copy().astype("bf16"),
        "get_rows": gg.get_rows(w, rows)[:, :3],
        "set_rows": gg.set_rows(ctx.zeros((4, 4), "f16", name="cache"), rows, gg.stop_gradient(small[0])),
        "scatter_nd": gg.scatter_nd(wide, rows[:, None], np.full((3, 1, 3, 1, 2), 5, np.uint16), reduce="sub"),
        "swiglu_oai": gg.swiglu_oai(small, size, limit=0.5),
        "sinks": gg.attention(small, small, size, sinks=[1, 2]),
        "sections": gg.rope(small, np.arange(8).reshape(4, 2), pairing="halves", sections=(1, 1, 0, 0)),
        "experts": gg.add_id(gg.mul_mat_id(small, strided, choices), size[:, 0, :3], choices),
        "solve_tri": gg.solve_triangular(small[0, :, :3], size[0], unit_diagonal=True),
        "ssm_conv": gg.ssm_conv(small, size[0, :2].T),
        "ssm_scan": gg.ssm_scan(state, heads, heads[..., 0], [-1.0, -2.0], heads, heads)[0],
        "gated_delta_net": gg.gated_delta_net(state, heads, heads, heads, -heads, heads[..., 0])[1],
        "where": gg.where(small < strided, small // size, gg.arctan2(small % size, strided)),
        "bits": ((rows & 6) | (rows << 2) ^ (rows >> 1))[None] + (ctx.tensor([True, False, True]) != (wide.sum() > 3)),
        "wide": gg.exp(wide.swapaxes(0, 4)),
        "random": _core._random_uniform(rows[0], (2, 3), 1, 2**32 - 1),
        "attention_back": gg.grad(gg.attention(small, small, size, causal=True, softcap=3).max(), [size])[0],
        "out_prod_id": gg.grad(gg.square(gg.mul_mat_id(small, strided, choices)).sum(), [small])[0],
        "ssm_scan_back": gg.grad(
            gg.ssm_scan(state, heads, heads[..., 0], [-1.0, -2.0], heads, heads)[0].sum(), [heads]
        )[0],
        "delta_back": gg.grad(gg.gated_delta_net(state, heads, heads, heads, -heads, heads[..., 0])[1].sum(), [heads])[
            0
        ],
        "opt_step": _core._adamw_step(parameter, small[1], *moments, ctx.tensor([0.1, 0.9, 0.99, 0.01, 0.1, 2, 3])),
    }
    for name, output in outputs.items():
        output.name = name
    return gg.Graph(*outputs.values())


if __name__ == "__main__":
    graph, stem = build(), FIXTURES / f"graph-v{_core._GRAPH_FORMAT_VERSION}"
    graph.save(stem.with_suffix(".gguf"))
    results = graph.plan(reference=True).compute(INPUTS)
    np.savez_compressed(stem, **{output.name: result for output, result in zip(graph.outputs, results, strict=True)})
