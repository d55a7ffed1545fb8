"""Writing GGUF files, one tensor at a time."""

import contextlib
import functools
import math
import os
import stat
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_mapping, checked_path
from ggml_cy._core import Context, Tensor, _gguf_header, type_traits
from ggml_cy._errors import DTypeError, Error, ShapeError, file_error

PARTIAL_SUFFIX = ".partial"


@dataclass(frozen=True)
class PendingTensor:
    """A tensor for `write_gguf` whose bytes are made only when their turn comes, so that one is in memory at a time.

    `make` returns the encoded bytes, as `quantize` or `Tensor.raw` do.
    """

    shape: tuple[int, ...]
    dtype: str
    make: Callable[[], NDArray[Any]]


def _pending(name: str, value: object) -> PendingTensor:
    if isinstance(value, np.ndarray):
        array = value
        dtype = type_traits(array.dtype).dtype
        return PendingTensor(array.shape, dtype, lambda: Context().tensor(array, dtype).raw())
    if isinstance(value, Tensor):
        return PendingTensor(value.shape, "i8" if value.dtype == "bool" else value.dtype, value.raw)
    if isinstance(value, PendingTensor):
        return value
    raise DTypeError(f"tensor {name!r} must be a Tensor, an array or a PendingTensor, got {type(value).__name__}")


def _open_like(old: Path, path: str, flags: int) -> int:
    """Creates a file that lets in no one whom `old` keeps out."""
    if not (old.exists() and hasattr(os, "fchown")):
        return os.open(path, flags, 0o666)
    like, descriptor = old.stat(), os.open(path, flags, 0o600)
    mode = like.st_mode & 0o777
    try:
        os.fchown(descriptor, -1, like.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # those rights were another group's
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)
    return descriptor


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete. A pipe or a device is written to instead."""
    target = Path(os.path.realpath(checked_path(path)))
    temporary = target.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        with open(temporary, "xb", opener=functools.partial(_open_like, target)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise error if isinstance(error, Error) else file_error(error, "write", path) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_gguf(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Tensor | NDArray[Any] | PendingTensor] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write a GGUF version 3 file. If anything fails, a file already at `path` stays as it was.

    Metadata values are strings, numbers, and lists or arrays of them. Python integers are stored as uint32 (int32 if
    negative or in a list) and floats as float32, where they fit; NumPy scalars and arrays keep their type.
    """
    pending = {name: _pending(name, value) for name, value in checked_mapping(tensors, "tensors").items()}
    layouts = {name: (tensor.shape, tensor.dtype) for name, tensor in pending.items()}
    header, alignment = _gguf_header(checked_mapping(metadata, "metadata"), layouts)
    with replacing(path) as file:
        file.write(header)
        for name, tensor in pending.items():
            traits = type_traits(tensor.dtype)
            expected = math.prod(tensor.shape) // traits.block_size * traits.type_size
            data = np.ascontiguousarray(tensor.make())
            if data.nbytes != expected:
                raise ShapeError(f"tensor {name!r} should have {expected} bytes, got {data.nbytes}")
            file.write(data.reshape(-1).data)
            file.write(bytes(-expected % alignment))
            del data
