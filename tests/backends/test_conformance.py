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
from devices import GPUS, NAMES, require
from oracles import program
from support import GGML_ONLY_OPS, run

import ggml_cy as gg
from ggml_cy._conformance import CASES, judge
from ggml_cy._conformance.operands import Case
from ggml_cy.cli import main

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
    only_in_c = {"dup", "scale", "round"}  # tests/c/test_backends.c has these
    assert named - {node.op for case in CASES for node in gg.Graph(case.build()).nodes} <= without_a_case | only_in_c


@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
def test_a_wrong_result_fails(wrong, monkeypatch, capsys):
    factors = iter([wrong, 1] * 2)

    def drifting(make):
        return make((99,)) * next(factors)

    assert judge(Case(drifting, {}), gg.Backend()).status == "failed"
    monkeypatch.setattr(importlib.import_module("ggml_cy._conformance"), "CASES", [Case(drifting, {})])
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
