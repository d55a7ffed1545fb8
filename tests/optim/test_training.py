"""What needs no oracle: known answers, mistakes, the optimizers' convergence and the examples."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from devices import GPUS
from oracles import SMOLLM, data_file, hub_model, need
from PIL import Image
from support import EXAMPLES, constant, normal, python

import ggml_cy as gg


def test_a_gradient_and_a_hessian_product(ctx):
    x1, x2 = ctx.variable(3.0), ctx.variable(4.0)
    g1, g2 = gg.grad(x1 * x1 + x1 * x2, [x1, x2])
    assert gg.compute(g1, g2) == (10, 3)
    assert gg.compute(*gg.grad(g1 * 1 + g2 * 1, [x1, x2])) == (3, 1)


def test_inputs_constants_and_results_have_gradients_too(ctx):
    x, w = ctx.input(2), constant([2.0, 3.0])
    hidden = x * w
    plan = gg.Graph(*gg.grad((hidden**2).sum(), [x, w, hidden, x])).plan()
    for _ in range(2):  # nothing accumulates
        assert np.array(plan.compute({x: [1, 2]})).tolist() == [[8, 36], [4, 24], [4, 12], [8, 36]]


def test_attention_to_no_keys(ctx):
    q = ctx.variable(normal(3, 4))
    assert not gg.compute(*gg.grad(gg.attention(q, normal(0, 4), normal(0, 4)).sum(), [q]))[0].any()


def test_a_long_chain(ctx):
    y = x = ctx.variable(1.0)
    for _ in range(30000):
        y = y * 1.0001
    assert gg.compute(*gg.grad(y, [x]))[0] == pytest.approx(float(np.float32(1.0001)) ** 30000, rel=1e-3)


def test_decoded_weights_take_memory_one_at_a_time(ctx):
    y = x = ctx.input((1, 256))
    for seed in range(20):
        y = y @ constant(normal(256, 256, seed=seed), "q4_0").T
    assert gg.Graph(*gg.grad(y.sum(), [x])).plan().buffer_size < 2 * 256 * 256 * 4


@pytest.mark.parametrize(
    ("loss_of", "error", "message"),
    [
        (
            lambda x: x.argmax().astype("f32"),
            gg.UnsupportedError,
            "argmax: it has no gradient, because its result is indices",
        ),
        (lambda x: gg.argsort(x).sum(), gg.UnsupportedError, "argsort: it has no gradient"),
        (lambda x: x.astype("i32").astype("f32").sum(), gg.UnsupportedError, "cpy: .* rounds to i32"),
        (lambda x: x.astype("q8_0").astype("f32").sum() + x.sum(), gg.UnsupportedError, "cpy: .* rounds to q8_0"),
        (lambda x: gg.stop_gradient(x).sum(), gg.UnsupportedError, "detach: "),
        (lambda x: gg.rope(normal(1, 1, 64), [1], freq_factors=x[0]).sum(), gg.UnsupportedError, "rope: .* factors"),
        (lambda x: gg.grad(gg.max_pool_1d(x, 2).sum(), [x])[0].sum(), gg.UnsupportedError, "pool_back: .* only once"),
        (lambda x: constant(1.0) * 2, gg.ArgumentError, "does not depend on tensor 0, 'x'"),
        (lambda x: x * 2, gg.ShapeError, r"one element, got shape \(2, 32\)"),
        (lambda x: 1.0, gg.DTypeError, "must be a Tensor"),
    ],
)
def test_what_has_no_gradient_says_so(loss_of, error, message, ctx):
    x = ctx.variable(normal(2, 32), name="x")
    with pytest.raises(error, match=message):
        gg.grad(loss_of(x), [x])


def test_mistakes_in_the_tensors(ctx):
    x, w = ctx.variable(normal(2, 32)), constant(normal(2, 32), "q8_0")
    wide = gg.broadcast_to(x, (3, 2, 32))
    loss = (wide @ w.T).sum()
    for tensors, error in [
        (x, gg.DTypeError),
        ([None], gg.DTypeError),
        ([w], gg.DTypeError),
        ([wide], gg.ArgumentError),
    ]:
        with pytest.raises(error):
            gg.grad(loss, tensors)
    assert gg.grad(loss, []) == ()
    assert not gg.compute(*gg.grad(loss, [ctx.variable(normal(3))], allow_unused=True))[0].any()
    with pytest.raises(gg.BoundsError):  # even though this gradient does not need the lookup itself
        gg.compute(*gg.grad(x[ctx.input(1, "i32", name="i")].sum(), [x]), inputs={"i": [2]})


def test_cross_entropy_with_hidden_classes_and_wrong_labels():
    logits = constant([[0, -np.inf, 0], [1000, 0, 0]])
    for labels in ([0, 1], [[1.0, 0, 0], [0, 1, 0]]):
        np.testing.assert_allclose(gg.compute(gg.cross_entropy(logits, labels, reduction="none"))[0], [np.log(2), 1000])
    with pytest.raises(gg.BoundsError):
        gg.compute(gg.cross_entropy(logits, [0, 3]))
    with pytest.raises(gg.ShapeError, match="integer labels of shape"):
        gg.cross_entropy(logits, [0.0, 1.0])


@pytest.mark.parametrize("backend", ["cpu", *GPUS])
@pytest.mark.parametrize("name", ["AdamW", "LBFGS", "SGD"])
def test_least_squares(name, backend, ctx):
    a, b, x = normal(40, 8), normal(40, 3), ctx.zeros((8, 3))
    loss = ((ctx.input(a.shape, name="a") @ x - b) ** 2).mean()
    if name == "LBFGS":
        optimizer = gg.optim.LBFGS(loss, [x], history=4, backend=backend)
        optimizer.minimize({"a": a})
        assert optimizer.n_steps < 25
    else:
        options = {"weight_decay": 0} if name == "AdamW" else {"momentum": 0.9}
        optimizer = getattr(gg.optim, name)(loss, [x], lr=0.05, backend=backend, **options)
        for _ in range(250):
            optimizer.step({"a": a})
    np.testing.assert_allclose(x.numpy(), np.linalg.lstsq(a, b, rcond=None)[0], atol=1e-3)


@pytest.mark.parametrize("start", [[-1.2, 1], [2, -2], [0] * 20])
def test_rosenbrock(start, ctx):
    x = ctx.variable(start, "f32")
    optimizer = gg.optim.LBFGS((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), [x])
    losses = [optimizer.step() for _ in range(5)]
    assert losses == sorted(losses, reverse=True) and optimizer.minimize() < 1e-8
    np.testing.assert_allclose(x.numpy(), 1, atol=1e-3)
    assert optimizer.n_steps < 30 + 15 * len(start)


def test_the_line_search_backs_away_from_nan(ctx):
    x, y = ctx.variable(0.5), ctx.variable(normal(2, 1, 1, 2, 2))
    optimizer = gg.optim.LBFGS(50 * x - gg.log(x) + (y.reshape(-1) ** 2).sum(), [x, y])
    optimizer.minimize()
    assert x.item() == pytest.approx(0.02, rel=2e-3) and np.abs(y.numpy()).max() < 2e-3
    x.numpy()[...] = -1
    with pytest.raises(gg.StateError, match="not finite"):
        optimizer.step()


def test_outputs_decay_and_a_failed_step(ctx):
    w, index = ctx.variable([2.0, 4.0]), ctx.input(1, "i32")
    doubled = w * 2
    optimizer = gg.optim.SGD(w[index].sum(), [w], lr=0.5, weight_decay=1, outputs=[doubled])
    with pytest.raises(gg.BoundsError):
        optimizer.step({index: [2]})
    assert optimizer.step({index: [1]}) == 4 and optimizer.n_steps == 1
    assert (w.numpy().tolist(), doubled.numpy().tolist()) == ([1, 1.5], [4, 8])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda loss, w: gg.optim.SGD(loss, w), "collection"),
        (lambda loss, w: gg.optim.SGD(loss, []), "at least one"),
        (lambda loss, w: gg.optim.SGD(loss, [w, w]), "only once"),
        (lambda loss, w: gg.optim.SGD(loss, [constant([1.0])]), "f32 variable"),
        (lambda loss, w: gg.optim.SGD(loss, [gg.Context().zeros(2)]), "does not depend"),
        (lambda loss, w: gg.optim.SGD(loss, [w], lr=-1), "lr must be"),
        (lambda loss, w: gg.optim.SGD(loss, [w], momentum=1), "below 1"),
        (lambda loss, w: gg.optim.AdamW(loss, [w], betas=0.9), "two numbers"),
        (lambda loss, w: gg.optim.AdamW(loss, [w], eps=np.nan), "eps must be"),
        (lambda loss, w: gg.optim.AdamW(loss, [w]).step([1]), "must be a mapping"),
        (lambda loss, w: gg.optim.LBFGS(loss, [w], history=0), "history must be"),
    ],
)
def test_mistakes_in_an_optimizers_arguments(make, message, ctx):
    w = ctx.variable([1.0])
    with pytest.raises(gg.Error, match=message):
        make(w.sum(), w)


# ---- The examples


def train_mnist(folder, output, *options):
    need("matplotlib")
    printed = python(EXAMPLES / "mnist.py", folder, "--output", output, *options, check=True).stdout
    assert Image.open(output.with_suffix(".png")).width > 500
    return float(re.search(r"accuracy ([\d.]+)%", printed)[1])


def classified(graph, pixels):
    Image.fromarray(pixels).save(graph.parent / "digit.png")
    return int(python(EXAMPLES / "classify_digit.py", graph, graph.parent / "digit.png", check=True).stdout[0])


@pytest.mark.parametrize("network", ["dense", "conv"])
def test_the_mnist_example_on_bars(network, tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=1000, dtype=np.uint8)
    images = random.integers(60, size=(1000, 28, 28), dtype=np.uint8)
    images[np.arange(1000), 2 * labels + 4] = 255
    for part, kind in ((part, kind) for part in ("train", "t10k") for kind in ("images", "labels")):
        array = (images if kind == "images" else labels)[slice(800) if part == "train" else slice(800, None)]
        data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        name = f"{part}-{kind}-idx{array.ndim}-ubyte"
        (tmp_path / (f"{name}.gz" if part == "train" else name)).write_bytes(
            gzip.compress(data) if part == "train" else data
        )
    assert train_mnist(tmp_path, tmp_path / "bars.gguf", "--network", network, "--epochs", 8) > 95
    assert classified(tmp_path / "bars.gguf", images[-1]) == labels[-1]


@pytest.mark.parametrize(
    ("network", "upstreams"), [("dense", 97.9), pytest.param("conv", 98.4, marks=pytest.mark.long)]
)
@pytest.mark.slow
def test_mnist_reaches_upstreams_accuracy(network, upstreams, tmp_path):
    folder = data_file("mnist")
    assert train_mnist(folder, tmp_path / "mnist.gguf", "--network", network) >= upstreams
    first = np.frombuffer(gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, 784, 16)
    assert classified(tmp_path / "mnist.gguf", 255 - first.reshape(28, 28)) == 7


@pytest.mark.slow
def test_the_lora_example(tmp_path):
    need("transformers")  # without the oracles, nothing is downloaded
    hub_model(SMOLLM)
    printed = python(EXAMPLES / "lora.py", check=True, cwd=tmp_path).stdout
    first, last = map(float, re.search(r"loss: ([\d.]+) to ([\d.]+)", printed).groups())
    assert last < first / 10
    assert all(answer in printed for answer in ("Zorb? Quillhaven.", "Just cold moss tea.", "Only nine sleeps."))


def test_a_stored_optimizer_goes_on():
    """The file is from AdamW on this loss, after two steps from (1, -2, 3). PyTorch's third step gives these values."""
    w = gg.Context().zeros(3)
    optimizer = gg.optim.AdamW(lambda: (w**4).sum(), [w], lr=0.1)
    assert optimizer.load(Path(__file__).parents[1] / "fixtures" / "optimizer-v1.safetensors") == {"epoch": 1}
    optimizer.step()
    np.testing.assert_allclose(w.numpy(), [0.704932, -1.696959, 2.692826], rtol=1e-5)
