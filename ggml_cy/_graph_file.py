"""Saved graphs as GGUF files. docs/training.md has the format."""

import itertools
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ggml_cy._core import _GRAPH_FORMAT_VERSION, GGUF, Graph, Tensor, _graph_entries, _restore_graph
from ggml_cy._errors import Error, FormatError
from ggml_cy._write import PendingTensor, write_gguf

ARCHITECTURE = "ggml-cy-graph"
RAGGED = (("ranks", "sizes"), ("operand_counts", "operands"), ("parameter_counts", "parameters"))
CHECKED = ("ops", "types", "names", "writes", "outputs", *itertools.chain(*RAGGED))


def checksum(metadata: Mapping[str, Any], tensors: Iterable[Tensor]) -> int:
    total = 0
    for value in (metadata[f"graph.{key}"] for key in CHECKED):
        is_text = isinstance(value, list)
        data = "\0".join(value).encode(errors="surrogateescape") if is_text else value.astype("<i8").tobytes()
        total = zlib.crc32(data, total)
    for tensor in tensors:
        total = zlib.crc32(tensor.raw().reshape(-1).data, total)
    return total


def as_stored(leaf: Tensor) -> PendingTensor:
    """GGUF has no bools, unsigned types or more than four axes, but the graph's own lists do."""
    shape = leaf.shape if leaf.ndim <= 4 else leaf.ne[::-1]
    return PendingTensor(shape, leaf.dtype.replace("u", "i").replace("bool", "i8"), leaf.raw)


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    entries, stored, outputs = _graph_entries(graph)
    ops, types, names, writes, *ragged = map(list, zip(*entries, strict=True))
    lists: dict[str, Any] = {"ops": ops, "types": types, "names": names}
    lists |= {"writes": np.array(writes, bool), "outputs": np.array(outputs, np.int64)}
    for (lengths, numbers), rows in zip(RAGGED, ragged, strict=True):
        lists[lengths] = np.array([*map(len, rows)], np.uint8)
        lists[numbers] = np.array([*itertools.chain(*rows)], np.int64)
    metadata = {"general.architecture": ARCHITECTURE, "graph.version": _GRAPH_FORMAT_VERSION}
    metadata |= {f"graph.{key}": value for key, value in lists.items()}
    metadata["graph.checksum"] = checksum(metadata, stored)
    labels = (f"{i}.{leaf.name}".encode(errors="replace")[:63].decode(errors="ignore") for i, leaf in enumerate(stored))
    write_gguf(path, dict(zip(labels, map(as_stored, stored), strict=True)), metadata)


def load(path: str | os.PathLike[str]) -> Graph:
    with GGUF(path) as file:
        try:
            graph = _restore_graph(file)
        except MemoryError:
            raise
        except Error as error:
            raise FormatError(f"cannot load a graph from {file.path}: {error}") from None
        if not np.array_equal(file.metadata.get("graph.checksum", -1), checksum(file.metadata, file.tensors.values())):
            raise FormatError(f"cannot load a graph from {file.path}: it does not match its checksum, so it is damaged")
    return graph
