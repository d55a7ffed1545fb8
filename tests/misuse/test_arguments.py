"""Every public callable, with each argument in turn replaced by each of a list of awkward values."""

import functools
import inspect
import operator
import shutil

import numpy as np
import pytest
from darknet import write_random_weights
from oracles import need
from speech import write_random_whisper
from support import constant, normal, variable

import ggml_cy as gg
from ggml_cy.graphs.conformance.cases import FUNCTIONS

NONSENSE = object()  # no parameter can take this
INT_MAX = 2**31 - 1
MESSAGES = [{"role": "user", "content": "Hi"}]


def awkward_values():
    ctx, endless = gg.Context(), []
    endless.append(endless)
    misaligned = np.zeros(97, np.uint8)[1:].view(np.float32).reshape(2, 3, 4)
    yield from [NONSENSE, None, True, ..., slice(1, None, -2), float, {}, {1: 2}, {"x": None}, {0}, endless, iter([1])]
    yield from ["", "x", "q4_0", "a\0b", "\ud800", "x" * 5000, b"\xff", 1j, 1.5, -1e-300, 1e300, np.nan, -np.inf]
    yield from [-1, 0, 1, 3, -5, 10_000, INT_MAX, 2**42 + 1, 2**63 - 1, -(2**63), 2**64, 10**400, np.uint64(2**63)]
    yield from [(), [0], (-1, -1), (1,) * 9, (2**40, 2**40), (0, 2**62, 2**62), [[1], [2, 3]], [None], ["a"], [2**64]]
    yield from [np.zeros((0, 4)), np.array(2), np.array([2**40, -1]), np.array(["a"]), np.ones(4, bool), misaligned]
    yield from [normal(2, 3, 4).astype(">f4"), normal(2, 3, 4)[::-1], np.broadcast_to(np.float32(1), (2, 3, 4))]
    yield from [constant(2.0), constant(np.zeros((2, 0, 4))), constant([-9, 2**40]), constant(np.ones((1,) * 6))]
    yield from [constant(normal(2, 3, 4), dtype) for dtype in ("f16", "bf16", "f64", "i8", "i64")]
    yield from [constant(normal(4, 32), "q4_0"), constant(normal(4, 32), "q8_0").T, variable(normal(2, 3, 4), "sliced")]
    yield from [ctx.input((2, 3, 4)), ctx.input((2**22, 2**22)), gg.broadcast_to(1.0, (2**44,))]
    yield gg.Tensor.__new__(gg.Tensor)


def reflected(operation, x):
    return lambda other: operation(x, other) + operation(other, x)


def custom(x, shape=None, dtype=None):
    """Not with any function, as its own exception would reach the caller."""
    return gg.custom(np.ones_like, x, shape=shape, dtype=dtype)


def tensor_calls():
    ctx, x, w, raw = gg.Context(), constant(normal(2, 3, 4)), constant(normal(5, 4)), gg.quantize(normal(2, 32), "q8_0")
    image, filters, channels = constant(normal(1, 2, 5, 6)), constant(normal(2, 2, 3, 3)), constant([1.0, 2.0])
    row, state, given = w[0], ctx.zeros((3, 4)), ctx.input(4, name="x")
    heads, memory = x[None] / 4, constant(normal(1, 3, 4, 4))
    unary = [
        *FUNCTIONS,
        "l2_norm",
        "softmax",
        "log_softmax",
        "causal_mask",
        "glu",
        "stop_gradient",
        "transpose",
        "clip",
    ]
    unary += ["sum", "mean", "max", "min", "argmax", "cumsum", "argsort", "squeeze", "flip", "layer_norm", "rms_norm"]
    binary = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "out_prod", "swiglu_oai"]
    unary += [
        "logical_not",
        "isnan",
        "isinf",
        "isfinite",
        "signbit",
        "reciprocal",
        "rsqrt",
        "log2",
        "log10",
        "tan",
        "arcsin",
        "arccos",
        "arctan",
        "sinh",
    ]
    unary += [
        "cosh",
        "arcsinh",
        "arccosh",
        "arctanh",
        "asarray",
        "zeros_like",
        "ones_like",
        "tril",
        "triu",
        "unstack",
        "diff",
        "count_nonzero",
        "any",
    ]
    unary += ["all", "prod", "cumprod", "var", "std", "logsumexp", "argmin", "sort", "broadcast_arrays"]
    binary += [
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "floor_divide",
        "remainder",
        "arctan2",
        "logical_and",
    ]
    binary += ["logical_or", "logical_xor", "copysign", "logaddexp", "hypot", "vecdot"]
    whole = x.astype("i32")
    pools = [f"{kind}_pool_{n}d" for kind in ("max", "avg", "adaptive_max", "adaptive_avg") for n in (1, 2)]
    calls = {getattr(gg, name): (x,) for name in unary} | {getattr(gg, name): (x, x) for name in binary}
    calls |= {getattr(gg, name): (x, 2) for name in [*pools, "tile", "pad", "top_k", "expand_dims", "upscale", "take"]}
    calls |= dict.fromkeys(
        [gg.bitwise_and, gg.bitwise_or, gg.bitwise_xor, gg.left_shift, gg.right_shift], (whole, whole)
    )
    calls |= dict.fromkeys([gg.zeros, gg.ones, gg.eye, gg.arange], (3,))
    calls |= dict.fromkeys([gg.roll, gg.repeat, gg.split, gg.full_like], (x, 2))
    calls |= {reflected(operation, x): (x,) for operation in (operator.sub, operator.pow, operator.truediv)}
    calls |= dict.fromkeys([gg.conv_2d, gg.conv_transpose_2d], (image, filters, channels))
    calls |= dict.fromkeys([gg.conv_1d, gg.conv_transpose_1d], (image[:, :, 0], filters[:, :, 0], channels))
    calls |= dict.fromkeys([gg.concatenate, gg.stack], ([x, x],))
    calls |= dict.fromkeys([gg.type_traits, gg.TypeTraits, x.astype], ("f16",))
    calls |= dict.fromkeys([ctx.tensor, ctx.variable, ctx.from_numpy, ctx.from_dlpack], (normal(2, 32),))
    calls |= dict.fromkeys([ctx.zeros, ctx.input], ((2, 32),))
    calls |= dict.fromkeys([gg.dequantize, ctx.from_bytes], (raw, "q8_0"))
    traits, graph, cpu = gg.type_traits("q8_0"), gg.Graph(given + 1), gg.Backend()
    calls |= dict.fromkeys([graph.compute, graph.plan().compute, graph.plan().profile], ({"x": normal(4)},))
    calls |= dict.fromkeys([graph.plan, cpu.allocate(8).clear], ())
    calls |= dict.fromkeys([gg.optim.SGD, gg.optim.AdamW, gg.optim.LBFGS], (gg.square(state - 1).sum(), [state]))
    lbfgs = gg.optim.LBFGS(gg.square(state - given).sum(), [state])
    sgd = gg.optim.SGD(gg.square(state - given).sum(), [state])
    calls |= dict.fromkeys([sgd.step, lbfgs.step, lbfgs.minimize], ({"x": normal(4)},))
    calls |= dict.fromkeys([gg.Random, gg.manual_seed, x.round], (3,))
    calls |= dict.fromkeys([gg.optim.cosine, gg.optim.linear], (0.1, 10))
    calls |= dict.fromkeys([x.std, x.any, x.clip, x.argmin, x.cumprod, gg.nn.Dropout, gg.nn.training], ())
    return calls | {
        gg.invert: (whole,),
        gg.where: (whole, x, x),
        gg.full: (3, 1.5),
        gg.linspace: (0, 1),
        gg.meshgrid: (row,),
        gg.moveaxis: (x, 0, 1),
        gg.take_along_axis: (x, gg.argsort(x)),
        gg.searchsorted: (row, x),
        gg.einsum: ("abc", x),
        gg.tensordot: (x, w.T, 1),
        gg.function: (gg.exp,),
        custom: (x,),
        gg.reshape: (x, (4, -1)),
        gg.swapaxes: (x, 0, 1),
        gg.broadcast_to: (row, (3, 4)),
        gg.cast: (x, "f16"),
        gg.get_rows: (w, [1, 0]),
        gg.assign: (state, row),
        gg.set_rows: (state, [1], w[:1]),
        gg.scatter_nd: (state, [[1]], w[:1]),
        gg.matmul: (x, w.T),
        gg.mul_mat: (w, x),
        gg.mul_mat_id: (x, w[:2], [[1], [0]]),
        gg.add_id: (x, w, [[1, 4, 0], [0, 0, 2]]),
        gg.diag: (row,),
        gg.diagonal: (x,),
        gg.conv_3d: (image[:, :, None], filters[:, :, None], channels),
        gg.solve_triangular: (gg.eye(5), w),
        gg.ssm_conv: (x, w[:2].T),
        gg.ssm_scan: (memory, heads, heads[..., 0], [-1.0] * 3, heads, heads),
        gg.gated_delta_net: (memory, heads, heads, heads, heads[..., 0], heads[..., 1]),
        gg.rope: (x, [0, 1]),
        gg.attention: (x, x, x),
        gg.im2col: (image, (2, 2)),
        gg.interpolate: (image, (3, 7)),
        gg.group_norm: (image, 2),
        gg.batch_norm: (image, channels, channels),
        gg.cross_entropy: (w, [0, 1, 2, 3, 0]),
        gg.grad: (state.sum(), [state]),
        gg.quantize: (normal(2, 32), "q4_0"),
        gg.compute: (x,),
        gg.Graph: (x,),
        gg.Plan: (graph,),
        gg.Context: (100,),
        gg.Backend: ("cpu",),
        gg.nn.KVCache: (2, 3, 32),
        gg.nn.Step.inputs: (2, 1),
        gg.nn.KVState: (2, 32),
        gg.nn.SharedState: (0,),
        gg.nn.RecurrentState: (((2, 3),),),
        gg.nn.Embedding(w).__call__: ([1, 0],),
        lambda index: x[index]: (0,),
        lambda index: x[0, index]: (0,),
        x.reshape: (-1,),
        x.transpose: ((2, 0, 1),),
        cpu.supports: (x,),
        lambda size: cpu.allocate(8 if size is INT_MAX else size): (8,),  # which would only be slow
        traits.from_float: (normal(32),),
        traits.from_float_ref: (normal(32),),
        traits.to_float: (raw,),
        traits.vec_dot: (raw[0], gg.type_traits(traits.vec_dot_type).from_float(normal(32))),
    }


def name_of(function):
    return function.__qualname__


def use(result):
    """What a call accepted must also compute, and the fast kernels must agree with the plain ones."""
    if isinstance(result, gg.Tensor):
        graph = gg.Graph(result)
        sizes = [tensor.size for tensor in graph.nodes + graph.leaves]
        if max(sizes) <= 1e5 or result.size >= 2**40:  # the others would only be slow
            inputs = {leaf: np.ones(leaf.shape if leaf.size <= 1e5 else (), np.int8) for leaf in graph.inputs}
            fast, plain = (graph.plan(2, reference=reference).compute(inputs)[0] for reference in (False, True))
            assert fast.shape == result.shape
            if np.isfinite(plain).all():
                np.testing.assert_allclose(fast, plain, rtol=0.02, atol=0.02 * np.abs(plain, dtype="f8").max(initial=0))
    elif hasattr(result, "__next__"):
        next(result, None)


def faults_of(function, arguments, options=(), **fixed):
    function(*arguments, **fixed)
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    parameters = [one for one in signature.parameters.values() if one.name != "self" and one.kind != one.VAR_KEYWORD]
    places = [
        i if i < len(arguments) and one.kind != one.KEYWORD_ONLY else one.name for i, one in enumerate(parameters)
    ]
    faults = []
    for place in [*places, *options]:
        for value in awkward_values():
            if value is INT_MAX and function in (gg.arange, gg.eye, gg.linspace):  # which would only take 16 GB
                continue
            changed = [value if i == place else argument for i, argument in enumerate(arguments)]
            try:
                use(function(*changed, **fixed | ({place: value} if isinstance(place, str) else {})))
                assert value is not NONSENSE, "it was accepted"
            except gg.Error as error:
                assert 10 < len(str(error)) < 12_000
            except Exception as error:
                faults.append(f"{name_of(function)} {place}={value!r:.40}: {error!r:.150}".replace("\n", " "))
    return faults


def assert_none(faults):
    assert not faults, "\n".join(faults)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", tensor_calls().items(), ids=lambda call: name_of(call[0]))
def test_tensors(call):
    assert_none(faults_of(*call))


def test_no_function_is_left_out():
    functions = {name for name in gg.__all__ if inspect.isroutine(getattr(gg, name))}
    tried = {name_of(function) for function in tensor_calls()}
    tried |= {"load", "convert", "write_gguf", "from_torch", "from_onnx", "finetune"}
    assert functions - tried == {"backends", "cpu_isa", "default_n_threads"}  # which take no arguments


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # a stray word is also a model's name


def hashable(value):
    return value if type(value).__hash__ and not isinstance(value, slice) else None


def test_files(in_empty_folder, tiny_gguf, checkpoint):
    shutil.copy(tiny_gguf, "model.gguf")
    faults = faults_of(gg.Graph(constant(1.0) + 1).save, ["graph.gguf"]) + faults_of(gg.Graph.load, ["graph.gguf"])
    faults += faults_of(gg.GGUF, ["model.gguf"]) + faults_of(gg.load, ["model.gguf"], progress=False)
    faults += faults_of(gg.convert, [checkpoint, "converted.gguf"], progress=False)
    faults += faults_of(gg.write_gguf, ["new.gguf", {"w": normal(2)}, {"a": 1}])
    faults += faults_of(lambda name, value: gg.write_gguf("new.gguf", {hashable(name): value}), ["w", normal(2)])
    faults += faults_of(lambda key, value: gg.write_gguf("new.gguf", {}, {hashable(key): value}), ["a", 1])
    assert_none(faults)


def unless_large(make):
    """A size that fits the memory would only be slow."""

    @functools.wraps(make)
    def checked(*arguments, **options):
        is_large = any(value is INT_MAX for value in [*arguments, *options.values()])
        return None if is_large else make(*arguments, **options)

    return checked


@pytest.mark.slow
def test_training(in_empty_folder, tiny_gguf):
    nn, faults = gg.nn, []
    for layer, sizes in [(nn.Linear, [3, 4]), (nn.Embedding, [3, 4]), (nn.Conv2d, [2, 4, 3]), (nn.Attention, [8, 2])]:
        faults += faults_of(unless_large(layer.new), sizes)
    for layer, sizes in [(nn.LayerNorm, [4]), (nn.RMSNorm, [4]), (nn.BatchNorm, [4]), (nn.GroupNorm, [2, 4])]:
        faults += faults_of(unless_large(layer.new), sizes)
    random = gg.Random(0)
    for draw, arguments in {
        random.uniform: [3],
        random.normal: [3],
        random.bernoulli: [3],
        random.integers: [3, 0, 5],
    }.items():
        faults += faults_of(
            functools.wraps(draw)(lambda *given, draw=draw, **options: [draw(*given, **options)]), arguments
        )
    net = nn.Linear.new(4, 2)
    optimizer = gg.optim.AdamW(lambda x: net(x).sum(), net)
    faults += faults_of(lambda x: optimizer.step(x), [normal(3, 4)])
    for owner in (net, optimizer):
        faults += faults_of(owner.save, ["saved"]) + faults_of(owner.load, ["saved"])
    options = list(gg.optim.descent.Options.__annotations__)
    faults += faults_of(gg.optim.SGD, [net.weight.sum(), [net.weight]], options)

    def finetune(*arguments, epochs=1, **options):
        is_long = isinstance(epochs, int | np.integer) and epochs > 3
        return gg.finetune(*arguments, epochs=1 if is_long else epochs, **options)

    arguments = [gg.load(tiny_gguf, context_length=48, n_threads=1), ["Hi there"]]
    faults += faults_of(functools.wraps(gg.finetune)(finetune), arguments, progress=False, targets=["attn_k"])
    assert_none(faults + faults_of(finetune(*arguments).save, ["adapter"]))


def test_onnx(in_empty_folder):
    onnx = need("onnx")
    graph = '<ir_version: 10, opset_import: ["": 21]> model (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(graph), "model.onnx")
    faults = faults_of(gg.from_onnx, ["model.onnx"]) + faults_of(lambda x: gg.from_onnx("model.onnx")(x), [normal(3)])
    session = gg.importers.InferenceSession("model.onnx")
    faults += faults_of(lambda names, feed: session.run(names, feed), [["y"], {"x": normal(3)}])
    assert_none(faults + faults_of(lambda providers: type(session)("model.onnx", providers=providers), [None]))


def test_language_model(tiny_gguf):
    model = gg.load(tiny_gguf, context_length=48)
    options = list(gg.generation.options.Options.__annotations__)
    faults = faults_of(model.generate, ["Hi"], options, max_tokens=2) + faults_of(model.stream, [[1, 2]])
    faults += faults_of(model.chat, [MESSAGES], ["tools", "tool_choice", "template_args", "prefill"], max_tokens=2)
    faults += faults_of(model.chat_ids, [MESSAGES]) + faults_of(model.score, ["Hi", ["a"]])
    for function in (model.logits, model.next_logits, model.importance, model.tokenizer.encode):
        faults += faults_of(function, ["Hi"])
    assert_none(faults + faults_of(model.tokenizer.decode, [[1, 2]]))


@pytest.mark.slow
def test_speech_and_vision(in_empty_folder, tmp_path):
    detector = gg.load(write_random_weights(tmp_path / "random.weights"))
    whisper = gg.load(write_random_whisper(tmp_path / "whisper.bin"))
    faults = faults_of(detector.detect, [np.zeros((8, 8, 3), np.uint8), 0.99])
    faults += faults_of(lambda chunks, rate: list(whisper.listen(chunks, sample_rate=rate)), [[np.zeros(9)], 8000])
    assert_none(faults + faults_of(whisper.transcribe, [np.zeros(100, np.float32)]))


def test_embedding_and_subtitles(embedder_folder, reranker_folder):
    transcript = gg.Transcript("a b", [gg.Segment(0, 1, "a b", [])], "en")
    faults = faults_of(gg.load(embedder_folder).embed, [["a"]]) + faults_of(
        gg.load(reranker_folder).rerank, ["a", ["b"]]
    )
    assert_none(faults + faults_of(transcript.to_srt, [], line_length=2))
