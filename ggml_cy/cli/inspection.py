"""The commands that describe a file or this machine."""

import argparse
import json
import math
from typing import Any

import numpy as np

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import Command, add_json


def plain(value: Any) -> Any:
    """A metadata value for JSON, which has no NaN or infinity."""
    if isinstance(value, np.ndarray | list):
        return [plain(item) for item in (value if isinstance(value, list) else value.tolist())]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def summary(value: Any) -> str:
    if isinstance(value, np.ndarray | list):
        rest = f", ... {len(value)} in all" if len(value) > 4 else ""
        return f"[{', '.join(summary(item) for item in value[:4])}{rest}]"
    if isinstance(value, str):
        return repr(value[:60]) + (f"... {len(value)} characters" if len(value) > 60 else "")
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)


def describe_inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a GGUF file, or any part of a split one")
    add_json(parser)


def inspect(arguments: argparse.Namespace) -> None:
    """List the metadata and tensors of a GGUF file."""
    with gg.GGUF(arguments.file) as file:
        tensors = file.listing()
        if arguments.json:
            listed = [{"name": t.name, "type": t.dtype, "shape": t.shape, "bytes": t.nbytes} for t in tensors]
            metadata = {key: plain(value) for key, value in file.metadata.items()}
            report = {"version": file.version, "alignment": file.alignment, "metadata": metadata, "tensors": listed}
            print(json.dumps(report))
            return
        n_weights, n_bytes = sum(t.size for t in tensors), sum(t.nbytes for t in tensors)
        print(f"GGUF version {file.version}: {len(tensors)} tensors, {n_weights:,} weights, {n_bytes / 1e6:.1f} MB\n")
        for key, value in file.metadata.items():
            print(f"{one_line(key):<44} {summary(value)}")
        print()
        for tensor in tensors:
            print(f"{one_line(tensor.name):<44} {tensor.dtype:<8} {tensor.shape}")


def info(arguments: argparse.Namespace) -> None:
    """Show the CPU level, the default number of threads and the backends."""
    facts = {
        "version": gg.__version__,
        "cpu": gg.cpu_isa(),
        "threads": gg.default_n_threads(),
        "backends": gg.backends(),
    }
    lines = [f"{name:<10}{', '.join(value) if isinstance(value, list) else value}" for name, value in facts.items()]
    print(json.dumps(facts) if arguments.json else "\n".join(lines))


COMMANDS: dict[str, Command] = {"inspect": (describe_inspect, inspect), "info": (add_json, info)}
