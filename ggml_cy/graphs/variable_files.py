"""The values of named variables in one file, for modules and optimizers: safetensors, or GGUF if it is named so."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import FormatError, file_error
from ggml_cy._base.locks import import_dependency
from ggml_cy._core import GGUF, Graph, Tensor, assign
from ggml_cy.graphs.gguf_writer import replacing, write_gguf

Arrays = dict[str, NDArray[Any]]
Path = str | os.PathLike[str]


def write_safetensors(path: Path, arrays: Arrays, notes: dict[str, str]) -> None:
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    data = import_dependency("safetensors.numpy").save(contiguous, notes or None)
    with replacing(path) as file:
        file.write(data)


def save_variables(path: Path, variables: Mapping[str, Tensor], notes: dict[str, str]) -> None:
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    if checked_path(path).lower().endswith(".gguf"):
        write_gguf(path, arrays, notes)
    else:
        write_safetensors(path, arrays, notes)


def read_variables(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """And the notes."""
    path = checked_path(path)
    try:
        with open(path, "rb") as opened:
            is_gguf = opened.read(4) == b"GGUF"
    except OSError as error:
        raise file_error(error, "read", path) from None
    if is_gguf:
        with GGUF(path) as gguf:
            return {name: np.array(tensor.numpy()) for name, tensor in gguf.tensors.items()}, dict(gguf.metadata)
    safetensors = import_dependency("safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, OSError) as error:
        raise FormatError(f"cannot read {path} as safetensors of NumPy's types: {error}") from None


def restore_variables(variables: Mapping[str, Tensor], arrays: Arrays, path: Path, owner: str) -> None:
    """Nothing changes unless all of them fit."""
    if missing := [name for name in variables if name not in arrays]:
        raise FormatError(f"{path} lacks {missing[0]}, which the {owner} has")
    if extra := [name for name in arrays if name not in variables]:
        raise FormatError(f"{path} has {extra[0]!r:.80}, which is no variable of the {owner}")
    writes = []
    for name, variable in variables.items():
        array = arrays[name]
        if array.shape != variable.shape and not array.size == variable.size == 1:  # GGUF has no shape ()
            raise FormatError(f"{path} has {name} of shape {array.shape}, but the {owner}'s is {variable.shape}")
        if (array.dtype.kind == "f") != (variable.numpy().dtype.kind == "f"):
            raise FormatError(f"{path} has {name} of type {array.dtype}, but the {owner}'s is {variable.dtype}")
        target = variable.flatten() if variable.ndim > 4 else variable
        writes.append(assign(target, array.reshape(target.shape)))
    Graph(effects=writes).compute()
