"""The conformance list on every backend, and the list itself."""

import collections
import importlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from devices import GPUS, NAMES, on_each_gpu, require
from oracles import program
from support import GGML_ONLY_OPS, nmse, normal, run

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.graphs.conformance import CASES, judge
from ggml_cy.graphs.conformance.operands import QUANTIZED, Case

ROOT = Path(__file__).parents[2]
PORTABLE_CUDA = ["cuda,warp_reductions=0,dp4a=0,tensor_cores=0"] * ("cuda" in NAMES)


@pytest.mark.parametrize("name", NAMES + PORTABLE_CUDA)
def test_no_claimed_case_fails(name):
    outcomes = [judge(case, gg.Backend(name)) for case in CASES]
    assert [outcome for outcome in outcomes if outcome.status == "failed"] == []
    share = sum(outcome.status == "passed" for outcome in outcomes) / len(outcomes)
    assert share == 1 if name == "cpu" else share > 0.01 if name == "blas" else share >= 0.98


def test_the_list_has_every_op():
    header = (ROOT / "vendor/ggml/include/ggml.h").read_text()
    named = {name.lower() for name in re.findall(r"X\((\w+)\)", header)}
    without_a_case = {"none", "unary", "glu", "reshape", "view", "permute", "transpose", "detach"}
    without_a_case |= {"custom", "map_custom1", "map_custom2", "map_custom3", "solve_tri"} | GGML_ONLY_OPS
    without_a_case |= {"out_prod_id", "ssm_scan_back", "gated_delta_net_back"}  # which only the CPU has
    only_in_c = {"dup", "scale", "round"}  # tests/c/test_backends.c has these
    assert named - {node.op for case in CASES for node in gg.Graph(case.build()).nodes} <= without_a_case | only_in_c


@pytest.mark.parametrize("name", [name for name in NAMES if name != "blas"])
@pytest.mark.parametrize("hidden_by", ["pages", "mask"])
def test_one_sequences_infinity_reaches_no_other(name, hidden_by, ctx):
    """Three sequences decode a token each. They are long enough to be split, and stale rows lie between them."""
    starts, positions, pages = np.array([0, 1216, 1280]), np.array([1170, 1230, 1300]), np.arange(21)[::-1]
    is_seen = (starts[:, None] <= np.arange(1344)) & (np.arange(1344) <= positions[:, None])
    rows = np.arange(1344)
    if hidden_by == "pages":
        rows = pages[rows // 64] * 64 + rows % 64
        options = {"starts": starts, "positions": positions, "pages": pages}
    else:
        is_seen[:, 600] = False
        options = {"mask": np.where(is_seen, 0, -np.inf).astype(np.float32)}
    q, k, v = normal(3, 32), np.float16(normal(1344, 32, seed=1)), np.float16(normal(1344, 32, seed=2))
    weights = np.exp(np.float64(q) @ k[rows].T / 32**0.5) * is_seen
    expected = weights @ v[rows] / weights.sum(axis=1, keepdims=True)
    is_spoiled = ~(is_seen[0] | is_seen[2])
    k[rows[is_spoiled]] = v[rows[is_spoiled]] = np.inf
    y = gg.attention(ctx.tensor(q), ctx.tensor(k, "f16"), ctx.tensor(v, "f16"), **options)
    (result,) = gg.Graph(y).plan(2, name).compute()
    assert nmse(result[::2], expected[::2]) < 1e-6 and not np.isfinite(result[1]).any()


@on_each_gpu
def test_only_the_simplest_types_are_encoded_on_a_gpu(gpu, ctx):
    backend, x = gg.Backend(gpu), ctx.input(256)

    def is_encoded(dtype):
        try:
            return backend.supports(x.astype(dtype))
        except gg.Error:  # nothing casts to it
            return False

    assert set(filter(is_encoded, QUANTIZED)) == {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0"}


@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
def test_a_wrong_result_fails(wrong, monkeypatch, capsys):
    factors = iter([wrong, 1] * 2)

    def drifting(make):
        return make((99,)) * next(factors)

    assert judge(Case(drifting, {}), gg.Backend()).status == "failed"
    monkeypatch.setattr(importlib.import_module("ggml_cy.graphs.conformance"), "CASES", [Case(drifting, {})])
    assert main(["ops"]) == 1
    assert capsys.readouterr().out.startswith("failed")


@pytest.mark.parametrize("name", ["cpu", *GPUS])
def test_the_command(name):
    report = json.loads(run("ops", "--backend", name, "--filter", "top_k", "--json", check=True).stdout)
    counts = collections.Counter(case["status"] for case in report["cases"])
    assert counts == ({"passed": 5} if name == "cpu" else {"passed": 4, "unsupported": 1})
    assert [report[status] for status in counts] == list(counts.values())
    assert f"{counts['unsupported']} unsupported" in run("ops", "--backend", name, "--filter", "top_k").stdout


def test_the_table_in_the_docs_is_current():
    require("opencl"), require("blas")
    tool = runpy.run_path(str(ROOT / "tools/make_support_table.py"))
    assert tool["table"]("opencl") in (ROOT / "docs/backends.md").read_text()


@pytest.mark.long
def test_oclgrind_finds_no_race_or_stray_access():
    require("opencl")
    command = [
        program("oclgrind"),
        "--data-races",
        "--check-api",
        sys.executable,
        Path(__file__).parent / "small_cases.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:3000]) == (0, "")
    assert "Oclgrind" in done.stdout
