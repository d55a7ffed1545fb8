"""Products with experts, against NumPy."""

import numpy as np
import pytest
from support import FLOATS, LAYOUTS, QUANTIZED, as_met_by, check, constant, normal, variable, weight

import ggml_cy as gg


def choices(n_tokens, n_chosen, n_experts):
    return np.random.default_rng(n_tokens).integers(n_experts, size=(n_tokens, n_chosen))


def product(experts, x, ids):
    return np.einsum("tumk,tuk->tum", np.float64(experts)[ids], np.broadcast_to(x, (*ids.shape, x.shape[-1])))


@pytest.mark.parametrize("dtype", FLOATS + QUANTIZED)
def test_every_weight_type(dtype, ctx):
    packed = weight(5, 37, 256, dtype=dtype)
    values, raw = packed.numpy(), packed.raw().copy()
    for n_tokens, n_inputs in [(1, 1), (7, 3), (250, 1)]:
        x, ids = as_met_by(dtype, normal(n_tokens, n_inputs, 256)), choices(n_tokens, 3, 4)
        expected = product(values, x, ids)
        for experts in (packed, gg.assign(ctx.zeros(packed.shape, dtype), packed)):
            check(gg.mul_mat_id(experts, variable(x), ids), expected, max_nmse=1e-12 if dtype in FLOATS else 2e-4)
    np.testing.assert_array_equal(packed.raw(), raw)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "depth", "n_tokens"), [(1, 1, 1), (3, 45, 9), (70, 19, 2), (4, 0, 2), (4, 5, 0)])
def test_odd_shapes_and_strides(rows, depth, n_tokens, layout):
    experts, x, ids = normal(6, rows, depth), normal(n_tokens, depth), choices(n_tokens, 2, 6)
    y = gg.mul_mat_id(*(variable(array, layout) for array in (experts, x, ids)))
    check(y, product(experts, x[:, None], ids), max_nmse=1e-12)
    biases, x = normal(6, depth), normal(n_tokens, 2, depth)
    check(gg.add_id(*(variable(array, layout) for array in (x, biases, ids))), x + biases[ids])


@pytest.mark.parametrize("dtype", ["f16", "q4_0"])
def test_gates_and_biases_are_fused_and_a_token_gives_the_same_bits_in_any_company(dtype):
    both, biases = weight(4, 2 * 35, 64, dtype=dtype), normal(2, 4, 35)
    x, ids = normal(90, 1, 64), choices(90, 2, 4)

    def gated(tokens):
        inputs, chosen = constant(x[tokens]), constant(ids[tokens])
        halves = [gg.mul_mat_id(half, inputs, chosen) for half in (both[:, :35], both[:, 35:])]
        gate, up = (gg.add_id(half, bias, chosen) for half, bias in zip(halves, biases, strict=True))
        return gg.relu(gate) * up

    expected = product(both.numpy(), x, ids) + np.concatenate(biases, -1)[ids]
    check(gated(slice(None)), np.maximum(expected[..., :35], 0) * expected[..., 35:], max_nmse=2e-4)
    plan = gg.Graph(gated(slice(None))).plan()
    assert [step.op for step in plan.profile().steps] == ["mul_mat_id"]
    for tokens in (slice(0, 1), slice(5, 8)):
        np.testing.assert_array_equal(gg.compute(gated(tokens))[0], plan.compute()[0][tokens])


@pytest.mark.parametrize("dtype", ["f32", "q8_0"])
def test_a_stack_of_constants_is_packed_for_plain_products_too(dtype):
    stack, x = weight(3, 45, 64, dtype=dtype), normal(2, 6, 5, 64)
    check(gg.mul_mat(stack, x), np.float64(x) @ np.repeat(stack.numpy(), 2, 0).swapaxes(1, 2), max_nmse=6e-5)


@pytest.mark.parametrize("bad", [-2, 3])
@pytest.mark.parametrize("reference", [False, True])
def test_an_id_out_of_range_raises(bad, reference):
    ids = [[0, bad]]
    for y in (gg.mul_mat_id(normal(3, 4, 5), normal(1, 5), ids), gg.add_id(normal(1, 2, 5), normal(3, 5), ids)):
        with pytest.raises(IndexError, match=f"id {bad} is out of range for 3 experts"):
            gg.Graph(y).plan(reference=reference).compute()


@pytest.mark.parametrize("n_tokens", [1, 40])
def test_an_id_of_minus_one_chooses_no_expert(n_tokens):
    experts, x, biases, ids = normal(3, 4, 5), normal(n_tokens, 5), normal(3, 4), [[2, -1]] * n_tokens
    expected = np.stack([x @ experts[2].T + biases[2], np.zeros((n_tokens, 4))], 1)
    check(gg.add_id(gg.mul_mat_id(constant(experts), variable(x), ids), biases, ids), expected)
