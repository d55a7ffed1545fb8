from pathlib import Path

import numpy as np
import pytest
from support import constant, normal

import ggml_cy as gg

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_2 = FIXTURES / "function-v2.gguf"  # the results beside it are PyTorch's


def test_a_file_of_version_2_runs():
    function, saved = gg.Function.load(VERSION_2), np.load(FIXTURES / "function-v2.npz")
    results = function(saved["ids"], saved["image"])
    np.testing.assert_allclose(results["text"], saved["text"], atol=1e-4)
    np.testing.assert_allclose(results["pooled"], saved["pooled"], atol=1e-4)
    with pytest.raises(gg.FormatError, match=r"Function\.load"):
        gg.Graph.load(VERSION_2)


def test_a_damaged_file_raises_or_is_whole(tmp_path):
    data, saved = VERSION_2.read_bytes(), np.load(FIXTURES / "function-v2.npz")
    expected, n_refused = gg.Function.load(VERSION_2)(saved["ids"], saved["image"])["text"], 0
    for place in np.random.default_rng(0).integers(len(data), size=200).tolist():
        (path := tmp_path / f"{place}.gguf").write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        try:
            np.testing.assert_array_equal(gg.Function.load(path)(saved["ids"], saved["image"])["text"], expected)
        except (gg.FormatError, gg.UnsupportedError):
            n_refused += 1
    assert n_refused > 150


def test_a_plain_function_keeps_its_last_shapes(tmp_path):
    weights, x = constant(normal(3, 4)), normal(2, 4)
    function = gg.function(lambda unused, x, *, gain: {"y": (x @ weights.T * gain, gain)})
    with pytest.raises(gg.StateError, match="call it first"):
        function.save(tmp_path / "f.gguf")
    function(x, x[:1], gain=3), function(x, x, gain=2)
    function.save(tmp_path / "f.gguf")
    loaded = gg.Function.load(tmp_path / "f.gguf", cache_size=1)
    y, gain = loaded(x, x.astype(float), gain=2)["y"]
    np.testing.assert_allclose(y, x @ weights.numpy().T * gain, atol=1e-5)
    for rows, gain in (1, 2), (2, 3):
        with pytest.raises(gg.ShapeError, match=r"f32\(2, 4\).*gain"):
            loaded(x, x[:rows], gain=gain)
    np.testing.assert_array_equal(gg.Graph.load(tmp_path / "f.gguf").compute({"1": x})[0], y)


def test_a_loaded_function_no_longer_needs_its_file(tmp_path):
    saved = np.load(FIXTURES / "function-v2.npz")
    (path := tmp_path / "f.gguf").write_bytes(VERSION_2.read_bytes())
    function = gg.Function.load(path)
    function(saved["ids"], saved["image"])
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_allclose(function(saved["ids"], saved["image"])["text"], saved["text"], atol=1e-4)


def test_a_plain_graph_is_not_a_function():
    with pytest.raises(gg.FormatError, match=r"Graph\.load"):
        gg.Function.load(FIXTURES / "graph-v1.gguf")
