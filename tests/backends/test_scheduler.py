"""Splitting graphs, and where values live."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import on_each_gpu, require
from support import LAYOUTS, constant, nmse, normal, variable

import ggml_cy as gg


def places(plan):
    return [(node.op, name) for node, name in plan.placement.items()]


@on_each_gpu
def test_the_cpu_takes_only_what_the_device_lacks(gpu, ctx):
    x, values = ctx.input(9000), normal(9000)
    order = gg.argsort(gg.exp(x))
    plan = gg.Graph(x[order] * 2).plan(backend=gpu)
    assert not gg.Backend(gpu).supports(order)
    assert places(plan) == [("exp", gpu), ("argsort", "cpu"), ("get_rows", gpu), ("mul", gpu)]
    assert plan.n_splits == 3
    np.testing.assert_allclose(plan.compute({x: values})[0], np.sort(values) * 2, atol=1e-6)


@on_each_gpu
def test_nodes_follow_the_weights_that_are_kept(gpu, ctx):
    x, first, second = ctx.input((2, 8)), constant(normal(8, 8)), constant(normal(8, 8, seed=1))
    hidden = gg.relu(x @ first.T)
    plan = gg.Graph(hidden + hidden @ second.T).plan(backend=gpu, keep_on_cpu=[first])
    assert places(plan) == [("mul_mat", "cpu"), ("relu", "cpu"), ("mul_mat", gpu), ("add", gpu)]
    assert (plan.n_splits, plan.n_transfers) == (2, 2)
    expected = np.maximum(normal(2, 8) @ normal(8, 8).T, 0)
    assert nmse(plan.compute({x: normal(2, 8)})[0], expected + expected @ normal(8, 8, seed=1).T) < 1e-12


def random_program(seed):
    """Arithmetic, views and writes on three kinds of variable: a graph, its variables, and what NumPy makes of it."""
    random, ctx = np.random.default_rng(seed), gg.Context()
    variables = [ctx.zeros((6, 6)), variable(normal(6, 6)), variable(normal(6, 6), LAYOUTS[seed % 3])]
    latest, values, steps = list(variables), [ctx.input((6, 6), name="x"), constant(normal(6, 6, seed=2))], []
    for _ in range(14):
        steps.append(step := (random.integers(6), *random.integers(len(values), size=2), random.integers(3)))
        apply(step, values, latest, gg, lambda target, rows, new: gg.set_rows(target, rows, new))

    def numpy_run(x, arrays):
        results = [x, normal(6, 6, seed=2)]
        for step in steps:
            apply(step, results, arrays, np, lambda target, rows, new: target.__setitem__(rows, new) or target)
        return [results[-1], results[-2][1::2, ::3], *arrays]

    return gg.Graph(values[-1], values[-2][1::2, ::3], *latest[:1], *(t[:0] for t in latest[1:])), variables, numpy_run


def apply(step, values, variables, module, write):
    kind, a, b, which = step
    a, b = values[a], values[b]
    if kind == 0:
        variables[which] = write(variables[which], [4, 1], a[2:4] + variables[which][:2])
    else:
        values.append(
            [
                lambda: a + b.T,
                lambda: module.tanh(a @ b),
                lambda: a * b[1],
                lambda: variables[which].T - a,
                lambda: a.T,
            ][kind - 1]()
        )


@on_each_gpu
def test_any_split_of_any_program_gives_numpys_result(gpu):
    for seed in range(120):
        graph, variables, numpy_run = random_program(seed)
        random, arrays = np.random.default_rng(seed), [np.zeros((6, 6), np.float32), normal(6, 6), normal(6, 6)]
        tensors = graph.nodes + graph.leaves
        plans = [
            graph.plan(backend=gpu, keep_on_cpu=[t for t in tensors if random.random() < share])
            for share in (0, 0.1, 0.3)
        ]
        for turn in random.integers(4, size=5):
            x = normal(6, 6, seed=turn)
            results, expected = (
                [*plans, graph.plan()][turn].compute(dict.fromkeys(graph.inputs, x)),
                numpy_run(x, arrays),
            )
            for result, wanted in zip([*results[:3], *variables[1:]], expected, strict=True):
                np.testing.assert_allclose(result, wanted, rtol=2e-3, atol=2e-3, err_msg=f"seed {seed}")


@on_each_gpu
def test_a_variable_stays_on_the_device_until_it_is_looked_at(gpu, ctx):
    counter = ctx.zeros(4)
    plan = gg.Graph(gg.assign(counter, counter + counter.size)[:0]).plan(backend=gpu)
    plan.compute(), plan.compute()
    assert plan.n_transfers == 0
    view = counter.numpy()
    assert view.tolist() == [8] * 4
    view[0] = 100
    plan.compute()
    assert view.tolist() == [104, 12, 12, 12]
    view[1] = 200
    del view
    plan.compute()
    assert gg.compute(counter * 1)[0].tolist() == [108, 204, 16, 16]


@on_each_gpu
def test_bad_indices_and_values_raise_and_the_plan_goes_on(gpu, ctx):
    index, value, table = ctx.input(1, "i64"), ctx.input((1, 32)), constant(normal(4, 32))
    for output, message in [
        (table[index] + value, "get_rows: .* for 4 rows"),
        (gg.set_rows(ctx.zeros((4, 32), "f16"), index, value), "set_rows: .* for 4 rows"),
        (gg.attention(value, table, table, positions=index), "for 4 keys"),
    ]:
        plan = gg.Graph(output).plan(backend=gpu)
        for bad in (4, -5, 2**32):
            with pytest.raises(gg.BoundsError, match=message):
                plan.compute({index: [bad], value: normal(1, 32)})
        inputs = {index: [3], value: normal(1, 32)}
        assert nmse(plan.compute(inputs)[0], gg.compute(output, inputs=inputs)[0]) < 1e-10
    for bad in (np.nan, np.inf, 1e9):
        with pytest.raises(gg.ArgumentError, match="too large for q8_0"):
            gg.compute(value.astype("q8_0"), inputs={value: np.full((1, 32), bad)}, backend=gpu)


@on_each_gpu
def test_running_out_of_device_memory(gpu, ctx):
    backend = gg.Backend(gpu)
    free, total = backend.memory
    assert 0 < free <= total
    with pytest.raises(MemoryError):
        backend.allocate(4 * total)
    huge = [gg.exp(gg.broadcast_to(ctx.input(()), 2**30)) for _ in range(total // 2**32 + 1)]
    with pytest.raises(MemoryError):
        gg.Graph(*(t.sum() for t in huge), *(t[:9].max() for t in huge)).plan(backend=gpu)
    buffer = backend.allocate(1000)
    assert not buffer.is_host and gg.compute(constant([1.0]) + 1, backend=gpu)[0] == 2
    with pytest.raises(BufferError):
        memoryview(buffer)


@on_each_gpu
def test_plans_share_a_weight_which_goes_with_its_tensor(gpu, ctx):
    backend, size = gg.Backend(gpu), 64 << 20
    gc.collect()
    before, weights = backend.memory[0], constant(np.ones((size // 4096, 1024), np.float32))
    plans = [gg.Graph(ctx.input((n, 1024)) @ weights.T).plan(backend=gpu) for n in (1, 2, 3)]
    assert 0.8 * size < before - backend.memory[0] < 1.5 * size
    del weights, plans
    assert before - backend.memory[0] < 0.5 * size


@on_each_gpu
def test_threads_share_a_device(gpu):
    def work(job):
        return gg.compute(gg.softmax(constant(normal(9, 50, seed=job))).sum() * job, backend=gpu)[0]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(work, range(60))), np.arange(60) * 9, rtol=1e-5)


@on_each_gpu
def test_a_profile_has_the_kernels_and_the_transfers(gpu, ctx):
    x = ctx.input((3, 64))
    steps = gg.Graph(gg.relu(x @ constant(normal(5, 64)).T)).plan(backend=gpu).profile({x: normal(3, 64)}).steps
    assert [(step.op, step.operations) for step in steps] == [("cpy", 0), ("mul_mat", 2 * 3 * 5 * 64), ("cpy", 0)]


@pytest.mark.parametrize("name", ["opencl", "blas"])
def test_a_signal_stops_a_long_compute(name, ctx):
    require(name)
    y = w = variable(np.eye(512, dtype=np.float32))
    gg.compute(w @ w, backend=name)
    for _ in range(3000):
        y = y @ w
    done = ctx.zeros(())
    plan = gg.Graph(gg.assign(done, y.sum())).plan(backend=name)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            plan.compute()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert done.item() == 0


@on_each_gpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_gets_an_error(gpu):
    plan = gg.Graph(constant([1.0]) + 1).plan(backend=gpu)
    plan.compute()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            plan.compute()
        except gg.StateError as error:
            del plan
            os._exit(int("spawn" not in str(error) or gpu in gg.backends()))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_blas_takes_the_large_float_products(ctx):
    require("blas")
    x, w = ctx.input((1100, 40)), normal(1030, 40)
    large = gg.relu(x @ constant(w, "f16").T)
    plan = gg.Graph(large, x[:4] @ constant(w).T).plan(2, "blas")
    assert places(plan) == [("mul_mat", "blas"), ("relu", "cpu"), ("mul_mat", "cpu")] and plan.n_transfers == 0
    assert nmse(plan.compute({x: normal(1100, 40)})[0], np.maximum(normal(1100, 40) @ np.float16(w).T, 0)) < 1e-12


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("tpu", gg.UnsupportedError, "the names are cpu, blas, cuda"),
        ("cpu:1", gg.UnsupportedError, "no CPU device 1"),
        ("cuda:-1", gg.UnsupportedError, "expected a name"),
        ("cpu,dp4a=0", gg.ArgumentError, "takes no options"),
        ("cuda:99", gg.UnsupportedError, "this build has no CUDA|cannot start|no CUDA device 99"),
        (0, gg.DTypeError, "must be a string"),
    ],
)
def test_a_backend_that_cannot_start_raises(name, error, message):
    with pytest.raises(error, match=message):
        gg.Backend(name)


def test_mistakes_in_a_plans_arguments():
    graph = gg.Graph(x := constant([1.0]) + 1)
    for kept in (x, [1], None):
        with pytest.raises(gg.DTypeError, match="collection of tensors"):
            graph.plan(keep_on_cpu=kept)
