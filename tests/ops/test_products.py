import numpy as np
import pytest
from support import FLOATS, LAYOUTS, QUANTIZED, as_met_by, check, constant, normal, variable, weight

import ggml_cy as gg
from ggml_cy._core import _keep_in_place

EXACT = 1e-12
ROUNDED = 6e-5  # quantized weights meet activations that were rounded to 8 bits


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((5, 7), (7,)),
        ((7,), (7, 3)),
        ((37, 301), (301, 67)),
        ((203, 19), (19, 33)),
        ((2, 129), (129, 300)),
        ((3, 5, 7), (7, 4)),
        ((5, 7), (3, 7, 4)),
        ((7,), (3, 7, 4)),
        ((3, 5, 7), (7,)),
        ((2, 1, 15, 7), (3, 7, 14)),
        ((0, 7), (7, 3)),
        ((4, 0), (0, 3)),
        ((4, 7), (7, 0)),
        ((0, 2, 3), (3, 2)),
    ],
)
def test_matmul_means_what_numpy_means(left, right, layout):
    a, b = normal(*left), normal(*right, seed=1)
    expected = np.float64(a) @ b
    for pair in [(variable(a, layout), variable(b, layout)), (variable(a, layout), constant(b)), (a, variable(b))]:
        check(pair[0] @ pair[1], expected, max_nmse=EXACT)


@pytest.mark.parametrize("dtype", FLOATS + QUANTIZED)
def test_every_weight_type(dtype, ctx):
    limit = EXACT if dtype in FLOATS else ROUNDED
    for n_rows, n_columns in [(37, 1), (64, 2), (33, 7), (5, 23), (70, 205)]:
        packed, x = weight(n_rows, 512, dtype=dtype), normal(n_columns, 512, seed=1)
        check(gg.mul_mat(packed, variable(x, "sliced"), precise=True), np.float64(x) @ packed.numpy().T, max_nmse=1e-9)
        x = as_met_by(dtype, x)
        expected = np.float64(x) @ packed.numpy().T
        unpacked = gg.assign(ctx.zeros(packed.shape, dtype), packed)
        for w in (packed, unpacked):
            check(variable(x, "sliced") @ w.T, expected, max_nmse=limit)
        check(packed @ variable(x.T), expected.T, max_nmse=limit)
    check(variable(x[:0]) @ packed.T, expected[:0])


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_any_bytes_give_the_exact_integer_product(dtype, ctx):
    """Whole activations that reach 127 in every run are not rounded, so nothing hides a wrong or saturated code."""
    random, size = np.random.default_rng(0), gg.type_traits(dtype).type_size
    blocks = np.concatenate(
        [np.full((1, size), byte, np.uint8) for byte in (0, 0x7F, 0x80, 0xFF)]
        + [random.integers(256, size=(900, size), dtype=np.uint8)]
    )
    with np.errstate(invalid="ignore"):
        blocks = blocks[abs(gg.dequantize(blocks, dtype)).max(1) < 1e8]
    w = ctx.from_bytes(blocks, dtype)
    x = random.integers(-127, 128, (6, w.shape[1])).astype(np.float32)
    x[:, ::32], x[0], x[1] = 127, 127, -127
    for columns in (x[:1], x):
        (result,) = gg.compute(columns @ w.T)
        decoded = np.float64(w.numpy())
        assert (abs(result - columns @ decoded.T) <= 1e-5 * 127 * abs(decoded).sum(1) + 1e-30).all()


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("tails", [3, 1000])
def test_activations_are_rounded_no_more_than_ggml_rounds_them(dtype, tails):
    """It has one scale for each block of the type's `vec_dot_type`."""
    w, x = weight(64, 1024, dtype=dtype), np.float32(np.random.default_rng(0).standard_t(tails, (40, 1024)))
    blocks = x.reshape(-1, gg.type_traits(gg.type_traits(dtype).vec_dot_type).block_size)
    scales = abs(blocks).max(1, keepdims=True) / 127
    rounded = (np.rint(blocks / scales) * scales).reshape(x.shape) if blocks.shape[1] > 1 else x
    exact, theirs = (np.float64(one) @ w.numpy().T for one in (x, rounded))
    (ours,) = gg.compute(x @ w.T)
    assert np.linalg.norm(ours - exact) <= 1.001 * np.linalg.norm(theirs - exact) + 1e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", ["q8_0", "q4_k", "q6_k", "iq4_xs"])
def test_activations_of_any_size(dtype):
    w, x = weight(35, 512, dtype=dtype), normal(1, 512)
    powers = np.float32(2.0 ** np.arange(-90, 101, 5))[:, None]
    (scaled,), (plain,) = gg.compute((x * powers) @ w.T), gg.compute(x @ w.T)
    np.testing.assert_array_equal(scaled, plain * powers)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0", "q4_k", "q6_k"])
def test_nan_reaches_its_own_column_only(dtype):
    x = normal(4, 256)
    x[1, 100], x[2, 3], x[3] = np.nan, np.inf, 0
    (result,) = gg.compute(x @ constant(normal(9, 256), dtype).T)
    assert np.isfinite(result).all(1).tolist() == [True, False, False, True]
    assert np.isnan(result[1]).all() and not result[3].any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ggml_spellings(layout):
    w, x = normal(2, 9, 33), normal(6, 5, 33)
    check(gg.mul_mat(variable(w, layout), variable(x, layout)), x @ w.repeat(3, 0).swapaxes(1, 2), max_nmse=EXACT)
    for k in (0, 1, 45):
        a, b = normal(2, k, 35), normal(2, k, 13)
        check(gg.out_prod(variable(a, layout), variable(b, layout)), b.swapaxes(1, 2) @ a, max_nmse=EXACT)
    blocks, b = constant(normal(5, 64), "q8_0"), normal(5, 13)
    check(gg.out_prod(blocks, variable(b, layout)), b.T @ blocks.numpy(), max_nmse=EXACT)
    halves = np.float16(w)
    check(
        variable(np.float16(x[0]), layout) @ variable(halves[0], layout).T,
        np.float64(np.float16(x[0])) @ halves[0].T,
        max_nmse=EXACT,
    )


@pytest.mark.parametrize("dtype", ["f32", "q4_0"])
@pytest.mark.parametrize("n_columns", [1, 29])
def test_fused_chains(dtype, n_columns):
    x, bias, residual = normal(2, n_columns, 64), normal(45), normal(2, n_columns, 45)
    gate, up, other = (constant(normal(45, 64, seed=seed) / 8, dtype) for seed in range(3))
    g, u, o = (np.float64(x) @ w.numpy().T for w in (gate, up, other))
    t, b, r = variable(x), constant(bias), variable(residual)
    chains = [
        (r + gg.tanh(t @ up.T + b), residual + np.tanh(u + bias), 1),
        (gg.relu(t @ gate.T + b) * (t @ up.T + b) + r, np.maximum(g + bias, 0) * (u + bias) + residual, 1),
        (gg.glu(t @ gate.T, t @ up.T), g / (1 + np.exp(-g)) * u, 1),
        (gg.tanh(t @ up.T + r) + b, np.tanh(u + residual) + bias, 2),
        (gg.tanh(gg.relu(t @ up.T)), np.tanh(np.maximum(u, 0)), 2),
        (gg.concatenate([t @ gate.T + b, t @ up.T, t @ other.T]), np.concatenate([g + bias, u, o]), 3),
    ]
    for tensor, expected, n_steps in chains:
        check(tensor, expected, max_nmse=EXACT if dtype == "f32" else 2 * ROUNDED)
        assert gg.Graph(tensor).plan().n_steps == n_steps


def test_a_value_that_is_needed_twice_is_not_fused_away():
    x, w = normal(3, 8), normal(5, 8)
    product = variable(x) @ constant(w).T
    check(gg.relu(product) + product, np.maximum(x @ w.T, 0) + x @ w.T)
    np.testing.assert_allclose(gg.compute(gg.relu(product), product)[1], x @ w.T, atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f32", "q4_0"])
def test_variable_weights_that_meet_several_blocks_of_columns(dtype, layout, ctx):
    w, x = ctx.variable(normal(37, 96), dtype), normal(401, 96)
    check(gg.mul_mat(w, variable(x, layout)), np.float64(x) @ w.numpy().T, max_nmse=1e-12 if dtype == "f32" else 1e-4)
    check(variable(x, layout).sum(0), x.sum(0, np.float64), tolerance=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_too_deep_to_pack_at_once(layout):
    w, x = normal(35, 70_001), normal(3, 70_001)
    for weights in (variable(w, layout), constant(w)):
        check(gg.mul_mat(weights, x), np.float64(x) @ w.T, max_nmse=1e-10)


@pytest.mark.parametrize("dtype", [*FLOATS, *QUANTIZED])
def test_a_row_of_activations_gives_the_same_bits_in_any_company(dtype):
    depth = 2304 + 37 * (dtype in FLOATS)
    weights, x = weight(35, depth, dtype=dtype), normal(203, depth, seed=1)
    for precise in (False, True):
        (together,) = gg.compute(gg.mul_mat(weights, x, precise=precise))
        for part in (slice(0, 1), slice(5, 7), slice(9, 24), slice(202, 203)):
            np.testing.assert_array_equal(gg.compute(gg.mul_mat(weights, x[part], precise=precise))[0], together[part])


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", *QUANTIZED])
def test_weights_that_stay_in_place_give_the_same_bits(dtype):
    packed, in_place = (weight(70, 768, dtype=dtype) for _ in range(2))
    _keep_in_place(in_place)
    for n_columns, precise in [(1, False), (1, True), (2, False), (13, False), (200, False)]:
        x = normal(n_columns, 768)
        expected, actual = gg.compute(*(gg.mul_mat(w, x, precise=precise) for w in (packed, in_place)))
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "q4_0", "q5_1", "q6_k"])
def test_large_packed_weights_are_read_back_whole(ctx, dtype):
    """That takes several steps, which end within rows."""
    depth = 2304 + 37 * (dtype in FLOATS)
    raw = np.tile(weight(301, depth, dtype=dtype).raw(), (3, 1))
    views = [lambda w: [w], lambda w: [w.reshape(3, 301, depth)], lambda w: [w[500:], w[:500]]]
    views += [lambda w: [w[:500], w[100:503]]]  # these add up to the whole, but do not cover it
    if dtype in FLOATS:
        views += [lambda w: [w.T]]
    for view in views:
        weights = ctx.from_bytes(raw, dtype)
        gg.Graph(*(gg.mul_mat(part, ctx.input((*part.shape[:-2], 1, part.shape[-1]))) for part in view(weights))).plan(
            1
        )
        for _ in range(2):
            assert np.array_equal(weights.raw(), raw)


@pytest.mark.parametrize("depth", [1, 31, 33, 64, 289, 1100])
@pytest.mark.parametrize("n_columns", [1, 5, 13, 37])
def test_bf16_weights_keep_every_bit_of_the_activations_or_round_them_to_nearest(ctx, depth, n_columns):
    """Each row of weights picks one activation, so nothing is rounded in a sum."""
    random = np.random.default_rng(depth)
    picks = random.integers(depth, size=45)
    picks[-1] = depth - 1
    x = (random.standard_normal((n_columns, depth)) * 10.0 ** random.integers(-20, 20, depth)).astype(np.float32)
    rows = np.eye(depth)[picks]
    constant, variable = ctx.tensor(rows, dtype="bf16"), ctx.variable(rows, dtype="bf16")
    for weights in (constant, variable, ctx.tensor(rows.T, dtype="bf16").T):
        (result,) = gg.Graph(gg.mul_mat(weights, ctx.variable(x))).plan(2).compute()
        assert any(np.array_equal(result, met[:, picks]) for met in (x, as_met_by("bf16", x)))
        (result,) = gg.compute(gg.mul_mat(weights, ctx.variable(x), precise=True))
        np.testing.assert_allclose(result, x[:, picks], rtol=2**-16)
    np.testing.assert_array_equal(gg.Graph(gg.cast(constant, "f32")).plan().compute()[0], rows)


@pytest.mark.parametrize("shape", [(9,), (1, 1), (2, 3, 9, 70)])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit_diagonal", [False, True])
def test_solve_triangular(shape, lower, unit_diagonal):
    n = shape[-2:][0]
    a, b = normal(*shape[:-2], n, n) / 4 + 2 * np.eye(n, dtype=np.float32), normal(*shape)
    read = np.tril(a) if lower else np.triu(a)
    expected = np.linalg.solve(np.where(np.eye(n) * unit_diagonal, 1, read).astype(float), b)
    check(gg.solve_triangular(variable(a.mT.copy()).mT, b, lower=lower, unit_diagonal=unit_diagonal), expected)
