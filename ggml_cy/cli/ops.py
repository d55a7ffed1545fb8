"""The command that runs the conformance list."""

import argparse
import collections
import dataclasses
import json

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import Command, add_json, add_threads

STATUSES = ("passed", "failed", "unsupported")


def describe_ops(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", help="default: auto")
    parser.add_argument("--filter", default="", metavar="TEXT", help="only the cases whose description has this text")
    add_threads(parser)
    add_json(parser)


def ops(arguments: argparse.Namespace) -> None:
    """Test a backend's kernels against the reference ones. It exits with 1 if a case fails."""
    from tqdm import tqdm

    from ggml_cy.graphs.conformance import CASES, judge

    backend, chosen = gg.Backend(arguments.backend), [case for case in CASES if arguments.filter in str(case)]
    if not chosen:
        raise gg.ArgumentError(f"no case has {arguments.filter!r} in its description")
    outcomes = []
    for case in tqdm(chosen, unit="case", leave=False, disable=None if arguments.json else True):
        outcomes.append(outcome := judge(case, backend, arguments.threads))
        detail = outcome.reason or ("" if outcome.error is None else f"NMSE {outcome.error:.1e} of {outcome.limit:.0e}")
        if not arguments.json:
            print(f"{outcome.status:<12}{outcome.op:<18}{outcome.case}  {one_line(detail)}".rstrip(), flush=True)
    counts = collections.Counter[str](outcome.status for outcome in outcomes)
    totals = {status: counts[status] for status in STATUSES}
    if arguments.json:
        listed = [dataclasses.asdict(outcome) for outcome in outcomes]
        print(json.dumps({"backend": backend.name, "device": backend.description, **totals, "cases": listed}))
    else:
        summary = ", ".join(f"{n} {status}" for status, n in totals.items())
        print(f"\n{backend.name} ({one_line(backend.description)}): {summary}")
    if counts["failed"]:
        raise gg.StateError(f"{backend.name} failed {counts['failed']} of {len(outcomes)} cases")


COMMANDS: dict[str, Command] = {"ops": (describe_ops, ops)}
