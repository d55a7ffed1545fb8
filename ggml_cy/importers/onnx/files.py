"""An ONNX file and its tensors. Only this file and `reading` import the `onnx` package."""

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import FormatError, file_error
from ggml_cy.graphs.onnx.operators import TYPES, Array

COMPUTED_AS = {"f32": np.float32, "i64": np.int64}


def open_model(source: object) -> tuple[onnx.ModelProto, Path | None]:
    """With its path, if it has one."""
    if isinstance(source, onnx.ModelProto):
        return source, None
    path = None if isinstance(source, bytes) else Path(checked_path(source))
    try:
        model = onnx.ModelProto.FromString(path.read_bytes() if path else source)
    except OSError as error:
        raise file_error(error, "read", path) from None
    except (DecodeError, UnicodeError):
        raise FormatError("it is damaged, or is not an ONNX file") from None
    if not (model.ir_version and model.graph.output):
        raise FormatError("it holds no ONNX graph")
    return model, path


def _data_file(model: Path | None, location: str) -> Path:
    """In the Hub's cache, a model and its data are links to files that lie together elsewhere."""
    if model is None:
        raise FormatError(f"its weights are in {location!r}, so it must be given as a path")
    found, written = (model.parent / location).resolve(), PureWindowsPath(location)  # which knows both separators
    is_inside = found.is_relative_to(model.parent.resolve()) or found.parent == model.resolve().parent
    if written.anchor or ".." in written.parts or not is_inside:
        raise FormatError(f"it takes weights from {location!r}, which is outside its folder")
    return found


def _external(tensor: TensorProto, model: Path | None) -> Array:
    where = {entry.key: entry.value for entry in tensor.external_data}
    path, offset = _data_file(model, where["location"]), int(where.get("offset", 0))
    dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    n_bytes = count * dtype.itemsize
    try:
        if int(where.get("length", n_bytes)) != n_bytes or not 0 <= offset <= os.stat(path).st_size - n_bytes:
            raise FormatError(f"{path.name} does not hold the {n_bytes} bytes of {tensor.name!r}")
        return np.fromfile(path, dtype, count, offset=offset).reshape(tensor.dims)
    except OSError as error:
        raise file_error(error, "read", path) from None


def values_of(tensor: TensorProto, model: Path | None) -> Array:
    """In the type that it is computed in."""
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"{tensor.name!r} has a negative size")
    is_external = tensor.data_location == TensorProto.EXTERNAL
    array = _external(tensor, model) if is_external else numpy_helper.to_array(tensor)
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(COMPUTED_AS.get(TYPES[tensor.data_type][1], array.dtype), copy=False)
