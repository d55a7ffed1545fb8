"""The kernels are chosen once per process, so each lower level runs the op tests in a process of its own."""

import platform
from pathlib import Path

import pytest
from support import python

import ggml_cy as gg

LEVELS = (
    ["generic", "neon", "neon_dotprod", "neon_i8mm"]
    if platform.machine() in ("aarch64", "arm64")
    else ["generic", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"]
)
SHOW = "import ggml_cy; print(ggml_cy.cpu_isa())"
LOWER = LEVELS[: LEVELS.index(gg.cpu_isa())]


@pytest.mark.parametrize(
    "level", [pytest.param(level, marks=[pytest.mark.slow] * (level != "avx2")) for level in LOWER]
)
def test_ops_at_a_lower_level(level):
    env = {"GGML_CY_ISA": level}
    chosen = python("-c", SHOW, env=env).stdout.strip()
    if (level, chosen) == ("avx_vnni", "avx2"):
        pytest.skip("this CPU has AVX-512 but not AVX-VNNI")
    assert chosen == level
    done = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", Path(__file__).parents[1] / "ops", env=env)
    assert done.returncode == 0, done.stdout[-4000:]


def test_an_unknown_level_is_an_error():
    assert "ArgumentError: GGML_CY_ISA is 'sse9'" in python("-c", SHOW, env={"GGML_CY_ISA": "sse9"}).stderr
