"""The backends under test: those that GGML_CY_TEST_BACKENDS names, which must start, or else all that do."""

import os

import pytest

import ggml_cy as gg

NAMES = os.environ.get("GGML_CY_TEST_BACKENDS", "").split() or [name for name in gg.backends() if ":" not in name]
GPUS = [name for name in NAMES if name not in ("cpu", "blas")]

on_each_gpu = pytest.mark.parametrize("gpu", GPUS)


def is_emulated(name):
    return gg.Backend(name).description == "emulated"


def require(name):
    if name not in NAMES:
        pytest.skip(f"needs the {name} backend")
