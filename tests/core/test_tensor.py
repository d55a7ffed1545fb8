import gc
import logging
import weakref

import numpy as np
import pytest
from oracles import need
from support import constant, normal, python, variable
from systems import IMPORTABLE

import ggml_cy as gg


def test_a_tensor_describes_itself(ctx):
    w = ctx.tensor(np.zeros((3, 256)), "Q4_K", name="w")
    assert (w.shape, w.ne, w.nb, w.dtype, w.nbytes) == (
        (3, 256),
        (256, 3, 1, 1),
        (144, 144, 432, 432),
        gg.DType.Q4_K,
        432,
    )
    assert repr(w) == "<Tensor 'w' constant q4_k[3, 256]>"
    assert w.T.shape == (256, 3) and w.T.T is w
    assert [ctx.tensor(np.ones(2, kind)).dtype for kind in ("f8", "f2", "u1", "?", ">i4")] == [
        "f32",
        "f16",
        "u8",
        "bool",
        "i32",
    ]


def test_constants_are_copies_and_variables_share(ctx):
    array = normal(3, 4)
    fixed, shared = ctx.tensor(array), ctx.from_numpy(array)
    array += 1
    np.testing.assert_allclose(gg.compute(shared - fixed)[0], 1, atol=1e-6)
    assert not fixed.numpy().flags.writeable
    for exported in (
        shared.numpy(),
        np.asarray(shared),
        np.asarray(memoryview(shared)),
        np.from_dlpack(shared),
        shared.T.numpy().T,
    ):
        assert np.shares_memory(exported, array)
        np.testing.assert_array_equal(exported, array)
    assert not np.shares_memory(np.array(shared), array)


def test_dlpack_with_pytorch(ctx):
    torch = need("torch")
    source = torch.arange(6.0).reshape(2, 3).T
    shared = ctx.from_dlpack(source)
    source += 1
    doubled = shared * 2
    gg.compute(doubled)
    assert torch.equal(torch.from_dlpack(doubled), source * 2)
    assert torch.from_dlpack(shared).data_ptr() == source.data_ptr()


def test_lifetimes():
    array = normal(5)
    alive, expected = weakref.ref(array), array * 2
    with gg.Context() as ctx:
        y = ctx.from_numpy(array) * 2
        view = ctx.tensor(expected).numpy()
    plan = gg.Graph(y).plan()
    del array, ctx, y
    gc.collect()
    np.testing.assert_array_equal(plan.compute()[0], expected)
    np.testing.assert_array_equal(view, expected)
    del plan
    assert alive() is None


def test_a_budget_counts_live_tensors():
    ctx = gg.Context(mem_size=1000)
    held = ctx.zeros(200)
    with pytest.raises(gg.AllocationError, match="200 of 1000 are left"):
        ctx.tensor(np.ones(100))
    del held
    assert ctx.used_mem == 0 and ctx.zeros(250).nbytes == 1000


@pytest.mark.slow
def test_a_chain_of_a_million_nodes():
    x = one = constant(1.0)
    for _ in range(1_000_000):
        x = x + one
    assert gg.compute(x)[0] == 1_000_001
    del x


def test_building_and_dropping_graphs_holds_steady_memory():
    script = """
import numpy as np, ggml_cy as gg, systems
def peak_after(rounds):
    for _ in range(rounds):
        ctx = gg.Context()
        x = ctx.input((4, 256), name="x")
        y = gg.gelu(x @ ctx.tensor(np.ones((256, 256)), "q8_0").T + 1).T
        memoryview(gg.compute(y, inputs={"x": np.ones((4, 256))})[0]), memoryview(y)
    return systems.memory("peak")
print(peak_after(500), peak_after(5000))
"""
    before, after = map(int, python("-c", IMPORTABLE + script, check=True).stdout.split())
    assert after < 1.03 * before


def test_packing_leaves_an_exported_constant_readable():
    w = constant(normal(300, 300))
    view = w.numpy()
    gg.compute(normal(2, 300) @ w.T)
    np.testing.assert_array_equal(view, normal(300, 300))


def computed(tensor, **inputs):
    return gg.compute(tensor, inputs=inputs)


X, Q = variable(normal(2, 32)), constant(normal(2, 32), "q8_0")
PICKS = gg.Context().input(1, "i32", name="i")
MISTAKES = {
    gg.ShapeError: [
        lambda: X + normal(2, 16),
        lambda: X @ X,
        lambda: normal(4, 2, 2) @ variable(normal(2, 2, 2)),
        lambda: X.reshape(5, -1),
        lambda: X.reshape(-1, -1),
        lambda: X.sum(2),
        lambda: X.transpose(0, 0),
        lambda: X[(None,) * 7],
        lambda: X.item(),
        lambda: constant(normal(2, 33), "q4_0"),
        lambda: constant([[1], [1, 2]]),
        lambda: gg.Context().input((-1, 2)),
        lambda: gg.concatenate([X, X.T]),
        lambda: gg.rope(X[None], [0], n_dims=7),
        lambda: gg.attention(X, X[:, :8], X),
        lambda: computed(X[PICKS], i=[0, 1]),
    ],
    gg.DTypeError: [
        lambda: X + "1",
        lambda: X + None,
        lambda: X + 1j,
        lambda: Q + 1,
        lambda: gg.relu(Q),
        lambda: gg.relu(Q.T),
        lambda: Q[:, :16],
        lambda: X.T @ Q,
        lambda: variable(np.ones(2)) * 2,
        lambda: X.astype("q9_9"),
        lambda: X[1.5],
        lambda: X & 1,
        lambda: X[X],
        lambda: bool(X),
        lambda: bool(X == 0),
        lambda: gg.Graph([X]),
        lambda: gg.Tensor(),
        lambda: variable(np.ones(2, ">f4")),
        lambda: computed(X[PICKS], i=[0.5]),
    ],
    gg.BoundsError: [
        lambda: X[2],
        lambda: X[0, 0, 0],
        lambda: X[[-3]],
        lambda: computed(X[PICKS], i=[2]),
        lambda: computed(gg.set_rows(X, PICKS, 0.0), i=[-3]),
        lambda: computed(gg.attention(X[:1], X, X, positions=PICKS), i=[2]),
    ],
    gg.ArgumentError: [
        lambda: X[::0],
        lambda: gg.top_k(X, 33),
        lambda: gg.rms_norm(X, eps=-1),
        lambda: gg.assign(Q, X),
        lambda: gg.assign(X + 1, X),
        lambda: gg.assign(gg.broadcast_to(X, (3, 2, 32)), 0.0),
        lambda: gg.assign(variable(np.frombuffer(b"1234", np.float32)), 0.0),
        lambda: variable(normal(3)[::-1]),
        lambda: constant([300], "i8"),
        lambda: constant([1], "i8") + 300,
        lambda: gg.Graph(X).plan(0),
        lambda: computed(X[PICKS]),
        lambda: computed(X[PICKS], i=[0], j=[0]),
        lambda: computed(X[PICKS], i=[2**40]),
        lambda: computed((X / 0).astype("q4_0")),
        lambda: gg.Context().input(1, name="x" * 64),
    ],
    gg.AllocationError: [
        lambda: gg.Context().zeros((2**40, 2**40)),
        lambda: gg.compute(gg.broadcast_to(X, (2**39, 2, 32)) + 1),
        lambda: gg.Backend().allocate(2**60),
    ],
    gg.StateError: [lambda: (X + PICKS).numpy(), lambda: PICKS.numpy(), lambda: gg.Tensor.__new__(gg.Tensor) + 1],
    gg.UnsupportedError: [
        lambda: gg.Backend("abacus"),
        lambda: X[X > 0],
        lambda: gg.Context().zeros((1, 256)).astype("iq2_xxs"),  # which needs importance weights
    ],
}


@pytest.mark.parametrize(("error", "mistake"), [(error, one) for error, several in MISTAKES.items() for one in several])
def test_mistakes_raise(error, mistake):
    with pytest.raises(error):
        mistake()


def test_a_closed_context_makes_nothing_new():
    with gg.Context() as ctx:
        x = ctx.tensor([1.0])
    with pytest.raises(gg.StateError, match="closed"):
        ctx.zeros(1)
    assert gg.compute(x + x)[0] == 2


def test_the_core_logs_through_logging(caplog, capfd):
    with caplog.at_level(logging.DEBUG, "ggml_cy"), pytest.raises(ValueError, match=r"\(2, 32\) and \(2, 8\)"):
        gg.mul_mat(X, X[:, :8])
    assert "mul_mat" in caplog.text
    assert capfd.readouterr().err == ""


def test_backend_and_buffer():
    backend = gg.Backend("CPU")
    assert gg.backends()[0] == backend.name and backend.supports(X + 1) and backend.memory[1] > 0
    buffer = backend.allocate(64)
    shared = variable(np.frombuffer(buffer, np.int8))
    buffer.clear(3)
    assert gg.compute(shared.sum())[0] == 192
