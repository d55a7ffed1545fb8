"""Recurrent layers, against NumPy."""

import numpy as np
import pytest
from support import LAYOUTS, check, normal, variable

import ggml_cy as gg

layouts = pytest.mark.parametrize("layout", LAYOUTS)
sizes = pytest.mark.parametrize(("n_tokens", "size"), [(0, 4), (1, 1), (3, 37), (40, 32)])


@layouts
@pytest.mark.parametrize(("taps", "n_tokens", "channels"), [(1, 1, 1), (4, 0, 5), (4, 1, 600), (3, 70, 19)])
def test_ssm_conv(taps, n_tokens, channels, layout):
    x, w = normal(2, taps - 1 + n_tokens, channels), normal(channels, taps)
    expected = sum(np.float64(x[:, j : j + n_tokens]) * w[:, j] for j in range(taps))
    check(gg.ssm_conv(variable(x, layout), variable(w, layout)), expected)


def mamba_operands(n_tokens, size, per_key):
    a = -abs(normal(6, size) if per_key else normal(6))
    b, c = normal(2, n_tokens, 2, size), normal(2, n_tokens, 2, size, seed=1)
    return normal(2, 6, 21, size), normal(2, n_tokens, 6, 21), normal(2, n_tokens, 6) * 9, a, b, c


@layouts
@sizes
@pytest.mark.parametrize("per_key", [False, True])
def test_ssm_scan(n_tokens, size, per_key, layout):
    state, x, dt, a, b, c = operands = mamba_operands(n_tokens, size, per_key)
    y, last = gg.ssm_scan(*(variable(operand, layout) for operand in operands))
    expected, b, c = np.zeros(x.shape), np.repeat(b, 3, 2), np.repeat(c, 3, 2)
    for t in range(n_tokens):
        step = np.logaddexp(0, np.float64(dt[:, t]))[..., None, None]
        state = state * np.exp(step * a.reshape(6, 1, -1)) + step * x[:, t, :, :, None] * b[:, t, :, None]
        expected[:, t] = np.einsum("zhps,zhs->zhp", state, c[:, t])
    check(y, expected, max_nmse=1e-12)
    check(last, state, max_nmse=1e-12)


def delta_operands(n_tokens, size, per_key):
    heads = (2, n_tokens, 6)
    q, k = normal(2, n_tokens, 2, size), normal(2, n_tokens, 2, size, seed=1) / np.float32(2 * size**0.5)
    g = -abs(normal(*heads, size) if per_key else normal(*heads)) / 4
    return normal(2, 6, size, size), q, k, normal(*heads, size, seed=2), g, abs(normal(*heads, seed=3)) / 2


@layouts
@sizes
@pytest.mark.parametrize("per_key", [False, True])
def test_gated_delta_net(n_tokens, size, per_key, layout):
    state, q, k, v, g, beta = operands = delta_operands(n_tokens, size, per_key)
    y, last = gg.gated_delta_net(*(variable(operand, layout) for operand in operands))
    expected, q, k = np.zeros(v.shape), np.tile(q, (3, 1)), np.tile(k, (3, 1))
    for t in range(n_tokens):
        state = state * np.exp(np.float64(g[:, t])).reshape(2, 6, 1, -1)
        error = v[:, t] - np.einsum("zhvk,zhk->zhv", state, k[:, t])
        state = state + (beta[:, t, :, None] * error)[..., None] * k[:, t, :, None]
        expected[:, t] = np.einsum("zhvk,zhk->zhv", state, q[:, t]) / size**0.5
    check(y, expected, max_nmse=1e-12)
    check(last, state, max_nmse=1e-12)


@pytest.mark.parametrize(("scan", "make"), [(gg.ssm_scan, mamba_operands), (gg.gated_delta_net, delta_operands)])
def test_a_scan_gives_the_same_bits_however_it_is_cut(scan, make):
    state, *operands = make(40, 37, False)
    whole, last = gg.compute(*scan(state, *operands))
    for tokens in (slice(0, 1), slice(1, 22), slice(22, 40)):
        y, state = gg.compute(*scan(state, *(x[:, tokens] if x.ndim > 1 else x for x in operands)))
        np.testing.assert_array_equal(y, whole[:, tokens])
    np.testing.assert_array_equal(state, last)
