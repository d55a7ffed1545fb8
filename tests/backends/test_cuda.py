"""What is particular to CUDA. The emulated runtime counts what the driver asks of it."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
from devices import is_emulated, require
from families import VARIANTS, write_random
from support import constant, nmse, normal, python

import ggml_cy as gg

COUNTED = ["waits", "bytes_up", "bytes_down", "launches", "graph_launches", "shuffles", "early_launches", "captures"]


@pytest.fixture(autouse=True)
def cuda():
    require("cuda")


@pytest.fixture
def cost_of():
    if not is_emulated("cuda"):
        pytest.skip("needs the emulated runtime")
    module = ctypes.CDLL(str(Path(os.environ["GGML_CY_BACKEND_PATH"], "libggml-cy-cuda.so")))
    counts = np.ctypeslib.as_array((ctypes.c_int64 * len(COUNTED)).in_dll(module, "emulated_counts"))

    def measure(work):
        before = counts.copy()
        work()
        return dict(zip(COUNTED, (counts - before).tolist(), strict=True))

    return measure


@pytest.mark.parametrize("graph_replay", [0, 1])
def test_a_decode_step_costs_one_wait_and_moves_no_weights(cost_of, tiny_gguf, graph_replay):
    model = gg.load(tiny_gguf, backend=f"cuda,graph_replay={graph_replay}")
    for length in (1, 2, 3):
        model.next_logits([5] * length)
    cost = cost_of(lambda: model.next_logits([5] * 4))
    n_bytes = 4 * (6 + 256)  # six numbers for the token, and the page table
    assert (cost["waits"], cost["bytes_up"], cost["graph_launches"]) == (1, n_bytes, graph_replay)
    assert 0 <= cost["bytes_down"] - 4 * model.vocab_size < 200  # the logits and the status
    assert bool(cost["launches"]) != graph_replay
    assert nmse(model.next_logits([5] * 5), gg.load(tiny_gguf).next_logits([5] * 5)) < 1e-6


def test_warp_reductions_can_be_switched_off(cost_of):
    y = gg.rms_norm(constant(normal(2, 99)))
    assert cost_of(lambda: gg.compute(y, backend="cuda"))["shuffles"] > 0
    assert cost_of(lambda: gg.compute(y, backend="cuda,warp_reductions=0"))["shuffles"] == 0


@pytest.mark.parametrize(
    ("option", "columns", "error"), [("dp4a", 2, 1e-4), ("tensor_cores", 9, 1e-6), ("tensor_cores", 70, 1e-6)]
)
def test_the_product_overrides_round_unless_switched_off_or_precise(option, columns, error):
    weights, x = constant(normal(70, 256), "q4_k"), normal(columns, 256)

    def distance(backend, precise=False):
        return nmse(
            gg.compute(gg.mul_mat(weights, x, precise=precise), backend=backend)[0], np.float64(x) @ weights.numpy().T
        )

    assert 1e-9 < distance("cuda") < error
    assert distance("cuda", precise=True) < 1e-9 and distance(f"cuda,{option}=0") < 1e-12
    x[0, 3] = np.nan
    assert np.isnan(gg.compute(gg.mul_mat(weights, x), backend="cuda")[0]).all(1).tolist() == [True] + [False] * (
        columns - 1
    )


def test_early_launches_can_be_switched_off(cost_of):
    y = gg.softmax(gg.rms_norm(constant(normal(2, 99))))
    assert cost_of(lambda: gg.compute(y, backend="cuda"))["early_launches"] == 1
    assert cost_of(lambda: gg.compute(y, backend="cuda,early_launch=0"))["early_launches"] == 0


@pytest.mark.parametrize("columns", [1, 9, 70])
def test_products_share_a_copy_of_their_columns_until_those_change(ctx, columns):
    weights, start = [constant(normal(5, 64, seed=seed), "q8_0") for seed in range(3)], normal(columns, 64)
    x = ctx.variable(start)
    written = gg.set_rows(x, [0], np.ones((1, 64)))
    graph = gg.Graph(gg.mul_mat(weights[0], x), gg.mul_mat(weights[1], x), written, gg.mul_mat(weights[2], written))
    first, second, changed, third = graph.compute(backend="cuda")
    assert (changed[0] == 1).all()
    for result, w, values in zip([first, second, third], weights, [start, start, changed], strict=True):
        assert nmse(result, values @ w.numpy().T) < 1e-4


TYPES = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "q3_k"]  # each with a reader of its own, and the portable one


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("rows", "columns"), [(21, 4), (21, 43), (300, 9), (9000, 17), (21, 65)])
def test_products_on_tensor_cores(dtype, rows, columns):
    if rows > 1000 and is_emulated("cuda"):
        pytest.skip("too large to emulate")
    length = 768 if dtype.endswith("k") else 544
    w, x, bias = constant(normal(rows, length), dtype), normal(columns, length), normal(rows)
    (result,) = gg.compute(gg.relu(gg.mul_mat(w, x) + bias), backend="cuda")
    assert nmse(result, np.maximum(np.float64(x) @ w.numpy().T + bias, 0)) < 1e-6


@pytest.mark.parametrize("dtype", ["q4_k", "q8_0", "iq4_nl"])
@pytest.mark.parametrize(("n_tokens", "error"), [(2, 1e-4), (90, 1e-6)])
def test_experts(dtype, n_tokens, error):
    experts, x = constant(normal(4, 37, 256), dtype), normal(n_tokens, 2, 256)
    ids = np.random.default_rng(0).choice([-1, 0, 0, 0, 1, 3], (n_tokens, 2)).astype(np.int32)
    (result,) = gg.compute(gg.mul_mat_id(experts, x, ids), backend="cuda")
    assert 1e-9 < nmse(result, np.einsum("tcrk,tck->tcr", experts.numpy()[ids], x) * (ids >= 0)[..., None]) < error


@pytest.mark.parametrize(
    "types", [("q4_k", "q4_k"), ("q8_0", "q8_0"), ("f16", "f16"), ("q4_k", "q6_k"), ("f16", "q4_0")]
)
@pytest.mark.parametrize("length", [256, 2304, 4352])
def test_a_norm_before_a_gate(types, length):
    gate, up = (constant(normal(11, length, seed=seed) / 30, dtype) for seed, dtype in enumerate(types))
    x = normal(2, length)
    normalised = gg.rms_norm(constant(x))
    (result,) = gg.compute(gg.silu(gg.mul_mat(gate, normalised)) * gg.mul_mat(up, normalised), backend="cuda")
    a, b = (x / np.sqrt((x * x).mean(1, keepdims=True)) @ w.numpy().T for w in (gate, up))
    assert nmse(result, a / (1 + np.exp(-a)) * b) < 3e-4


@pytest.mark.parametrize("n_tokens", [1, 5, 70])
def test_bundles_and_early_launches_change_no_logit(checkpoint, n_tokens):
    models = [gg.load(checkpoint, quantize="q8_0", backend=name) for name in ("cuda", "cuda,bundles=0,early_launch=0")]
    for token in range(3):  # the last replays a recording
        assert np.array_equal(*(model.logits([token, *range(1, n_tokens)]) for model in models))


def test_only_independent_launches_share_a_bundle(cost_of):
    w, x = [constant(normal(64, 64, seed=seed), "f16") for seed in range(3)], normal(1, 64)
    source = gg.Context().tensor(x)
    apart = gg.Graph(*(gg.mul_mat(one, source) for one in w))
    chained = gg.Graph(gg.mul_mat(w[2], gg.mul_mat(w[1], gg.mul_mat(w[0], source))))
    for graph, backend, count in [(apart, "cuda", 1), (apart, "cuda,bundles=0", 3), (chained, "cuda", 3)]:
        assert cost_of(graph.plan(backend=backend).compute)["launches"] == count


def test_a_layer_takes_eleven_launches(cost_of, tmp_path):
    def launches(n_layers):
        folder = tmp_path / str(n_layers)
        kind, options = VARIANTS["llama 3"]
        write_random(folder, kind, options | {"num_hidden_layers": n_layers, "head_dim": 32})
        model = gg.load(folder, quantize="q8_0", backend="cuda")
        return cost_of(lambda: model.next_logits([5]))["launches"]

    assert launches(3) - launches(2) == 11


def test_weights_that_are_decoded_in_slabs():
    rows = 1100 if is_emulated("cuda") else 66_000
    w, x, bias, residual = constant(normal(rows, 1024), "q4_0"), normal(65, 1024), normal(rows), normal(65, rows)
    (result,) = gg.compute(gg.relu(gg.mul_mat(w, x) + bias) + residual, backend="cuda")
    assert nmse(result, np.maximum(x @ w.numpy().T + bias, 0) + residual) < 1e-6


def test_a_variable_moves_between_devices(ctx):
    if "cuda:1" not in gg.backends():
        pytest.skip("needs two devices")
    counter = ctx.zeros(3)
    graph = gg.Graph(gg.assign(counter, counter + 1).sum())
    plans = [graph.plan(backend=name) for name in ("cuda:0", "cuda:1", "cpu")]
    assert [set(plan.placement.values()) for plan in plans] == [{"cuda"}, {"cuda:1"}, {"cpu"}]
    assert [plans[i].compute()[0] for i in (0, 1, 1, 0, 2, 1)] == [3, 6, 9, 12, 15, 18]


OVERRIDES = {
    "warp_reductions": "multiply_floats multiply_floats_gated normalise_short_rows merge_short_heads",
    "dp4a": "quantize_activations multiply_rounded multiply_rounded_gated multiply_finely_rounded "
    "multiply_rounded_choices",
    "tensor_cores": "activations_to_f16 weights_to_f16 multiply_halves multiply_many_halves multiply_thin_strips "
    "multiply_strips multiply_expert_strips attend_narrow_heads attend_wide_heads",
    "bundles": "bundle",
}
PRODUCTS = """if True:
    import numpy as np, ggml_cy as gg
    for dtype, columns in [("f16", 1), ("q8_0", 1), ("q8_0", 9)]:
        y = gg.rms_norm(gg.mul_mat(gg.Context().tensor(np.ones((5, 64)), dtype), np.ones((columns, 64))))
        assert np.allclose(gg.compute(y, backend="cuda")[0], 1)
"""


@pytest.mark.parametrize(("option", "kernel"), [(one, name) for one in OVERRIDES for name in OVERRIDES[one].split()])
def test_a_kernel_that_differs_is_switched_off(cost_of, option, kernel):
    done = python("-c", PRODUCTS, env={"EMULATED_BROKEN_KERNEL": kernel}, check=True)
    assert done.stderr == f"CUDA0: the kernels of {option} differ from the portable ones, so they are switched off\n"


def test_an_option_that_is_off_is_not_tried(cost_of):
    script = "import ggml_cy; ggml_cy.Backend('cuda,dp4a=0')"
    assert not python("-c", script, env={"EMULATED_BROKEN_KERNEL": "multiply_rounded"}, check=True).stderr


def test_no_kernel_differs():
    assert not python("-c", "import ggml_cy; ggml_cy.Backend('cuda')", check=True).stderr


def test_a_kernel_that_cannot_be_launched_is_switched_off(cost_of):
    done = python("-c", PRODUCTS, env={"EMULATED_BROKEN_KERNEL": "multiply_rounded", "EMULATED_FAULT": "refusal"})
    assert done.returncode == 0
    assert "dp4a cannot run, so they are switched off (CUDA cannot launch a kernel: too many" in done.stderr


def test_a_kernel_that_crashes_ends_the_use_of_the_device(cost_of):
    script = """if True:
        import ggml_cy as gg
        for name in ("cuda", "cuda,dp4a=0"):
            try:
                gg.Backend(name)
            except gg.StateError as error:
                print(error)
    """
    faults = {"EMULATED_BROKEN_KERNEL": "multiply_rounded", "EMULATED_FAULT": "crash"}
    done = python("-c", script, env=faults, check=True)
    assert [line.endswith("start it again with the option dp4a=0") for line in done.stdout.splitlines()] == [True] * 2
    assert not done.stderr
    python("-c", PRODUCTS.replace('"cuda"', '"cuda,dp4a=0"'), env=faults, check=True)


@pytest.mark.parametrize(("fault", "option"), [("replay", "graph_replay"), ("early_in_graph", "early_launch")])
def test_what_goes_wrong_only_in_a_graph_is_switched_off(cost_of, fault, option):
    script = """if True:
        import numpy as np, ggml_cy as gg
        x = gg.Context().input(3)
        plan = gg.Graph(gg.sqrt(gg.exp(x))).plan(backend="cuda")
        for value in range(4):
            assert np.allclose(plan.compute({x: [value] * 3})[0], np.exp(value / 2))
    """
    done = python("-c", script, env={"EMULATED_FAULT": fault}, check=True)
    assert done.stderr == f"CUDA0: the kernels of {option} differ from the portable ones, so they are switched off\n"


def test_a_plan_runs_while_its_capture_fails_and_is_recorded_later(cost_of, ctx, monkeypatch):
    x = ctx.input(3)
    plan = gg.Graph(gg.sqrt(gg.exp(x))).plan(backend="cuda")

    def compute_nine_times():
        for value in range(9):
            np.testing.assert_allclose(plan.compute({x: [value] * 3})[0], np.exp(value / 2), rtol=1e-6)

    monkeypatch.setenv("EMULATED_FAULT", "capture")
    cost = cost_of(compute_nine_times)
    assert (cost["captures"], cost["graph_launches"]) == (4, 0)  # at computes 2, 3, 5 and 9
    monkeypatch.delenv("EMULATED_FAULT")
    cost = cost_of(compute_nine_times)
    assert (cost["captures"], cost["graph_launches"]) == (1, 2)  # from compute 17


def test_the_threads_context_is_left_as_it_was(cost_of):
    """Whether it had none, or one of its own. Nor does the second device make a context on the first."""
    script = """if True:
        import ctypes, os, ggml_cy as gg
        module = ctypes.CDLL(os.environ["GGML_CY_BACKEND_PATH"] + "/libggml-cy-cuda.so")
        context = ctypes.c_void_p()
        for before in (None, 1234):
            module.emulated_set_context(ctypes.c_void_p(before))
            plan = gg.Graph(gg.exp(gg.Context().zeros(1))).plan(backend="cuda:1")
            plan.compute(), plan.compute()
            del plan  # and its recording
            module.emulated_get_context(ctypes.byref(context))
            print(context.value, *(ctypes.c_bool * 2).in_dll(module, "emulated_contexts"))
    """
    assert python("-c", script, check=True).stdout.splitlines() == ["None False True", "1234 False True"]


def test_memory_that_the_driver_refuses(cost_of):
    with pytest.raises(MemoryError, match="CUDA cannot allocate: out of memory"):
        gg.Backend("cuda").allocate(300 << 20)


@pytest.mark.parametrize("options", ["dp4a", "dp4a=", "dp4a=2", "dp4a=1x", "command_buffers=2", "speed=9", ",dp4a=0"])
def test_bad_options(options):
    with pytest.raises(gg.ArgumentError, match=r"has no option|must be from 0 to 1"):
        gg.Backend(f"cuda,{options}")
