"""Writing GGUF files, one tensor at a time."""

import contextlib
import errno
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_mapping, checked_path
from ggml_cy._base.errors import DTypeError, Error, FileError, ShapeError, file_error, with_errno
from ggml_cy._base.system import system
from ggml_cy._base.system.partials import partial_path
from ggml_cy._core import Context, Tensor, _gguf_header, type_traits

N_SWEPT_NAMES = 16  # so many writers of one path may be killed at once, and the next still finds what they left
WRITE_STEP = 1 << 24  # bytes between two looks for Ctrl-C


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


def _new_partial(target: Path) -> tuple[BinaryIO, Path]:
    for number in range(N_SWEPT_NAMES):
        system.remove_if_abandoned(partial_path(target, number))
    number = 0
    while not (file := system.create_file(partial_path(target, number), like=target)):
        number += 1
    return file, partial_path(target, number)


def check_can_name(path: str | os.PathLike[str]) -> None:
    """For a file that is to be written. Windows has many names that mean something else."""
    name = Path(path).name
    if os.path.isdir(path):
        raise with_errno(FileError(f"cannot write {path}: it is a folder"), errno.EISDIR)
    if not system.is_valid_name(name):
        raise with_errno(FileError(f"cannot write {path}: this system allows no file named {name!r}"), errno.EINVAL)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete. A pipe or a device is written to instead.

    It first removes what a killed writer of that path has left.
    """
    path = checked_path(path)
    file: BinaryIO
    try:
        if system.is_pipe_or_device(path):
            with open(path, "wb") as file:
                yield file
            return
        check_can_name(path)
        target = Path(os.path.realpath(path) if os.path.islink(path) else path).absolute()
        file, partial = _new_partial(target)
        with file:  # it stays open until it has its name, so that no other writer takes it for abandoned
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not system.is_at(file.fileno(), partial):
                    raise FileError(f"cannot write {path}: another program removed the unfinished file")
                system.replace(partial, target)
            except BaseException:
                with contextlib.suppress(OSError):
                    if system.is_at(file.fileno(), partial):
                        partial.unlink()
                raise
    except OSError as error:
        raise error if isinstance(error, Error) else file_error(error, "write", path) from None


def write_gguf(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Tensor | NDArray[Any] | PendingTensor] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write a GGUF version 3 file. If anything fails, a file already at `path` stays as it was.

    Metadata values are strings, numbers, and lists or arrays of them. Python integers are stored as uint32 (int32 if
    negative or in a list) and floats as float32, where they fit; NumPy scalars and arrays keep their type.
    """
    write = gguf_writer(tensors, metadata)
    with replacing(path) as file:
        write(file)


def gguf_writer(
    tensors: Mapping[str, Tensor | NDArray[Any] | PendingTensor] | None, metadata: Mapping[str, Any] | None
) -> Callable[[BinaryIO], None]:
    """Checks the arguments of `write_gguf`, and gives the function that writes them to an open file."""
    pending = {name: _pending(name, value) for name, value in checked_mapping(tensors, "tensors").items()}
    layouts = {name: (tensor.shape, tensor.dtype) for name, tensor in pending.items()}
    header, alignment = _gguf_header(checked_mapping(metadata, "metadata"), layouts)

    def write(file: BinaryIO) -> None:
        file.write(header)
        for name, tensor in pending.items():
            traits = type_traits(tensor.dtype)
            expected = math.prod(tensor.shape) // traits.block_size * traits.type_size
            data = np.ascontiguousarray(tensor.make())
            if data.nbytes != expected:
                raise ShapeError(f"tensor {name!r} should have {expected} bytes, got {data.nbytes}")
            data = data.reshape(-1).view(np.uint8)
            for start in range(0, expected, WRITE_STEP):
                file.write(data[start : start + WRITE_STEP].data)
            file.write(bytes(-expected % alignment))
            del data

    return write
