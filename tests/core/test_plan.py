import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import NAMES
from support import LAYOUTS, check, constant, normal, variable
from systems import IS_WINDOWS, ctrl_c_after

import ggml_cy as gg


@pytest.mark.parametrize("rows", [3, 3000])  # the large arrays are used in place
def test_results_are_the_callers_and_inputs_stay_intact(ctx, rows):
    x = ctx.input((rows, 64), name="x")
    y = gg.relu(x[:] * 2)
    plan, first, second = gg.Graph(y, y.T, x, y).plan(), normal(rows, 64), normal(rows, 64, seed=1)
    single = gg.Graph(y).plan()
    results = [plan.compute({x: first}), plan.compute({"x": np.float64(second)}), single.compute({x: first})]
    single.compute({x: second})
    for (out, *others), given in zip(results, (first, second, first), strict=True):
        np.testing.assert_array_equal(out, np.maximum(2 * given, 0))
        for other, expected in zip(others, (out.T, given, out), strict=False):
            np.testing.assert_array_equal(other, expected)
    np.testing.assert_array_equal(first, normal(rows, 64))
    np.testing.assert_array_equal(y.numpy(), results[1][0])


def test_intermediates_share_memory(ctx):
    y = ctx.input(1 << 16)
    for _ in range(50):
        y = gg.flip(gg.tanh(y))
    assert gg.Graph(y).plan().buffer_size <= 3 * y.nbytes


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3, 2)])
def test_effects_run_and_give_nothing(ctx, shape, tmp_path):
    total, x = ctx.variable(np.ones(shape), name="total"), ctx.input(shape, name="x")
    given, write = normal(*shape), gg.assign(total, total + x)
    assert gg.Graph(effects=[write]).compute({x: given}) == ()
    graph = gg.Graph(x * 2, effects=[write])
    (doubled,) = graph.compute({x: given})
    np.testing.assert_array_equal(doubled, given * 2)
    np.testing.assert_array_equal(total.numpy(), 1 + given + given)

    graph.save(tmp_path / "graph.gguf")
    loaded = gg.Graph.load(tmp_path / "graph.gguf")
    assert len(loaded.compute({"x": given})) == 1
    (own_total,) = (leaf for leaf in loaded.leaves if leaf.name == "total")
    np.testing.assert_array_equal(own_total.numpy(), 1 + given + given + given)
    with pytest.raises(gg.DTypeError, match="effects"):
        gg.Graph(x, effects=[given])


def test_readers_of_the_old_version_run_before_the_write():
    w, x = variable(np.eye(2, dtype=np.float32)), constant([[1.0, 2.0]])
    before = x @ w.T
    written = gg.assign(w, w.T * 3)
    plan = gg.Graph(x @ written.T, before + 1, before * 1).plan()
    assert [out.tolist() for out in plan.compute()] == [[[3, 6]], [[2, 3]], [[1, 2]]]
    assert plan.compute()[0].tolist() == [[9, 18]]


def test_fusion_does_not_move_a_read_past_a_write():
    w, x = variable(np.eye(2, dtype=np.float32)), constant([[1.0, 2.0]])
    assert gg.compute(x @ w.T + gg.assign(w, 5.0)[:1])[0].tolist() == [[6, 7]]


def test_a_write_may_read_its_own_target():
    w = variable(np.arange(6, dtype=np.float32))
    gg.compute(gg.assign(w[1:], w[:-1]))
    assert w.numpy().tolist() == [0, 0, 1, 2, 3, 4]


def test_needing_both_versions_at_once_is_refused(ctx):
    w = ctx.zeros(3)
    with pytest.raises(gg.ArgumentError, match="old value"):
        gg.Graph(gg.assign(w, 1.0) + w)


def test_threads_take_turns(ctx):
    counter, x = ctx.zeros(200_000), ctx.input(())
    shared = gg.Graph(gg.assign(counter, counter + 1).min(), x * 2).plan(2)
    own = [gg.Graph(gg.assign(counter, counter + 1).min(), x * 2).plan(2) for _ in range(2)]

    def work(job):
        return [float(out) for out in [shared, *own][job % 3].compute({x: job})]

    with ThreadPoolExecutor(6) as pool:
        counts, doubles = zip(*pool.map(work, range(120)), strict=True)
    assert sorted(counts) == list(range(1, 121)) and list(doubles) == list(range(0, 240, 2))


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_signal_stops_a_long_compute(ctx, n_threads):
    y, w = ctx.variable(np.eye(1024)), constant(np.eye(1024))
    for _ in range(3000):
        y = y @ w
    done = ctx.zeros(())
    plan = gg.Graph(gg.assign(done, y.sum())).plan(n_threads)
    for _ in range(2):  # the plan is usable afterwards
        with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
            plan.compute()
    assert done.item() == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no fork")
def test_a_plan_works_after_fork():
    plan = gg.Graph(gg.exp(variable(normal(500, 500))).sum()).plan(3)
    expected = plan.compute()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(plan.compute() != expected))
    assert os.waitpid(child, 0)[1] == 0


def test_graph_listing_and_dot(ctx):
    x = ctx.input(2, name='a"]; b\\\n')
    y = gg.relu(x + x)
    graph = gg.Graph(y)
    assert graph.leaves == (x,) and [node.op for node in graph.nodes] == ["add", "relu"]
    assert r'n0 [label="a\"]; b\\\\n\ninput\nf32[2]", shape=ellipse];' in graph.to_dot()
    assert graph.to_dot().count("n0 -> n1;") == 2


def test_profile():
    y = gg.softmax(gg.relu(variable(normal(5, 64)) @ constant(normal(7, 64), "q8_0").T))
    profile = gg.Graph(y).plan().profile()
    product, softmax = profile.steps
    assert (product.op, product.shape, product.operations) == ("mul_mat", (5, 7), 2 * 5 * 7 * 64)
    assert product.n_bytes == 7 * 68 + 4 * 5 * 64 + 4 * 35 and softmax.op == "soft_max"
    assert len(str(profile).splitlines()) == 3
    events = json.loads(profile.to_chrome_trace())["traceEvents"]
    assert events[1]["ts"] == events[0]["dur"] > 0


def test_profile_counts_only_the_keys_that_attention_reads():
    ctx = gg.Context()
    starts, positions = ctx.input(3, dtype="i32"), ctx.input(3, dtype="i32")
    k, v = variable(normal(1, 1000, 16)), variable(normal(1, 1000, 8))
    y = gg.attention(variable(normal(2, 3, 16)), k, v, starts=starts, positions=positions)
    step = gg.Graph(y).plan().profile({starts: [0, 0, 500], positions: [8, 9, 504]}).steps[0]
    assert step.operations == 2 * (9 + 10 + 5) * (16 + 8) * 2
    assert step.n_bytes == 4 * ((10 + 5) * (16 + 8) + 2 * 3 * (16 + 8) + 3 + 3)


def test_an_output_may_be_given_twice():
    y = variable(normal(300, 300)) + 1  # large enough to be computed in the caller's array
    first, second = gg.compute(y, y)
    assert not np.shares_memory(first, second) and (first == second).all() and (first == normal(300, 300) + 1).all()


def test_constants_are_folded(ctx):
    x, table = ctx.input((5, 8)), np.sin(np.arange(8) * 0.5)
    plan = gg.Graph(x @ gg.softmax(gg.sin(gg.arange(8) * 0.5)[:, None] * gg.eye(8)).T).plan()
    weights = np.exp(table[:, None] * np.eye(8))
    np.testing.assert_allclose(
        plan.compute({x: normal(5, 8)})[0], normal(5, 8) @ (weights.T / weights.sum(1)), atol=1e-5
    )
    assert plan.n_steps == 1


def test_an_error_among_constants_is_raised_by_the_compute(ctx):
    plan = gg.Graph(ctx.input(1, name="x") + gg.take([1.0], gg.arange(1) + 5)).plan()
    with pytest.raises(gg.BoundsError):
        plan.compute({"x": [1]})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chain_of_elementwise_ops_is_one_step(layout):
    x, y = normal(3, 7, 1031), normal(7, 1)
    result = 2 - gg.tanh(variable(x, layout) * variable(y) + 1) / variable(np.exp(x))
    check(result, 2 - np.tanh(x * y + 1) / np.exp(x), tolerance=1e-5)
    assert gg.Graph(gg.tanh(variable(x, layout) * variable(y) + 1) / 3).plan().n_steps == 1


@pytest.mark.parametrize("backend", NAMES)
def test_a_long_sum_in_a_product_keeps_its_precision(backend):
    x = variable(np.full((1_000_000, 4), 0.1, np.float32))
    for product in x.T @ x, x.T @ x[:, 0], variable(x.numpy()[:, 0].copy()) @ variable(x.numpy()[:, 0].copy()):
        np.testing.assert_allclose(gg.compute(product, backend=backend)[0], 1e4, rtol=1e-3)


@pytest.mark.parametrize("backend", NAMES)
@pytest.mark.parametrize("n_queries", [1, 40])
def test_a_row_masked_with_the_lowest_float_sees_every_key_alike(backend, n_queries):
    q, k, mask = normal(2, n_queries, 32), normal(2, 70, 32), np.full((n_queries, 70), np.finfo(np.float32).min)
    (result,) = gg.compute(gg.attention(q, k, k, mask=mask), backend=backend)
    np.testing.assert_allclose(result, np.broadcast_to(k.mean(1, keepdims=True), q.shape), atol=1e-5)


def test_a_large_result_is_used_again_only_when_nobody_holds_it(ctx):
    x = ctx.input(100_000)
    plan = gg.Graph(x + 1).plan()
    views = [plan.compute({x: np.full(x.shape, value)})[0][::2] for value in range(3)]
    for value in range(3, 9):
        assert (plan.compute({x: np.full(x.shape, value)})[0] == value + 1).all()
    assert [set(view.tolist()) for view in views] == [{1}, {2}, {3}]
