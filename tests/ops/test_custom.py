import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices import NAMES
from support import LAYOUTS, check, constant, normal, variable

import ggml_cy as gg


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (3, 5), (2, 0), (2, 1, 3, 2, 2)])
def test_a_python_function(shape, layout):
    x = normal(*shape)
    given = variable(x, layout if len(shape) < 5 else "contiguous")
    check(gg.custom(np.fmax, given, constant(0.5, "bf16")) * 2, np.fmax(x, 0.5) * 2)
    check(gg.custom(np.size, given, shape=(), dtype="i32"), np.int32(x.size))


@pytest.mark.parametrize("backend", NAMES)
def test_it_runs_at_each_compute_on_copies(backend):
    seen = []
    doubled = constant([1.0, 2.0]) * 2
    plan = gg.Graph(gg.custom(lambda x: seen.append(x) or x.__iadd__(len(seen)), doubled) + doubled).plan(2, backend)
    assert [plan.compute()[0].tolist() for _ in range(2)] == [[5, 9], [6, 10]]
    assert seen[0].tolist() == [3, 5]


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()])
def test_its_exception_reaches_the_caller(ctx, error):
    def picky(x):
        if x[0] < 0:
            raise error
        return x

    plan = gg.Graph(gg.custom(picky, gg.tanh(ctx.input(1 << 18, name="x")))).plan(2)
    with pytest.raises(type(error)) as raised, ThreadPoolExecutor() as pool:
        pool.submit(plan.compute, {"x": -np.ones(1 << 18)}).result()
    assert raised.value is error and plan.compute({"x": np.zeros(1 << 18)})[0].sum() == 0


@pytest.mark.parametrize(
    ("result", "error"),
    [([1], gg.ShapeError), (None, gg.DTypeError), ([0.5, 1], gg.DTypeError), ([1, 300], gg.ArgumentError)],
)
def test_a_wrong_result_raises(result, error):
    with pytest.raises(error):
        gg.custom(lambda: result, shape=2, dtype="i8").numpy()


def test_it_may_compute_other_graphs_but_not_its_own():
    x = normal(600, 600)
    check(gg.custom(lambda x: gg.tanh(x).numpy(), gg.exp(x)), np.tanh(np.exp(x)))
    plan = gg.Graph(gg.custom(lambda: plan.compute(), shape=1)).plan()
    with pytest.raises(gg.StateError, match="already running"):
        plan.compute()


def test_a_c_function_is_called_for_each_thread():
    data_offset = 248  # of ggml_tensor.data

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)
    def fill(dst, ith, nth, userdata):
        (ctypes.c_float * 3).from_address(ctypes.c_void_p.from_address(dst + data_offset).value)[ith] = 10 * nth + ith

    assert gg.compute(gg.custom(fill, shape=3), n_threads=3)[0].tolist() == [30, 31, 32]
    with pytest.raises(gg.ArgumentError, match="NULL"):
        gg.custom(type(fill)(), shape=3)


def test_it_has_no_gradient_and_no_place_in_a_file(tmp_path):
    x = variable(normal(3))
    with pytest.raises(gg.UnsupportedError, match="not known"):
        gg.grad(gg.custom(np.sin, x).sum(), [x])
    with pytest.raises(gg.UnsupportedError, match="holds no code"):
        gg.Graph(gg.custom(np.sin, x)).save(tmp_path / "graph.gguf")
    gg.Graph(gg.sin(x)).save(tmp_path / "graph.gguf")
    with gg.GGUF(tmp_path / "graph.gguf") as file:
        for op in ("CUSTOM", "MAP_CUSTOM1"):
            gg.write_gguf(tmp_path / "forged.gguf", file.tensors, {**file.metadata, "graph.ops": ["VARIABLE", op]})
            with pytest.raises(gg.FormatError, match="custom op"):
                gg.Graph.load(tmp_path / "forged.gguf")
