import numpy as np
import pytest
from support import LAYOUTS, SHAPES, check, constant, normal, variable

import ggml_cy as gg

layouts = pytest.mark.parametrize("layout", LAYOUTS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SLOPES = np.array([1 / 4, 1 / 16, 1 / 64, 1 / 256, 1 / 2, 1 / 8])[:, None, None]  # ALiBi's, for six heads


def softmax(x, axis=-1):
    weights = np.exp(np.float64(x) - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


@layouts
def test_norms(layout):
    for shape in SHAPES[1:]:
        x, weight, bias = normal(*shape) + 3, normal(shape[-1]), normal(shape[-1], seed=1)
        t, x = variable(x, layout), np.float64(x)
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        check(gg.layer_norm(t), standard)
        check(gg.layer_norm(t, weight, bias), standard * weight + bias, tolerance=5e-6)
        check((gg.layer_norm(t) + bias) * weight, (standard + bias) * weight, tolerance=5e-6)
        check(gg.rms_norm(t, weight, eps=0.1), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * weight)
        check(gg.l2_norm(t), x / np.linalg.norm(x, axis=-1, keepdims=True))
    check(gg.rms_norm(np.float32([3e25, -3e25])), [1.0, -1.0])


@layouts
def test_softmax(layout):
    for shape in SHAPES[1:]:
        x = 30 * normal(*shape)
        for axis in range(len(shape)):
            check(gg.softmax(variable(x, layout), axis), softmax(x, axis))
    x, distance = normal(2, 6, 5, 19), np.float32(np.arange(19) - np.arange(14, 19)[:, None])
    mask = np.where(distance > 0, -np.inf, distance)
    check(
        gg.softmax(variable(x, layout), mask=distance <= 0, scale=0.3),
        softmax(np.where(distance <= 0, 0.3 * x, -np.inf)),
    )
    check(
        gg.softmax(variable(x, layout), mask=variable(np.float16(mask), layout), max_bias=8), softmax(x + SLOPES * mask)
    )
    check(gg.causal_mask(variable(x, layout), 14), np.where(distance <= 0, x, -np.inf))
    check(gg.softmax(np.float32([[1, np.nan], [-np.inf, 0]])), [[np.nan, np.nan], [0, 1]])


@layouts
def test_rows_of_several_laps(layout):
    x = normal(2, 600_011) + np.linspace(0, 9, 600_011, dtype=np.float32)
    x[1] = x[1, ::-1]
    t, weight, x = variable(x, layout), normal(600_011), np.float64(x)
    check(gg.softmax(t), softmax(x), max_nmse=1e-11)
    check(gg.softmax(t, mask=variable(weight[None], layout), scale=0.5), softmax(x / 2 + weight), max_nmse=1e-11)
    check(gg.log_softmax(t), np.log(softmax(x)), max_nmse=1e-11)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    check(gg.layer_norm(t, weight, -weight), (standard - 1) * weight, max_nmse=1e-11)
    check(gg.l2_norm(variable(np.float16(x), layout)), x / np.linalg.norm(x, axis=-1, keepdims=True), max_nmse=1e-6)
    check(gg.max_pool_1d(t, 2), np.maximum(x[:, :-1:2], x[:, 1::2]), tolerance=0)


def rotated(x, positions, frequencies, pairing, gain=1.0):
    n, x = 2 * len(frequencies), np.float64(x)
    first, second = (slice(0, n, 2), slice(1, n, 2)) if pairing == "adjacent" else (slice(n // 2), slice(n // 2, n))
    turned = (x[..., first] + 1j * x[..., second]) * gain * np.exp(1j * np.outer(positions, frequencies))[:, None]
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


@layouts
@pytest.mark.parametrize("pairing", ["adjacent", "halves"])
def test_rope(layout, pairing):
    positions = np.array([0, 5, 3, 100000, -2])
    for shape, n_dims in [((5, 3, 64), 64), ((2, 5, 3, 45), 38), ((5, 0, 8), 8)]:
        x, factors = normal(*shape), 1 + abs(normal(n_dims // 2))
        frequencies = 500.0 ** (-np.arange(0, n_dims, 2) / n_dims)
        t, places, options = (
            variable(x, layout),
            variable(positions, layout),
            {"pairing": pairing, "n_dims": n_dims, "freq_base": 500},
        )
        once = rotated(x, positions, frequencies, pairing)
        check(gg.rope(t, places, **options), once)
        check(gg.rope(gg.rope(t, places, **options), places, **options), rotated(once, positions, frequencies, pairing))
        check(
            gg.rope(t, places, freq_scale=0.25, freq_factors=factors, **options),
            rotated(x, positions, frequencies / factors / 4, pairing),
        )

        low, high = (n_dims * np.log(2048 / (2 * np.pi * turns)) / (2 * np.log(500)) for turns in (32, 1))
        slowed = np.interp(np.arange(n_dims // 2), [np.floor(low), np.ceil(high)], [0, 1])
        expected = rotated(x, positions % 9, frequencies * (1 - 0.75 * slowed), pairing, 1 + 0.1 * np.log(4))
        check(gg.rope(t, positions % 9, freq_scale=0.25, yarn_context=2048, **options), expected)


def attended(q, k, v, bias=0.0, softcap=0):
    if q.ndim > 2:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = np.float64(q) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return np.nan_to_num(softmax((softcap * np.tanh(scores / softcap) if softcap else scores) + bias)) @ v


def hidden_unless(visible):
    return np.where(visible, 0, -np.inf)


@layouts
@pytest.mark.parametrize(
    ("n_queries", "n_keys"), [(1, 1), (1, 700), (3, 300), (17, 17), (75, 141), (9, 4), (0, 5), (3, 0)]
)
def test_attention(layout, n_queries, n_keys):
    q, k, v = normal(2, 6, n_queries, 19), normal(2, 2, n_keys, 19), normal(2, 2, n_keys, 35)
    operands = [variable(x, layout) for x in (q, k, v)]
    distance = np.arange(n_keys) - np.arange(n_keys - n_queries, n_keys)[:, None]
    causal, scattered = hidden_unless(distance <= 0), normal(6, n_queries, n_keys) > 0
    cases = [
        ({}, attended(q, k, v)),
        ({"causal": True}, attended(q, k, v, causal)),
        ({"mask": distance <= 0, "softcap": 1.5}, attended(q, k, v, causal, 1.5)),
        ({"mask": scattered, "causal": True}, attended(q, k, v, causal + hidden_unless(scattered))),
        ({"causal": True, "max_bias": 8}, attended(q, k, v, causal + SLOPES * distance)),
        ({"mask": causal + distance, "max_bias": 8}, attended(q, k, v, causal + SLOPES * distance)),
    ]
    for options, expected in cases:
        check(gg.attention(*operands, **options), expected, tolerance=1e-5)
    check(gg.attention(*(x[0, 0] for x in operands)), attended(q[0, 0], k[0, 0], v[0, 0]), tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "q8_0", "q4_0"])
@pytest.mark.parametrize("group", [1, 2, 3, 4, 7])
def test_attention_over_ranges_of_a_cache(dtype, group):
    k, v = constant(normal(2, 900, 64), dtype), constant(normal(2, 900, 96), dtype)
    for starts, positions in [([0], [800]), ([0, 300, 600, 10], [5, 599, 899, 9]), ([70] * 40, range(200, 240))]:
        q, keys = normal(2 * group, len(starts), 64), np.arange(900)
        bias = hidden_unless((keys >= np.c_[starts]) & (keys <= np.c_[list(positions)]))
        check(
            gg.attention(q, k, v, positions=positions, starts=starts),
            attended(q, k.numpy(), v.numpy(), bias),
            tolerance=1e-5,
        )


@pytest.mark.parametrize("n_queries", [1, 40])
def test_attention_passes_nan_on_but_never_reads_past_the_positions(n_queries):
    q, k = normal(2, n_queries, 16), normal(2, 400, 16)
    k[:, 300:], q[1] = np.nan, np.nan
    (result,) = gg.compute(gg.attention(q, k, k, positions=[299] * n_queries))
    assert np.isfinite(result[0]).all() and np.isnan(result[1]).all()


@pytest.mark.parametrize("dtype", ["f32", "f16", "q8_0"])
@pytest.mark.parametrize("layout", ["contiguous", "sliced"])
def test_attention_through_a_page_table(dtype, layout):
    k, v = constant(normal(2, 640, 32), dtype), constant(normal(2, 640, 96), dtype)
    pages = np.array([7, 2, 9, 0, 3, -1, 99, 7, 2, 5])  # no query sees the two that name no page
    rows = (pages.clip(0, 9)[:, None] * 64 + np.arange(64)).ravel()
    for starts, positions in [
        ([0], [319]),
        ([0, 448, 500], [290, 639, 499]),
        ([10] * 40 + [448], [*range(240, 280), 600]),
    ]:
        q, keys = normal(6, len(starts), 32), np.arange(640)
        bias = hidden_unless((keys >= np.c_[starts]) & (keys <= np.c_[positions]))
        options = {"positions": positions, "starts": starts, "pages": variable(pages, layout)}
        check(
            gg.attention(q, k, v, **options), attended(q, k.numpy()[:, rows], v.numpy()[:, rows], bias), tolerance=1e-5
        )


def test_a_page_table_is_checked():
    q, k = variable(normal(1, 1, 8)), normal(1, 128, 8)
    for page in (-1, 2):
        with pytest.raises(gg.BoundsError, match=f"page {page} is out of range for 2 pages"):
            gg.compute(gg.attention(q, k, k, pages=[0, page]))
    with pytest.raises(gg.ShapeError, match="whole pages of 64"):
        gg.attention(q, k[:, :100], k[:, :100], pages=[0])
    with pytest.raises(gg.UnsupportedError, match="page table"):
        gg.grad(gg.attention(q, k, k, pages=[0]).sum(), [q])


@pytest.mark.parametrize("options", [{}, {"softcap": 2.0}, {"max_bias": 8.0}], ids=str)
@pytest.mark.parametrize(("dtype", "size", "group"), [("f16", 64, 3), ("f16", 20, 1), ("f32", 48, 7), ("q8_0", 96, 4)])
def test_a_query_gives_the_same_bits_in_any_company(dtype, size, group, options):
    k, v = constant(normal(2, 900, size, seed=1) * 3, dtype), constant(normal(2, 900, size, seed=2), dtype)
    q, positions = normal(2 * group, 70, size), np.arange(730, 800)
    for starts in (positions * 0, positions - 270):

        def attend(part, starts=starts):
            return gg.attention(q[:, part], k, v, positions=positions[part], starts=starts[part], **options)

        (together,) = gg.compute(attend(slice(None)))
        for part in (slice(0, 1), slice(37, 39), slice(69, 70), slice(11, 60)):
            for n_threads in (1, 3):
                np.testing.assert_array_equal(gg.compute(attend(part), n_threads=n_threads)[0], together[:, part])


def softmax_with_sinks(scores, sinks):
    weights = np.exp(np.float64(scores))
    return weights / (weights.sum(-1, keepdims=True) + np.exp(np.float64(sinks))[:, None, None])


@pytest.mark.parametrize(("n_queries", "n_keys"), [(1, 1), (1, 700), (70, 300)])
def test_sinks(n_queries, n_keys):
    q, k, v = normal(4, n_queries, 24), normal(1, n_keys, 24, seed=1), normal(1, n_keys, 19)
    sinks, scores = np.float32([-np.inf, 0, 6, 200]), q @ k.swapaxes(1, 2) / 4
    check(gg.softmax(scores, sinks=sinks), softmax_with_sinks(scores, sinks))
    check(gg.attention(q, k, v, scale=0.25, sinks=sinks), softmax_with_sinks(scores, sinks) @ v, max_nmse=1e-11)


def test_latent_attention_reads_its_values_from_the_keys():
    q, keys = normal(5, 3, 576), constant(normal(1, 90, 576), "f16")
    weights = softmax_with_sinks(q @ keys.numpy().swapaxes(1, 2) / 24, [-np.inf])
    check(gg.attention(q, keys, keys[..., :512]), weights @ keys.numpy()[..., :512], max_nmse=1e-11)


def test_swiglu_oai():
    gate, up = normal(3, 37) * 6, normal(3, 37, seed=1) * 6
    capped = np.minimum(np.float64(gate), 7)
    check(gg.swiglu_oai(variable(gate, "sliced"), up), capped / (1 + np.exp(-1.702 * capped)) * (up.clip(-7, 7) + 1))


@pytest.mark.parametrize(("interleaved", "runs"), [(False, [0, 0, 0, 1, 1, 2, 3, 0]), (True, [0, 1, 2, 0, 1, 3, 0, 0])])
def test_rope_in_sections(interleaved, runs):
    x, positions = normal(5, 2, 19), np.arange(20).reshape(4, 5) ** 2
    turned = (x[..., :8] + 1j * x[..., 8:16]) * np.exp(1j * positions[runs].T * 1e4 ** (-np.arange(8) / 8))[:, None]
    y = gg.rope(x, positions, pairing="halves", n_dims=16, sections=(3, 2, 1, 1), interleaved=interleaved)
    check(y, np.concatenate([turned.real, turned.imag, x[..., 16:]], -1))
