"""The composed array functions, indexing by arrays, and tensors of up to 8 axes, against NumPy."""

import math

import numpy as np
import pytest
from support import constant, normal, variable

import ggml_cy as gg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = np.array([0, 1e-6, 0.3, 0.999, 1, 1.001, 2.5, 30, 1e12, 1e30, np.inf], np.float32)
VALUES = {
    "s": np.concatenate([SIZES, -SIZES, np.float32([np.nan])]),
    "v": normal(7),
    "m": normal(5, 5),
    "x": normal(3, 4, 5),
    "n": (normal(3, 4, 5) * 2).astype(np.int32),
    "w": normal(2, 3, 1, 4, 2, 5),
    "e": normal(2, 0, 3),
    "i": np.array([[2, -1], [0, 1]]),
}
ELEMENTWISE = (
    "isnan isinf isfinite logical_not reciprocal log2 log10 log1p arcsin arccos arctan sinh cosh arcsinh arccosh"
)
EXPRESSIONS = [
    *(f"xp.{name}(s)" for name in [*ELEMENTWISE.split(), "arctanh"]),
    *(f"xp.{name}(s[:, None], s)" for name in ("logical_and", "logical_or", "logical_xor", "logaddexp", "hypot")),
    *["xp.tan(x)", "xp.signbit(s)", "xp.copysign(s[:, None], s)", "xp.isnan(n)", "xp.arctan(n)"],
    *(
        f"xp.{name}({given})"
        for name in ("any", "all", "count_nonzero", "prod", "var", "std")
        for given in ("x", "n, 1", "x, (0, 2), keepdims=True", "e, 1", "w, (1, 4)", "w, 5")
    ),
    *"""
    xp.var(x, -1, ddof=1); xp.cumprod(x, 2); xp.cumprod(n[0]); xp.argmin(s); xp.argmin(n, 1); xp.argmin(n > 0, 0)
    xp.sort(s); xp.sort(n, 0); xp.sort(w, 1); xp.diff(x, 2, 1); xp.diff(n > 0); xp.diff(v, 9)
    xp.searchsorted(xp.sort(s), s); xp.searchsorted(xp.sort(s), s, "right"); xp.searchsorted(xp.sort(v), x)
    xp.arange(5); xp.arange(9, 1, -3); xp.arange(0, 1, 0.3); xp.arange(3, 1); xp.linspace(1, 2, 4, endpoint=False)
    xp.eye(3); xp.eye(2, 4, 1, "int32"); xp.full((2, 3), 7); xp.full((2, 7), v); xp.zeros((2, 0)); xp.ones((1,) * 6)
    xp.full_like(n, 3); xp.zeros_like(x); xp.ones_like(n > 0); xp.tril(x); xp.triu(n, -1); xp.tril(m > 0, 1)
    xp.diag(v); xp.diag(s, -2); xp.diag(n[0], 1); xp.diag(m, 1); xp.diagonal(x, -1, 2, 0); xp.diagonal(w, 9)
    xp.meshgrid(v, s, v[:2]); xp.meshgrid(v, s, indexing="ij"); xp.broadcast_arrays(x, m[0], n[:, :1])
    xp.moveaxis(x, 0, -1); xp.moveaxis(w, (0, 4), (3, 1)); xp.split(x, 2, 1); xp.split(x, [1, -1, 9], -1)
    xp.roll(x, 7); xp.roll(x, (1, -2), (0, 2)); xp.roll(e, 1, 1); xp.roll(w, 1, (1, 3))
    xp.repeat(x, 2); xp.repeat(x, 3, 1); xp.repeat(n, [2, 0, 1], 0); xp.repeat(w, 2, 3); xp.repeat(x, 0, 2)
    xp.take_along_axis(x, xp.argsort(x, 1)[:, :2], 1); xp.take_along_axis(m, i[:1, :1], 0)
    xp.pad(x, ((0, 0), (2, 5), (1, 0)), "reflect"); xp.pad(n, 2, "edge"); xp.pad(v, (9, 1), "wrap")
    xp.pad(m, 1, "symmetric"); xp.pad(x, (1, 2), constant_values=-np.inf); xp.pad(n, 1, constant_values=4)
    xp.einsum("ij,jk", m, m); xp.einsum("bij,bkj->bik", x, x); xp.einsum("ii", m); xp.einsum("ii->i", m)
    xp.einsum("...j,jk,k->...", x, m, m[0]); xp.einsum("i,j->ji", v, m[0]); xp.einsum("abc,dbc->", n, n)
    xp.einsum("a...c,...c->a...", x[:, :1], x[0]); xp.einsum("abcdef,gdf->gabce", w, x); xp.einsum("abc,abd", e, e)
    xp.tensordot(x, m, 1); xp.tensordot(x, x, ([2, 0], [2, 0])); xp.tensordot(v, m, 0)
    x[i]; x[i, :, i]; x[:, i, i]; x[i, i[0], 1:]; x[1, :, i]; x[None, [0, 2], ..., [1, 3]]; x[:, i, ..., i]
    x[np.array([True, False, True])]; x[..., np.eye(4, 5) > 0]; x[[True, False, True], 1:, [0, 4]]; x[:, [], []]
    w[1]; w[:, ::-1, 0, 1:3]; w[..., None, 1, ::2]; w[1, i, :, 2]; w[:, i, 0, i]
    x[:, None, :, None, :]; x[None, None, i]
    w + 1; 2 / w; w * x[0, :2]; w - w[:1, :, :, :1, :, :1]; w[:, :1] * w[:1, :, :, :1, :, :1]; xp.exp(-abs(w)); w ** 2
    xp.where(w > 0, w, m[0]); (w > 0) & (w < 1); xp.clip(w, -1, 1); w.astype("float16"); w.copy(); xp.flip(w, (1, 5))
    w.transpose(5, 0, 3, 1, 4, 2); w.T; w.swapaxes(1, 4); xp.expand_dims(w, 2)
    xp.broadcast_to(w, (2, 2, 3, 3, 4, 2, 5))
    w.sum(); w.sum(1); w.mean((0, 5), keepdims=True); w.max(3); w.argmax(1); xp.cumsum(w, 3); w.sum(())
    xp.concatenate([w, w[:, :1]], 1); xp.stack([w, w], -1); xp.take(w, i, 3)
    w @ m; w @ m[0]; m[:, :2] @ w; m[0, :2] @ w; w @ w[:1, :, :, :1].swapaxes(-1, -2)
    """.strip()
    .replace("\n    ", "; ")
    .split("; "),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_against_numpy(expression):
    expected = eval(expression, {"xp": np, "np": np, **VALUES})
    for layout in ("contiguous", "transposed"):
        tensors = {name: variable(array, layout if array.ndim <= 4 else "contiguous") for name, array in VALUES.items()}
        result = eval(expression, {"xp": gg, "np": np, **tensors})
        pairs = zip(result, expected, strict=True) if isinstance(expected, list | tuple) else [(result, expected)]
        for tensor, array in pairs:
            assert tensor.shape == array.shape and tensor.numpy().dtype.kind == array.dtype.kind
            np.testing.assert_allclose(tensor.numpy(), array, rtol=2e-5, atol=0 if "(s" in expression else 1e-5)


def test_those_that_numpy_lacks():
    x, special = VALUES["x"], VALUES["s"]
    np.testing.assert_allclose(gg.erf(special), [math.erf(value) for value in special], rtol=1e-6)
    np.testing.assert_allclose(gg.rsqrt(special), 1 / np.sqrt(special), rtol=1e-6)
    np.testing.assert_allclose(gg.vecdot(x, x[0], -2), (x * x[0]).sum(-2), atol=1e-5)
    np.testing.assert_array_equal(gg.unstack(x, 1)[2], x[:, 2])
    for rows in (x * 100, np.float32([[-np.inf] * 2, [np.inf, 1]]), np.zeros((2, 0))):
        np.testing.assert_allclose(gg.logsumexp(rows, -1), np.logaddexp.reduce(rows, -1), rtol=1e-6)
    powers = np.exp(VALUES["w"])
    np.testing.assert_allclose(gg.softmax(VALUES["w"], 1), powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_indices_that_cannot_work(ctx):
    x = constant(VALUES["x"])
    np.testing.assert_array_equal(x[x > 0], VALUES["x"][VALUES["x"] > 0])
    for index, error in [
        (([0, 1], [0, 1, 2]), gg.BoundsError),
        (([0], [4]), gg.BoundsError),
        ((constant([0]), constant([4])), gg.BoundsError),  # which must not reach the next row
        (np.ones(4, bool), gg.BoundsError),
        (ctx.input(3, bool), gg.UnsupportedError),
    ]:
        with pytest.raises(error):
            x[index].numpy()
    with pytest.raises(gg.DTypeError, match="bool"):
        gg.take(x, constant([True]))


def test_values_are_computed_when_they_are_asked_for(ctx):
    v = ctx.variable([1.0, 2.0])
    y = v * 2
    assert (str(y), y.sum().item(), np.sum(y), np.max(y), np.argmax(y), np.var(y)) == ("[2. 4.]", 6, 6, 4, 1, 1)
    assert np.prod(y) == 8 and np.all(y > 1) and np.concatenate([y, y]).tolist() == [2, 4, 2, 4]
    v.numpy()[0] = 5
    assert y.numpy()[0] == 10 and isinstance(np.transpose(y), gg.Tensor)
    for lazy in (y + ctx.input(2), gg.assign(v, y)):
        assert str(lazy) == repr(lazy)
        with pytest.raises(gg.StateError, match="compute it first"):
            lazy.numpy()
    assert v.numpy().tolist() == [5, 2]


@pytest.mark.parametrize("side", [64, 512])  # a large input is read where it is
def test_an_input_that_shares_a_written_variables_memory(ctx, side):
    v, x = ctx.zeros((side, side)), ctx.input((side, side))
    assert (gg.compute(gg.assign(v, v + 1) - x, inputs={x: v.numpy()})[0] == 1).all()


def test_variables_that_share_memory(ctx):
    memory = np.arange(8, dtype=np.float32)
    even, odd, start = (ctx.from_numpy(part) for part in (memory[::2], memory[1::2], memory[:4]))
    with pytest.raises(gg.ArgumentError, match="share memory"):
        gg.compute(gg.assign(even, 9) + start)
    assert gg.compute(even + start, gg.assign(ctx.zeros(4), odd))[0].tolist() == [0, 3, 6, 9]
    assert gg.compute(gg.assign(even, odd))[0].tolist() == [1, 3, 5, 7]


def test_a_constant_leaves_through_dlpack_as_a_copy():
    fixed, changing = constant(normal(4)), variable(normal(4))
    assert not np.shares_memory(np.from_dlpack(fixed), fixed.numpy())
    assert np.shares_memory(np.from_dlpack(changing), changing.numpy())


def test_a_function_is_traced_once_for_each_signature():
    traces = []

    @gg.function(cache_size=2)
    def layer(x, weights, scale=1.0):
        traces.append(x.shape)
        return {"y": gg.where(x > 0, x, 0) @ weights["w"].T * scale, "more": (x.sum(), "text")}

    weights = {"unused": np.ones(2, bool), "w": normal(4, 5)}
    for seed, (n, scale) in enumerate([(3, 1), (3, 1), (2, 1), (3, 1), (3, 2), (2, 1)]):
        x = normal(n, 5, seed=seed).astype(np.float64)
        result = layer(x, weights, scale=scale)
        np.testing.assert_allclose(result["y"], x.clip(0) @ weights["w"].T * scale, atol=1e-5)
        assert result["more"] == (pytest.approx(x.sum(), abs=1e-5), "text")
    assert traces == [(3, 5), (2, 5), (3, 5), (2, 5)]
    assert isinstance(layer(constant(x), {"w": constant(weights["w"])})["y"], gg.Tensor) and layer.__name__ == "layer"
