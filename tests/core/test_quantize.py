import ctypes
import zlib

import gguf
import numpy as np
import pytest
from oracles import need
from support import FLOATS, QUANTIZED, check, nmse, normal, weight

import ggml_cy as gg

NOT_IN_GGUF = {"q2_0", "f8_e4m3"}
SEARCHED = ["q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
CODEBOOKS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
NARROW = ["nvfp4", "q1_0", "q2_0", "f8_e4m3"]
REQUIRE_IMPORTANCE = ["iq1_s", "iq2_xxs", "iq2_xs"]


def theirs(dtype):
    return gguf.GGMLQuantizationType[dtype.upper()]


def no_importance(dtype, length):
    return np.ones(length, np.float32) if dtype in REQUIRE_IMPORTANCE else None


def round_trip(rows, dtype, importance=None):
    importance = no_importance(dtype, rows.shape[-1]) if importance is None else importance
    return gg.dequantize(gg.quantize(rows, dtype, importance=importance), dtype)


def awkward_rows():
    rows = np.concatenate(
        [normal(20, 512) * np.geomspace(1e-4, 100, 20, dtype=np.float32)[:, None], np.zeros((7, 512), np.float32)]
    )
    rows[21], rows[22], rows[23, 5], rows[24], rows[25] = 1.5, -2, 7, np.arange(512) / 2 - 127, abs(rows[10]) + 1
    rows[26] = np.resize([1, -1], 512)
    return rows


def test_ids_and_sizes_are_those_of_the_gguf_package():
    for dtype in set(gg.DType) - {"q8_1", "bool", "u8", "u16", "u32", *NOT_IN_GGUF}:  # it gets the first wrong
        traits = gg.type_traits(dtype)
        assert (traits.id, traits.block_size, traits.type_size) == (
            theirs(dtype),
            *gguf.GGML_QUANT_SIZES[theirs(dtype)],
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", sorted({"f16", "bf16", *QUANTIZED} - {"q1_0", *NOT_IN_GGUF}))
def test_any_bytes_decode_as_in_the_gguf_package(dtype):
    raw = np.random.default_rng(0).integers(256, size=(300, 3 * gg.type_traits(dtype).type_size), dtype=np.uint8)
    np.testing.assert_array_equal(gg.dequantize(raw, dtype), gguf.dequantize(raw, theirs(dtype)))


@pytest.mark.parametrize("dtype", CODEBOOKS + NARROW)
def test_any_bytes_decode_as_in_llama_cpp(dtype):
    library, traits = need("llama_cpp").llama_cpp._lib, gg.type_traits(dtype)
    raw = np.random.default_rng(0).integers(256, size=(3000, traits.type_size), dtype=np.uint8)
    expected = np.empty((len(raw), traits.block_size), np.float32)
    getattr(library, f"dequantize_row_{dtype}")(raw.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    np.testing.assert_array_equal(gg.dequantize(raw, dtype), expected)


def test_f8_decodes_as_in_pytorch():
    torch, raw = need("torch"), np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(gg.dequantize(raw, "f8_e4m3"), torch.tensor(raw).view(torch.float8_e4m3fn).float())


def test_f8_rounds_as_in_pytorch():
    torch = need("torch")
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)  # among them is every tie
    values = np.float32(halves[abs(halves) <= 460])
    values = np.stack([values, np.nextafter(values, np.float32(0)), np.nextafter(values, 2 * values)])
    expected = torch.tensor(values).to(torch.float8_e4m3fn).view(torch.uint8)
    np.testing.assert_array_equal(gg.quantize(values, "f8_e4m3"), expected)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0"])
def test_direct_encoders_match_the_gguf_package_byte_for_byte(dtype):
    for rows in (awkward_rows(), normal(400, 1024)):
        np.testing.assert_array_equal(gg.quantize(rows, dtype), gguf.quantize(rows, theirs(dtype)).view(np.uint8))


# For the round trip and the dot product, in the types that upstream tests so: all but IQ1, IQ2 and IQ3.
UPSTREAMS_LIMITS = {
    "nvfp4": (0.003, 0.03),
    "q3_k": (0.004, 0.02),
    "q1_0": (0.025, 0.4),
    "q2_k": (0.0075, 0.04),
    **dict.fromkeys(["tq1_0", "tq2_0", "q2_0"], (0.01, 0.15)),
}


@pytest.mark.parametrize("dtype", sorted({*FLOATS, *QUANTIZED} - {*CODEBOOKS}))
def test_upstreams_limits_hold_for_every_row_of_the_table(dtype):
    limit, dot = UPSTREAMS_LIMITS.get(dtype, (0.002, 0.02))
    x, y = (np.float32(0.1 + 2 * np.cos(np.arange(4096) + shift)) for shift in (0, 1))
    traits = gg.type_traits(dtype)
    decoded = traits.to_float(traits.from_float(x))
    assert np.linalg.norm(decoded - x) / 4096 < limit
    assert np.linalg.norm(decoded - traits.to_float(traits.from_float_ref(x))) / 4096 < 1e-4
    result = traits.vec_dot(traits.from_float(x), gg.type_traits(traits.vec_dot_type).from_float(y))
    assert abs(result - np.float64(x) @ y) / 4096 < dot


def test_f32_vec_dot_at_odd_lengths():
    traits = gg.type_traits("f32")
    for n in (0, 1, 3, 15, 17, 63, 65, 1023, 2049):
        x, y = normal(n), normal(n, seed=1)
        assert traits.vec_dot(x.view(np.uint8), y.view(np.uint8)) == pytest.approx(np.float64(x) @ y, abs=1e-4)


@pytest.mark.parametrize("dtype", [*SEARCHED, "mxfp4"])
def test_awkward_rows_survive(dtype):
    rows = awkward_rows()
    for importance in (None, np.zeros(512), np.arange(512) * 1e30):
        decoded = gg.dequantize(gg.quantize(rows, dtype, importance=importance), dtype)
        assert max(map(nmse, decoded, rows)) < (0.25 if dtype == "q2_k" else 0.06)
    assert not gg.dequantize(gg.quantize(np.full(256, 1e-42), dtype), dtype).round(30).any()


@pytest.mark.parametrize("dtype", CODEBOOKS + NARROW)
def test_awkward_rows_survive_few_bits(dtype):
    rows = np.delete(awkward_rows(), 23, axis=0)  # a lone spike needs a level of zero, which few of these have
    if dtype in ("nvfp4", "f8_e4m3"):  # they have no wide scale
        rows = rows[(rows.std(1) > 0.01) | (rows.std(1) == 0)]
    limit = {"iq1": 0.3, "iq2": 0.2, "iq3": 0.07, "q1_": 1, "q2_": 0.25}.get(dtype[:3], 0.03)
    for importance in (None, np.zeros(512), np.full(512, 1e-44), np.arange(512) * 1e35):
        assert max(map(nmse, round_trip(rows, dtype, importance), rows)) < limit
    assert abs(round_trip(rows, dtype, np.eye(512)[9]) - rows).max() <= 2 * abs(rows).max()
    assert not round_trip(np.full(256, 1e-42), dtype).round(30).any()


@pytest.mark.parametrize("dtype", SEARCHED + CODEBOOKS + ["nvfp4", "q1_0", "q2_0"])
def test_importance_lowers_the_weighted_error(dtype):
    rows, importance = normal(64, 512), np.exp(2 * normal(512))
    plain, weighted = (
        ((round_trip(rows, dtype, given) - rows) ** 2 * importance).mean() for given in (None, importance)
    )
    assert weighted < (0.95 if dtype == "q1_0" else 0.8) * plain


@pytest.mark.parametrize(
    "dtype",
    # Upstream takes many seconds to make its tables for IQ1 and IQ2.
    [pytest.param(dtype, marks=[pytest.mark.long] * dtype.startswith(("iq1", "iq2"))) for dtype in CODEBOOKS + NARROW],
)
def test_the_error_is_at_most_upstreams(dtype):
    library, random = need("llama_cpp").llama_cpp._lib, np.random.default_rng(0)
    shape, skewed = (16, 1024), np.exp(2 * normal(1024))
    for values in (normal(*shape), 0.02 * random.standard_t(3, shape), random.uniform(-1, 1, shape)):
        for importance in (no_importance(dtype, 1024), skewed):
            rows = np.float32(values)
            ours = gg.quantize(rows, dtype, importance=importance)
            upstreams, sizes = np.zeros_like(ours), map(ctypes.c_int64, (0, *shape))
            weights = None if importance is None else importance.ctypes
            library.ggml_quantize_chunk(gg.type_traits(dtype).id, rows.ctypes, upstreams.ctypes, *sizes, weights)
            errors = [np.float64(gg.dequantize(raw, dtype) - rows) ** 2 for raw in (ours, upstreams)]
            our_error, their_error = (np.average(error.mean(0), weights=importance) for error in errors)
            assert our_error <= their_error * (1 + 1e-6)


@pytest.mark.parametrize("dtype", CODEBOOKS)
def test_no_other_entry_of_the_codebook_is_nearer(dtype):
    """By brute force: no other value of any one byte makes much of a difference."""
    x, importance = normal(256), np.exp(normal(256, seed=1))
    block = gg.quantize(x, dtype, importance=importance)
    changed = np.tile(block, (len(block), 256, 1))
    for place in range(len(block)):
        changed[place, :, place] = np.arange(256)
    with np.errstate(over="ignore", invalid="ignore"):
        errors = (gg.dequantize(changed, dtype) - x) ** 2 @ importance
    gains = 1 - np.nanmin(errors, axis=1) / errors[0, block[0]]
    assert gains.sum() < 0.005


@pytest.mark.parametrize(("dtype", "levels"), [("q1_0", [-1, 1]), ("q2_0", [-1, 0, 1]), ("q2_0", [-1, 0, 0, 0, 0, 1])])
def test_weights_trained_to_these_levels_are_kept_exactly(dtype, levels):
    rows = np.random.default_rng(0).choice(levels, (50, 256)) * np.float32(np.float16(normal(50, 1)))
    for importance in (None, np.exp(normal(256))):
        np.testing.assert_array_equal(round_trip(rows, dtype, importance), rows)


CHECKSUMS = {
    "iq1_s": 0x179E5D2F,
    "iq1_m": 0x44FB8302,
    "iq2_xxs": 0xAFB9F07E,
    "iq2_xs": 0xD8E5A85F,
    "iq2_s": 0xFFBA5FF8,
    "iq3_xxs": 0xF66F8C32,
    "iq3_s": 0x36EB9946,
    "nvfp4": 0x4BE2051F,
    "q1_0": 0x4F6C81B8,
    "q2_0": 0x5C3C3560,
    "f8_e4m3": 0x17B0D321,
}


@pytest.mark.parametrize("dtype", CODEBOOKS + NARROW)
def test_every_machine_gives_the_same_bytes(dtype):
    """A deliberate change to a search changes its checksum."""
    integers = np.arange(17 * 512, dtype=np.int64).reshape(17, 512) ** 3 % 10007
    raw = gg.quantize((integers[1:] - 5003) / 4096, dtype, importance=integers[0])
    assert zlib.crc32(raw) == CHECKSUMS[dtype]


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_encoders_refuse_what_they_cannot_store(dtype):
    rows, given = normal(300, 256), {"importance": no_importance(dtype, 256)}
    np.testing.assert_array_equal(*(gg.quantize(rows, dtype, n_threads=n, **given) for n in (1, 7)))
    for bad in (np.nan, np.inf, *([] if dtype == "mxfp4" else [1e30, -3e38])):
        rows[299, 7] = bad
        with pytest.raises(gg.ArgumentError, match=r"NaN or infinity|too large"):
            gg.quantize(rows[200:], dtype, n_threads=3, **given)
    if gg.type_traits(dtype).block_size > 1:
        with pytest.raises(gg.ShapeError, match="multiple of"):
            gg.quantize(normal(2, 48), dtype)
    with pytest.raises(gg.ArgumentError, match="importance"):
        gg.quantize(normal(256), dtype, importance=-np.ones(256))


@pytest.mark.parametrize("dtype", CODEBOOKS + NARROW)
def test_large_values_are_refused_or_kept_but_never_clipped(dtype):
    refused = 0
    for size in np.geomspace(10, 1e9, 60):
        rows = normal(2, 256) * np.float32(size)
        try:
            assert nmse(round_trip(rows, dtype), rows) < 1.1 * nmse(round_trip(rows / size, dtype), rows / size) + 0.003
        except gg.ArgumentError:
            refused += 1
    assert 0 < refused < 55


@pytest.mark.parametrize("dtype", REQUIRE_IMPORTANCE)
def test_three_types_require_importance(dtype):
    for encode in (gg.quantize, gg.Context().tensor, gg.cast):
        with pytest.raises(gg.UnsupportedError, match=f"{dtype} .*importance"):
            encode(normal(2, 256), dtype)


@pytest.mark.parametrize("dtype", CODEBOOKS + NARROW)
def test_types_of_few_bits_are_read_and_copied(dtype, tmp_path):
    w = weight(37, 512, dtype=dtype)
    raw, values = w.raw().copy(), gg.dequantize(w.raw(), dtype)
    gg.write_gguf(tmp_path / "a.gguf", {"w": w})
    check(gg.GGUF(tmp_path / "a.gguf").tensors["w"].astype("f32"), values, tolerance=0)
    gg.compute(values @ w.T)  # from here on, only the packed copy is in memory
    check(gg.get_rows(w, range(37)), values, tolerance=0)
    np.testing.assert_array_equal(w.raw(), raw)
