"""The cases for attention, products and recurrent layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ggml_cy._core as ops
from ggml_cy._core import Tensor
from ggml_cy.graphs.conformance.operands import FLOATS, LAYOUTS, QUANTIZED, Operands, Shape, cases

# ---- Attention


@cases(
    dtype=["f32", "f16"], pairing=["adjacent", "halves"], n_dims=[64, 20], scaling=["none", "linear", "factors", "yarn"]
)
def rope(make: Operands, dtype: str, pairing: str, n_dims: int, scaling: str) -> Tensor:
    options: dict[str, Any] = {
        "freq_scale": 0.25 if scaling in ("linear", "yarn") else 1,
        "freq_factors": make((n_dims // 2,), low=1) if scaling == "factors" else None,
        "yarn_context": 128 if scaling == "yarn" else None,
    }
    x = make((2, 5, 3, 64 if n_dims == 64 else 37), dtype, "sliced")
    return ops.rope(x, make.indices((5,), 0, 512), pairing=pairing, n_dims=n_dims, **options)


@cases(interleaved=[False, True], sections=[(4, 3, 2, 1), (2, 0, 1, 0)])
def rope_in_sections(make: Operands, interleaved: bool, sections: Shape) -> Tensor:
    x, positions = make((5, 3, 24)), make.indices((4, 5), 0, 512)
    return ops.rope(x, positions, pairing="halves", n_dims=20, sections=sections, interleaved=interleaved)


@cases(dtype=["f16"], size=[64], n_queries=[1, 23], n_keys=[9, 300], kind=["sinks"])
@cases(dtype=[*FLOATS, "q8_0", "q4_0"], size=[32], n_queries=[1, 9], n_keys=[140], kind=["ranges"])
@cases(
    dtype=["f16"], size=[20], n_queries=[1, 5], n_keys=[5, 300], kind=["plain", "causal", "mask", "alibi", "softcap"]
)
@cases(dtype=["f16"], size=[1, 80, 128, 256, 320, 576, 640], n_queries=[2], n_keys=[9], kind=["plain"])
@cases(dtype=["f16"], size=[64, 128], n_queries=[1, 23], n_keys=[210], kind=["causal", "ranges"])
@cases(dtype=["q6_k"], size=[256], n_queries=[1], n_keys=[9], kind=["plain"])
def attention(make: Operands, dtype: str, size: int, n_queries: int, n_keys: int, kind: str) -> Tensor:
    options: dict[str, Any] = {"causal": kind in ("causal", "alibi"), "max_bias": 8 * (kind == "alibi")}
    options["softcap"] = 2 * (kind == "softcap")
    if kind == "mask":
        options["mask"] = make.mask((n_queries, n_keys), "f16")
    if kind == "ranges":  # some are empty
        options["starts"] = make.indices((n_queries,), 0, n_keys // 2)
        options["positions"] = make.indices((n_queries,), n_keys // 4 if n_queries > 1 else n_keys - 2, n_keys)
    n_heads = 1 if n_keys > 200 else 2
    if kind == "sinks":
        options["sinks"] = make((3 * n_heads,), low=2)
    keys, values = make((n_heads, n_keys, size), dtype), make((n_heads, n_keys, 24 if size == 20 else size), dtype)
    return ops.attention(
        make((n_queries, 3 * n_heads, size)).swapaxes(0, 1), keys, values, scale=0.5 * size**-0.5, **options
    )


@cases(size=[20], n_keys=[9, 150], kind=["causal", "mask", "alibi", "softcap", "sinks"])
@cases(size=[136], n_keys=[9], kind=["causal"])
def attention_gradient(make: Operands, size: int, n_keys: int, kind: str) -> Tensor:
    options: dict[str, Any] = {"causal": kind in ("causal", "alibi"), "max_bias": 8 * (kind == "alibi")}
    options["softcap"] = 2 * (kind == "softcap")
    options["mask"] = make.mask((5, n_keys), "f16") if kind == "mask" else None
    options["sinks"] = make((4,), low=2) if kind == "sinks" else None
    operands = [make((4, 5, size)), make((2, n_keys, size)), make((2, n_keys, size + 4))]
    y = ops.attention(*operands, scale=0.5 * size**-0.5, **options)
    return ops.concatenate([one.flatten() for one in ops.grad((y * make(y.shape)).sum(), operands)])


@cases(dtype=["f32", "f16", "q8_0"], size=[64], chunk=[1, 21])
@cases(dtype=["f16"], size=[20, 128], chunk=[3])
def paged_attention(make: Operands, dtype: str, size: int, chunk: int) -> Tensor:
    """Three sequences. The first two share a page, and the last has a window, behind which it has no page."""
    pages = np.array([4, 1, -1, 4, 0, -1, 3, 2], np.int32)
    starts = [0, *[192] * chunk, 390]
    positions = [100, *range(250, 250 + chunk), 470]
    q, keys, values = make((3, len(starts), size)), make((1, 320, size), dtype), make((1, 320, size), dtype)
    return ops.attention(q, keys, values, starts=starts, positions=positions, pages=pages, scale=0.5 * size**-0.5)


def spoiled(make: Operands, shape: Shape, dtype: str, rows: Sequence[int]) -> Tensor:
    """Some rows begin with both infinities and NaN."""
    values = make.values(shape, dtype)
    values[..., rows, :3] = [np.inf, -np.inf, np.nan]
    return make.context.tensor(values, dtype)


@cases(dtype=["f16"], size=[64, 128], chunk=[1, 21], operand=["keys", "values"], hidden_by=["ranges"])
@cases(dtype=["f16"], size=[64], chunk=[1, 21], operand=["keys", "values"], hidden_by=["mask"])
@cases(dtype=["f32"], size=[20], chunk=[3], operand=["keys", "values"], hidden_by=["ranges", "mask"])
def attention_beside_infinity(
    make: Operands, dtype: str, size: int, chunk: int, operand: str, hidden_by: str
) -> Tensor:
    """What is not finite reaches only the queries that see it.

    It is in a stale row after the first sequence, in the last token of the second, and in a third. One query has no
    keys. The last two queries see it and are left out, because Inf and NaN may stand for each other there.
    """
    starts = np.array([0, *[128] * chunk, 5, 64, 128])
    positions = np.array([9, *range(170 - chunk, 170), 4, 70, 170])
    keys, values = (
        spoiled(make, (1, 192, size), dtype, [10, 66, 170] if name == operand else []) for name in ("keys", "values")
    )
    q, scale = make((3, len(starts), size)), 0.5 * size**-0.5
    if hidden_by == "ranges":
        return ops.attention(q, keys, values, starts=starts, positions=positions, scale=scale)[:, :-2]
    is_seen = (starts[:, None] <= np.arange(192)) & (np.arange(192) <= positions[:, None])
    is_seen[0, 11:20] = True  # so the stale row is a hole in the mask
    mask = make.context.tensor(np.where(is_seen, 0, -np.inf), "f16")
    return ops.attention(q, keys, values, mask=mask, scale=scale)[:, :-2]


@cases(size=[64, 128], n_keys=[9, 150])
def attention_to_infinity(make: Operands, size: int, n_keys: int) -> Tensor:
    """The last three queries see such values, which reach only their own columns."""
    q, keys = make((2, 7, size)), make((1, n_keys, size), "f16")
    values = spoiled(make, (1, n_keys, size), "f16", [n_keys - 3])
    return ops.attention(q, keys, values, causal=True, scale=0.1 * size**-0.5)


@cases(n_kv_batches=[1, 2])
def batched_attention(make: Operands, n_kv_batches: int) -> Tensor:
    keys, values = (make((n_kv_batches, 2, 7, 8), "f32", "transposed") for _ in range(2))
    return ops.attention(make((2, 2, 3, 8), "f16"), keys, values)


# ---- Products


@cases(dtype=[*FLOATS, *QUANTIZED], rows=[7], depth=[512], columns=[1, 9], precise=[False])
@cases(dtype=FLOATS, rows=[1, 67], depth=[1, 45], columns=[3, 65], precise=[False])
@cases(dtype=["q4_0", "q8_0"], rows=[67], depth=[96], columns=[8, 65], precise=[False, True])
@cases(dtype=["q4_0", "q8_0", "q4_k", "q5_k", "q6_k"], rows=[5], depth=[6912], columns=[1], precise=[False, True])
@cases(dtype=FLOATS, rows=[5], depth=[1784], columns=[2], precise=[False])
@cases(dtype=["f16", "q4_0"], rows=[260], depth=[192], columns=[70], precise=[False])
@cases(dtype=["q8_0"], rows=[3], depth=[2624], columns=[9], precise=[False])
@cases(dtype=FLOATS, rows=[130], depth=[33], columns=[129], precise=[False])
@cases(dtype=["f32"], rows=[3], depth=[0], columns=[2, 9], precise=[False])
def mul_mat(make: Operands, dtype: str, rows: int, depth: int, columns: int, precise: bool) -> Tensor:
    return ops.mul_mat(make((rows, depth), dtype), make((columns, depth)), precise=precise)


@cases(dtype=["f32", "f16"], column_type=["f32", "f16"], columns=[2, 33], layout=LAYOUTS)
@cases(dtype=["q5_1"], column_type=["f32", "bf16"], columns=[2, 33], layout=["sliced"])
def batched_mul_mat(make: Operands, dtype: str, column_type: str, columns: int, layout: str) -> Tensor:
    return ops.mul_mat(make((1, 2, 33, 32), dtype, layout), make((2, 2, columns, 32), column_type, layout))


@cases(dtype=["f16", "q4_0"], columns=[1, 9], factor=[1e-12, 1e8])
def mul_mat_of_extreme_columns(make: Operands, dtype: str, columns: int, factor: float) -> Tensor:
    return ops.mul_mat(make((5, 64), dtype), make.context.tensor(make.values((columns, 64), "f32") * factor))


@cases(dtype=["f32", "f16", "q4_0"], columns=[2, 9, 65])
def mul_mat_beside_infinity(make: Operands, dtype: str, columns: int) -> Tensor:
    """The last column, which pads a tile, is not finite. It is left out of the result."""
    x = spoiled(make, (columns, 96), "f32", [-1])
    return ops.mul_mat(make((5, 96), dtype), x)[:-1]


@cases(dtype=["f32", "q8_0"], columns=[1, 9], is_gated=[False, True])
def fused_mul_mat(make: Operands, dtype: str, columns: int, is_gated: bool) -> Tensor:
    x = make((columns, 64))
    gate, up = (ops.mul_mat(make((37, 64), dtype), x) + make((37,)) * 9 for _ in range(2))
    return (ops.silu(gate) * up if is_gated else ops.gelu(up)) + make((columns, 37)) * 99


@cases(dtype=["f32", "f16"], sizes=[(5, 3, 2), (33, 67, 35)])
def out_prod(make: Operands, dtype: str, sizes: Shape) -> Tensor:
    return ops.out_prod(make(sizes[:2], dtype), make((2, sizes[0], sizes[2]), dtype))


@cases(dtype=[*FLOATS, *QUANTIZED], rows=[7], tokens=[1], inputs=[1], layout=["contiguous"])
@cases(dtype=["f16", "q4_0"], rows=[67], tokens=[3, 110], inputs=[1, 3], layout=["contiguous"])
@cases(dtype=["f32"], rows=[5], tokens=[2, 12], inputs=[3], layout=LAYOUTS[1:])
def mul_mat_id(make: Operands, dtype: str, rows: int, tokens: int, inputs: int, layout: str) -> Tensor:
    """The last expert is never chosen."""
    depth = 256 if rows == 7 else 64
    experts, x = make((5, rows, depth), dtype, layout), make((tokens, inputs, depth), layout=layout)
    return ops.mul_mat_id(experts, x, make.indices((tokens, 3), 0, 4))


@cases(dtype=["f16", "q4_0"], tokens=[2, 12])
def mul_mat_id_beside_infinity(make: Operands, dtype: str, tokens: int) -> Tensor:
    """The last token is not finite, and is left out of the result. In F16 nor is the expert that none chooses."""
    experts = make.values((3, 5, 64), dtype)
    experts[0] = np.inf if dtype == "f16" else 0
    x = spoiled(make, (tokens, 64), "f32", [-1]).reshape(tokens, 1, 64)
    return ops.mul_mat_id(make.context.tensor(experts, dtype), x, make.indices((tokens, 2), 1, 3))[:-1]


@cases(dtype=["f32", "q8_0"], tokens=[1, 12])
def fused_mul_mat_id(make: Operands, dtype: str, tokens: int) -> Tensor:
    x, ids = make((tokens, 1, 64)), make.indices((tokens, 2), 0, 3)
    gate, up = (ops.add_id(ops.mul_mat_id(make((3, 37, 64), dtype), x, ids), make((3, 37)), ids) for _ in range(2))
    return ops.silu(gate) * up


@cases(dtype=["f32", "f16"], layout=LAYOUTS)
def add_id(make: Operands, dtype: str, layout: str) -> Tensor:
    return ops.add_id(make((3, 2, 37), dtype, layout), make((5, 37), dtype, layout), make.indices((3, 2), 0, 5, "i64"))


# ---- Recurrent layers


@cases(taps=[1, 4], tokens=[1, 35], layout=["contiguous", "transposed"])
def ssm_conv(make: Operands, taps: int, tokens: int, layout: str) -> Tensor:
    return ops.ssm_conv(make((2, taps - 1 + tokens, 37), layout=layout), make((37, taps), "f16", layout))


def flat(y: Tensor, state: Tensor) -> Tensor:
    return ops.concatenate([y.flatten(), state.flatten()])


@cases(size=[16, 131], tokens=[1, 18], decays_per_key=[False], layout=["contiguous"])
@cases(size=[7], tokens=[0, 3], decays_per_key=[True], layout=LAYOUTS[1:])
def ssm_scan(make: Operands, size: int, tokens: int, decays_per_key: bool, layout: str) -> Tensor:
    state, x, dt = (make(shape, layout=layout) for shape in [(2, 4, 3, size), (2, tokens, 4, 3), (2, tokens, 4)])
    rates = make.context.tensor(-make.values((4, size) if decays_per_key else (4,), "f32", low=0) / 9)
    return flat(
        *ops.ssm_scan(state, x, dt, rates, make((2, tokens, 2, size), layout=layout), make((2, tokens, 2, size)))
    )


@cases(size=[9], tokens=[1, 18], decays_per_key=[False], layout=["contiguous"])
@cases(size=[32], tokens=[2], decays_per_key=[False], layout=["contiguous"])
@cases(size=[5], tokens=[0, 3], decays_per_key=[True], layout=LAYOUTS[1:])
def gated_delta_net(make: Operands, size: int, tokens: int, decays_per_key: bool, layout: str) -> Tensor:
    heads = (2, tokens, 4)
    state, q, v = (make(shape, layout=layout) for shape in [(2, 4, size, size), (2, tokens, 2, size), (*heads, size)])
    k = make.context.tensor(make.values(q.shape, "f32") / (3 * size**0.5))
    g = make.context.tensor(-make.values((*heads, size) if decays_per_key else heads, "f32", low=0) / 9)
    return flat(*ops.gated_delta_net(state, q, k, v, g, make.context.tensor(make.values(heads, "f32", low=0) / 4)))
