import ctypes

import gguf
import numpy as np
import pytest
from oracles import need
from support import DECODED, ENCODED, FLOATS, QUANTIZED, check, nmse, normal, weight

import ggml_cy as gg

NOT_IN_GGUF = {"q2_0", "f8_e4m3"}
SEARCHED = ["q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]


def theirs(dtype):
    return gguf.GGMLQuantizationType[dtype.upper()]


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


@pytest.mark.parametrize("dtype", DECODED)
def test_any_bytes_decode_as_in_llama_cpp(dtype):
    library, traits = need("llama_cpp").llama_cpp._lib, gg.type_traits(dtype)
    raw = np.random.default_rng(0).integers(256, size=(3000, traits.type_size), dtype=np.uint8)
    expected = np.empty((len(raw), traits.block_size), np.float32)
    getattr(library, f"dequantize_row_{dtype}")(raw.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    np.testing.assert_array_equal(gg.dequantize(raw, dtype), expected)


def test_f8_decodes_as_in_pytorch():
    torch, raw = need("torch"), np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(gg.dequantize(raw, "f8_e4m3"), torch.tensor(raw).view(torch.float8_e4m3fn).float())


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0"])
def test_direct_encoders_match_the_gguf_package_byte_for_byte(dtype):
    for rows in (awkward_rows(), normal(400, 1024)):
        np.testing.assert_array_equal(gg.quantize(rows, dtype), gguf.quantize(rows, theirs(dtype)).view(np.uint8))


@pytest.mark.parametrize("dtype", FLOATS + ENCODED)
def test_upstreams_limits_hold_for_every_row_of_the_table(dtype):
    round_trip, dot = {"q3_k": (0.004, 0.02), "q2_k": (0.0075, 0.04), "tq1_0": (0.01, 0.15), "tq2_0": (0.01, 0.15)}.get(
        dtype, (0.002, 0.02)
    )
    x, y = (np.float32(0.1 + 2 * np.cos(np.arange(4096) + shift)) for shift in (0, 1))
    traits = gg.type_traits(dtype)
    decoded = traits.to_float(traits.from_float(x))
    assert np.linalg.norm(decoded - x) / 4096 < round_trip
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


@pytest.mark.parametrize("dtype", SEARCHED)
def test_importance_lowers_the_weighted_error(dtype):
    rows, importance = normal(64, 512), np.exp(2 * normal(512))
    plain, weighted = (
        ((gg.dequantize(gg.quantize(rows, dtype, importance=given), dtype) - rows) ** 2 * importance).mean()
        for given in (None, importance)
    )
    assert weighted < 0.8 * plain


@pytest.mark.parametrize("dtype", ENCODED)
def test_encoders_refuse_what_they_cannot_store(dtype):
    rows = normal(300, 256)
    np.testing.assert_array_equal(gg.quantize(rows, dtype, n_threads=1), gg.quantize(rows, dtype, n_threads=7))
    for bad in (np.nan, np.inf, *([] if dtype == "mxfp4" else [1e30])):
        rows[299, 7] = bad
        with pytest.raises(gg.ArgumentError, match=r"NaN or infinity|too large"):
            gg.quantize(rows, dtype, n_threads=3)
    with pytest.raises(gg.ShapeError, match="multiple of"):
        gg.quantize(normal(2, 48), dtype)
    with pytest.raises(gg.ArgumentError, match="importance"):
        gg.quantize(normal(256), dtype, importance=-np.ones(256))


@pytest.mark.parametrize("dtype", DECODED)
def test_types_without_an_encoder_are_read_and_copied(dtype, tmp_path):
    w = weight(37, 512, dtype=dtype)
    raw, values = w.raw().copy(), gg.dequantize(w.raw(), dtype)
    gg.write_gguf(tmp_path / "a.gguf", {"w": w})
    check(gg.GGUF(tmp_path / "a.gguf").tensors["w"].astype("f32"), values, tolerance=0)
    gg.compute(values @ w.T)  # from here on, only the packed copy is in memory
    check(gg.get_rows(w, range(37)), values, tolerance=0)
    np.testing.assert_array_equal(w.raw(), raw)
    for encode in (gg.quantize, gg.Context().tensor, gg.cast):
        with pytest.raises(gg.UnsupportedError, match=dtype):
            encode(values, dtype)
