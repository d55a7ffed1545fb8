"""Saved graphs and functions as GGUF files. docs/saving.md has the format."""

import contextlib
import itertools
import json
import operator
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ggml_cy._base.errors import Error, FormatError, UnsupportedError
from ggml_cy._core import _GRAPH_FORMAT_VERSION, GGUF, Graph, Tensor, _graph_entries, _restore_graph
from ggml_cy.graphs.gguf_writer import PendingTensor, write_gguf
from ggml_cy.graphs.onnx.program import OnnxProgram
from ggml_cy.graphs.program import Program
from ggml_cy.graphs.trees import from_json, to_json

ARCHITECTURE = "ggml-cy-graph"
PROGRAM_VERSIONS: dict[type[Program | OnnxProgram], int] = {Program: 2, OnnxProgram: 3}
CHECKED_AT_ONCE = 1 << 24  # bytes; Ctrl-C waits for each call of zlib
RAGGED = (("ranks", "sizes"), ("operand_counts", "operands"), ("parameter_counts", "parameters"))
CHECKED = ("ops", "types", "names", "writes", "outputs", *itertools.chain(*RAGGED))


def checksum(metadata: Mapping[str, Any], tensors: Iterable[Tensor]) -> int:
    total = 0
    for value in () if "graph.program" in metadata else (metadata[f"graph.{key}"] for key in CHECKED):
        is_text = isinstance(value, list)
        data = "\0".join(value).encode(errors="surrogateescape") if is_text else value.astype("<i8").tobytes()
        total = zlib.crc32(data, total)
    for key in ("graph.program", "graph.function"):
        total = zlib.crc32(metadata.get(key, "").encode(errors="surrogateescape"), total)
    if "graph.n_effects" in metadata:
        total = zlib.crc32(np.array(metadata["graph.n_effects"], "<i8").tobytes(), total)
    for tensor in tensors:
        stored = tensor.raw().reshape(-1)
        for start in range(0, stored.size, CHECKED_AT_ONCE):
            total = zlib.crc32(stored[start : start + CHECKED_AT_ONCE].data, total)
    return total


def as_stored(leaf: Tensor) -> PendingTensor:
    """GGUF has no bools, unsigned types or more than four axes, but the graph's own lists do."""
    shape = leaf.shape if leaf.ndim <= 4 else leaf.ne[::-1]
    return PendingTensor(shape, leaf.dtype.replace("u", "i").replace("bool", "i8"), leaf.raw)


def _write(path: str | os.PathLike[str], metadata: dict[str, Any], stored: list[Tensor], names: list[str]) -> None:
    metadata = {"general.architecture": ARCHITECTURE, **metadata, "graph.checksum": checksum(metadata, stored)}
    labels = (f"{i}.{name}".encode(errors="replace")[:63].decode(errors="ignore") for i, name in enumerate(names))
    write_gguf(path, dict(zip(labels, map(as_stored, stored), strict=True)), metadata)


def save(graph: Graph, path: str | os.PathLike[str], function: Any = None) -> None:
    """`function` is the form of a function's arguments and result."""
    entries, stored, outputs = _graph_entries(graph)
    ops, types, names, writes, *ragged = map(list, zip(*entries, strict=True))
    lists: dict[str, Any] = {"ops": ops, "types": types, "names": names}
    lists |= {"writes": np.array(writes, bool), "outputs": np.array(outputs, np.int64)}
    for (lengths, numbers), rows in zip(RAGGED, ragged, strict=True):
        lists[lengths] = np.array([*map(len, rows)], np.uint8)
        lists[numbers] = np.array([*itertools.chain(*rows)], np.int64)
    metadata = {"graph.version": _GRAPH_FORMAT_VERSION} | {f"graph.{key}": value for key, value in lists.items()}
    if n_effects := len(outputs) - len(graph.outputs):
        metadata["graph.n_effects"] = n_effects
    if function is not None:
        metadata["graph.function"] = json.dumps(to_json(function))
    _write(path, metadata, stored, [leaf.name for leaf in stored])


def save_program(program: Program | OnnxProgram, path: str | os.PathLike[str]) -> None:
    metadata = {"graph.version": PROGRAM_VERSIONS[type(program)], "graph.program": program.to_text()}
    _write(path, metadata, list(program.constants.values()), list(program.constants))


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str], what: str) -> Iterator[GGUF]:
    with GGUF(path) as file:
        try:
            yield file
        except MemoryError:
            raise
        except (Error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            kind = UnsupportedError if what == "function" and isinstance(error, UnsupportedError) else FormatError
            raise kind(f"cannot load a {what} from {file.path}: {error}") from None


def _check(file: GGUF) -> None:
    if not np.array_equal(file.metadata.get("graph.checksum", -1), checksum(file.metadata, file.tensors.values())):
        raise FormatError("it does not match its checksum, so it is damaged")


def _checked_graph(file: GGUF) -> Graph:
    graph = _restore_graph(file, operator.index(file.metadata.get("graph.n_effects", 0)))
    _check(file)
    return graph


def load(path: str | os.PathLike[str]) -> Graph:
    with _reading(path, "graph") as file:
        graph = _checked_graph(file)
    return graph


def load_function(path: str | os.PathLike[str]) -> Program | OnnxProgram | tuple[Graph, Any, Any]:
    """A program; or a graph, with the form of its arguments and result."""
    with _reading(path, "function") as file:
        for kind, version in PROGRAM_VERSIONS.items():
            if np.array_equal(file.metadata.get("graph.version", 0), version):
                _check(file)
                file.use_private_tensors()
                return kind.from_text(file.metadata["graph.program"], list(file.tensors.values()))
        graph = _checked_graph(file)
        if "graph.function" not in file.metadata:
            raise FormatError("it holds a plain graph, which Graph.load reads")
        form, result = from_json(json.loads(file.metadata["graph.function"]))
        return graph, form, result
