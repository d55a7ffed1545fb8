"""What is particular to OpenCL. strict_opencl.c gives the real runtime a small limit, or terminates its commands."""

import subprocess
from pathlib import Path

import pytest
from devices import require
from oracles import program
from support import python


@pytest.fixture(scope="module")
def strictly(tmp_path_factory):
    """Runs a script, and returns the lines that it prints."""
    require("opencl")
    source, library = Path(__file__).parent / "strict_opencl.c", tmp_path_factory.mktemp("opencl") / "strict.so"
    options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([program("gcc"), *options, source, "-lOpenCL", "-o", library], check=True)

    def run(script, *arguments, **settings):
        done = python("-c", script, *arguments, env={"LD_PRELOAD": str(library), **settings})
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_terminated_command_raises_and_the_plan_goes_on(strictly):
    script = """if True:
        import os, ggml_cy as gg
        for kind in ("kernel", "write", "read", "fill"):
            ctx = gg.Context()
            x = ctx.input(1)
            plan = gg.Graph(x + ctx.zeros(1)).plan(backend="opencl")
            os.environ["STRICT_TERMINATED"] = kind
            try:
                plan.compute({x: [3]})
            except gg.StateError as error:
                print(error)
            del os.environ["STRICT_TERMINATED"]
            print(plan.compute({x: [4]})[0][0])
    """
    assert strictly(script) == ["OpenCL cannot finish its work: error -5", "4.0"] * 4


def test_a_plan_that_is_larger_than_any_buffer(strictly):
    """Random sums of tensors of several sizes, whose memory is freed and taken again in many parts."""
    script = """if True:
        import numpy as np, ggml_cy as gg
        def program(module, x, random):
            values = [x]
            for _ in range(60):
                a, b = (values[i] for i in random.integers(len(values), size=2))
                values.append(module.concatenate([a + b.mean(), b * 0.5])[: random.integers(1, 1200)] * 0.9)
            return values[30:]
        start = np.linspace(-1, 1, 1200, dtype=np.float32)
        for seed in range(8):
            x = gg.Context().input(start.shape)
            plan = gg.Graph(*program(gg, x, np.random.default_rng(seed))).plan(backend="opencl")
            expected = program(np, start, np.random.default_rng(seed))
            for result, wanted in zip(plan.compute({x: start}), expected, strict=True):
                np.testing.assert_allclose(result, wanted, atol=1e-5)
            assert sum(one.nbytes for one in expected) > 3 * 10_000
        try:
            gg.compute(gg.exp(gg.Context().zeros(2500)), backend="opencl")
        except MemoryError as error:
            print(error)
    """
    assert strictly(script, STRICT_LARGEST="10000") == [
        "OpenCL0: cannot allocate 10000 bytes in one piece; the device's limit is 9984"
    ]
