"""What `from_onnx` accepts and refuses, and how its function runs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from devices import NAMES
from onnx_graphs import by_onnx_runtime, model_of, onnx
from support import nmse, normal, python

import ggml_cy as gg
from ggml_cy.graphs.registry import CONVERTERS

FIXTURES = Path(__file__).parent.parent / "fixtures"
LINEAR = "(float[rows, 64] x) => (float[rows, 40] y) { p = MatMul(x, w) y = Add(p, b) }"
WEIGHTS = {"w": normal(64, 40, seed=1), "b": normal(40, seed=2)}
# A branch on a value, a shape from a count of values, and a loop whose body reads from around it.
WINDING = """(float[n] x, int64 rounds) => (float[m] y, float[k, m] history) {
    zero = Constant<value = float {0}>()
    total = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(total, zero)
    signed = If(is_positive) <
        then_branch = a () => (float[n] out) { out = Identity(x) },
        else_branch = b () => (float[n] out) { out = Neg(x) }>
    mask = Greater(signed, zero)
    places = NonZero(mask)
    flat = Constant<value = int64[1] {-1}>()
    indices = Reshape(places, flat)
    kept = Gather(signed, indices)
    yes = Constant<value = bool {1}>()
    y, history = Loop(rounds, yes, kept) <body = c (int64 i, bool go, float[m] v)
        => (bool on, float[m] out, float[m] old) {
        on = Identity(go)
        step = Cast<to = 1>(i)
        grown = Mul(v, kept)
        out = Add(grown, step)
        old = Identity(v)
    }>
}"""


def winding(x, rounds):
    signed = x if x.sum() > 0 else -x
    history = [kept := signed[signed > 0]]
    for i in range(rounds):
        history.append(history[-1] * kept + i)
    return history[-1], np.array(history[:-1])


def assert_winds(function, seed):
    x, rounds = normal(3 + seed % 3, seed=seed), 1 + seed % 4
    for ours, theirs in zip(function(x, rounds=rounds), winding(x, rounds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("backend", NAMES)
@pytest.mark.parametrize("cache_size", [1, 16])
def test_branches_loops_and_shapes_follow_the_values(backend, cache_size):
    function = gg.from_onnx(model_of(WINDING), backend=backend, cache_size=cache_size)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: assert_winds(function, seed), [*range(12)] * 2))


def test_a_saved_function_needs_no_onnx(tmp_path):
    function = gg.from_onnx(model_of(WINDING))
    function.save(tmp_path / "f.gguf")
    script = "import sys; sys.modules['onnx'] = None; import ggml_cy as gg; "
    script += "print(gg.Function.load(sys.argv[1])([2.0, -1.0], 2)[0])"
    assert python("-c", script, tmp_path / "f.gguf", check=True).stdout == "[9.]\n"
    assert_winds(pickle.loads(pickle.dumps(function)), 5)


def test_a_file_of_version_3_still_loads():
    for seed in range(4):
        assert_winds(gg.Function.load(FIXTURES / "function-v3.gguf"), seed)


def test_arguments():
    function, x = gg.from_onnx(model_of(LINEAR, **WEIGHTS).SerializeToString()), normal(3, 64)
    assert repr(function) == "<Function(x: float32[rows, 64])>"
    for result in function(x), function(x=np.float64(x)), function(gg.asarray(x)).numpy():
        assert nmse(result, x @ WEIGHTS["w"] + WEIGHTS["b"]) < 1e-12
    with pytest.raises(gg.ShapeError, match=r"x must have shape \[rows, 64\]"):
        function(x.T)
    with pytest.raises(gg.ArgumentError, match="takes the arguments x"):
        function(y=x)
    with pytest.raises(gg.UnsupportedError, match="takes arrays"):
        gg.from_onnx(model_of(WINDING))(gg.Context().input(3), 1)


def test_results_have_onnxs_types_and_are_new_arrays():
    graph = """(uint64[n] a, float16[n] b) => (uint64[n] a, double[n] c, int64 d, int64 d) {
        c = Cast<to = 11>(b) d = Size(a)
    }"""
    function = gg.from_onnx(model_of(graph))
    results = function([7], [0.5])
    assert [one.dtype.name for one in results] == ["uint64", "float64", "int64", "int64"]
    results[2][...] = 9
    assert results[3] == function([7], [0.5])[2] == 1
    with pytest.raises(gg.ArgumentError, match="int64 cannot hold"):
        function(np.uint64([2**63]), [0.5])
    with pytest.raises(gg.DTypeError, match="must be of type uint64"):
        function([0.5], [0.5])


def test_one_error_lists_all_that_is_unsupported(monkeypatch):
    graph = """(float[2, 2] x) => (float y) {
        a = Det(x) b = mine.Twice(a) c = Relu<odd = 1>(b) d = Gelu<approximate = "x">(c) y = Cast<to = 8>(d)
    }"""
    with pytest.raises(
        gg.UnsupportedError, match=r"Det, Gelu with approximate 'x', Relu with odd, mine.Twice, the type string"
    ):
        gg.from_onnx(model_of(graph))
    monkeypatch.setitem(CONVERTERS, "mine.Twice.default", None)
    gg.importers.register("mine.Twice")(lambda x, *, extra=0.0: 2 * x + extra)
    assert gg.from_onnx(model_of("(float x) => (float y) { y = mine.Twice<extra = 1.0>(x) }"))(3.0) == 7


def test_random_numbers_are_new_at_each_call_and_follow_the_seed():
    graph = """(float[n] x) => (float[n] a, float[n] b, float[n] c) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        b = RandomUniformLike<low = 1.0, high = 2.0>(x)
        c = RandomUniformLike<seed = 5.0>(x)
    }"""
    functions, x = [gg.from_onnx(model_of(graph), seed=seed) for seed in (1, 1, 2)], np.zeros(9999)
    first, same, other = (np.array(function(x)) for function in functions)
    assert np.array_equal(first, same) and (first != other).any(1).tolist() == [True, True, False]
    assert (first != np.array(functions[0](x))).any(1).all()
    np.testing.assert_allclose([first.mean(1), first.std(1)], [[3, 1.5, 0.5], [2, 12**-0.5, 12**-0.5]], rtol=0.03)


@pytest.mark.parametrize(("op", "n_gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("lengths", [[5, 5], [37, 37], [37, 20]])
def test_recurrent_layers_at_any_length(op, n_gates, lengths):
    graph = f"""(float[t, 2, 3] x, int32[2] lengths) => (float[t, 2, 2, 7] y, float[2, 2, 7] h) {{
        y, h = {op}<hidden_size = 7, direction = "bidirectional">(x, w, r, b, lengths)
    }}"""
    rows = 7 * n_gates
    model = model_of(graph, w=normal(2, rows, 3), r=normal(2, rows, 7, seed=1) / 4, b=normal(2, 2 * rows, seed=2))
    inputs = {"x": normal(lengths[0], 2, 3, seed=3), "lengths": np.int32(lengths)}
    for ours, theirs in zip(gg.from_onnx(model)(**inputs), by_onnx_runtime(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_a_negative_real_bin_lies_just_above_the_axis():
    model = model_of("(float[1, 4, 1] x) => (float[1, 3, 2] y) { y = DFT<onesided = 1>(x) }")
    (bins,) = gg.from_onnx(model)(np.float32([-3, -1, -4, -2]).reshape(1, 4, 1))
    np.testing.assert_allclose(bins, [[-10, 0], [1, -1], [-4, 0]], atol=1e-9)
    assert (bins[::2, 1] > 0).all()


def ops_of(function, *shapes):
    result = function(*(gg.Context().input(shape) for shape in shapes))
    return {node.op: node for node in gg.Graph(result).nodes}


@pytest.mark.parametrize("quantize", ["q8_0", "f16"])
def test_quantizing(quantize):
    function, x = gg.from_onnx(model_of(LINEAR, **WEIGHTS), quantize=quantize), normal(3, 64)
    assert ops_of(function, x.shape)["mul_mat"].sources[0].dtype == quantize
    assert 1e-9 < nmse(function(x), x @ WEIGHTS["w"] + WEIGHTS["b"]) < 2e-4


@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(128), np.uint8(101)])
@pytest.mark.parametrize(
    "steps",
    [
        "w = DequantizeLinear(codes, scale, zero) y = MatMul(x, w)",
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, codes, z, zero) f = Cast<to = 1>(p) "
        "both = Mul(s, scale) y = Mul(f, both)",
    ],
)
def test_quantized_files_use_integer_kernels(steps, zero):
    codes = np.random.default_rng(0).integers(256, size=(64, 40)).astype(zero.dtype)
    scale, x = np.float32(0.01 + abs(normal(40))), normal(3, 64)
    graph = f"(float[rows, 64] x) => (float[rows, 40] y) {{ {steps} }}"
    function = gg.from_onnx(model_of(graph, codes=codes, scale=scale, zero=np.full(40, zero)))
    assert ops_of(function, x.shape)["mul_mat"].sources[0].dtype == "q8_0"
    assert nmse(function(x), x @ ((np.float64(codes) - zero) * scale)) < 1e-4


@pytest.mark.parametrize(("axis", "bias", "is_fused"), [(-1, (5, 7), True), (1, (5, 7), False), (-1, (2, 1, 1), True)])
def test_written_out_attention(axis, bias, is_fused):
    graph = f"""(float[2, 5, 8] q, float[2, 8, 7] k, float[2, 7, 4] v) => (float[2, 5, 4] y) {{
        s = MatMul(q, k) t = Div(s, root) u = Add(bias, t) p = Softmax<axis = {axis}>(u) y = MatMul(p, v)
    }}"""
    model = model_of(graph, root=np.array(3, np.float32), bias=normal(*bias))
    inputs = {"q": normal(2, 5, 8, seed=1), "k": normal(2, 8, 7, seed=2), "v": normal(2, 7, 4, seed=3)}
    function = gg.from_onnx(model)
    assert nmse(function(**inputs), by_onnx_runtime(model, inputs)[0]) < 1e-11
    assert ("flash_attn_ext" in ops_of(function, *(one.shape for one in inputs.values()))) == is_fused


def test_a_session_is_called_as_in_onnx_runtime():
    session = gg.importers.InferenceSession(
        model_of(WINDING), None, ["TensorrtExecutionProvider", "CPUExecutionProvider"]
    )
    described = [(one.name, one.type, one.shape) for one in session.get_inputs() + session.get_outputs()]
    assert described[:3] == [
        ("x", "tensor(float)", ["n"]),
        ("rounds", "tensor(int64)", []),
        ("y", "tensor(float)", ["m"]),
    ]
    inputs = {"x": np.float32([2, -1]), "rounds": np.array(2)}
    assert [one.tolist() for one in session.run(None, inputs)] == [[9], [[2], [4]]]
    assert [one.tolist() for one in session.run(["history"], inputs)] == [[[2], [4]]]
    with pytest.raises(gg.ArgumentError, match="there is no output 'z'"):
        session.run(["z"], inputs)


# ---- Files


@pytest.fixture
def external(tmp_path):
    (path := tmp_path / "model" / "m.onnx").parent.mkdir()
    onnx.save(model_of(LINEAR, **WEIGHTS), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("needs symbolic links")
    if not path.is_symlink():
        pytest.skip("needs symbolic links")


def test_external_data(external):
    x = normal(2, 64)
    assert nmse(gg.from_onnx(external)(x), x @ WEIGHTS["w"] + WEIGHTS["b"]) < 1e-12
    with pytest.raises(gg.FormatError, match="must be given as a path"):
        gg.from_onnx(external.read_bytes())
    (data := external.with_name("m.data")).write_bytes(data.read_bytes()[:-1])
    with pytest.raises(gg.FormatError, match="does not hold the 160 bytes of 'b'"):
        gg.from_onnx(external)
    data.unlink()
    with pytest.raises(gg.MissingFileError, match=r"m\.data"):
        gg.from_onnx(external)


def test_external_data_in_the_hubs_cache(external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for i, path in enumerate([external, external.with_name("m.data")]):
        link(path, path.rename(tmp_path / "blobs" / str(i)))
    np.testing.assert_array_equal(gg.from_onnx(external)(np.zeros((1, 64)))[0], WEIGHTS["b"])


@pytest.mark.parametrize("location", ["../other.data", "..\\other.data", "{}/other.data", "link"])
def test_external_data_cannot_lie_outside_the_folder(external, tmp_path, location):
    other = external.with_name("m.data").rename(tmp_path / "other.data")
    if location == "link":
        link(external.with_name("link"), other)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(gg.FormatError, match="outside its folder"):
        gg.from_onnx(external)


@pytest.mark.parametrize("data", [b"", b"GGUF\3\0\0\0", b"version https://git-lfs.github.com/spec/v1\n"])
def test_what_is_not_a_model(data):
    with pytest.raises(gg.FormatError, match="cannot import the model"):
        gg.from_onnx(data)


LAYERS = """(float[n, 2, 6, 6] x) => (float[n, 8] y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w) b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
    c = Reshape(b, shape) d, e = Split<axis = 2, num_outputs = 2>(c) f = MeanVarianceNormalization<axes = [1]>(d)
    g = Transpose<perm = [0, 2, 1]>(f) h = Slice(g, start, end, axis) y = Flatten(h)
}"""


@pytest.mark.parametrize("graph", [WINDING, LAYERS], ids=["winding", "layers"])
def test_a_damaged_file_gives_a_function_or_one_of_our_errors(graph):
    numbers = {"shape": [0, 2, 9], "start": [0], "end": [4], "axis": [1]}
    weights = {name: np.int64(values) for name, values in numbers.items()} | {"w": normal(2, 2, 3, 3)}
    sound = model_of(graph, **weights).SerializeToString()
    inputs = [normal(1, 2, 6, 6)] if graph is LAYERS else [normal(4), 2]
    gg.from_onnx(sound)(*inputs)
    random, n_refused = np.random.default_rng(0), 0
    for _ in range(600):
        data = bytearray(sound)
        for place in random.integers(len(data), size=random.integers(1, 3)):
            data[place] = random.choice([0, 1, 2, 3, 7, 127, 255, data[place] ^ 1])
        try:
            gg.from_onnx(bytes(data), n_threads=1)(*inputs)
        except gg.Error:
            n_refused += 1
    assert 300 < n_refused < 600
