"""Writing GGUF files, one tensor at a time."""

import contextlib
import functools
import hashlib
import itertools
import math
import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_mapping, checked_path
from ggml_cy._core import Context, Tensor, _gguf_header, type_traits
from ggml_cy._errors import DTypeError, Error, FileError, ShapeError, file_error

if sys.platform != "win32":
    import fcntl

PARTIAL_SUFFIX = ".partial"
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


def _partial_path(target: Path, number: int) -> Path:
    """The next writer of the same target finds it without listing the folder."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.parent / f".{digest}.{number}{PARTIAL_SUFFIX}"


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


def _remove_if_abandoned(partial: Path) -> None:
    """A writer locks its file, and the lock ends with the process. Windows itself protects a file that is open."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            partial.unlink()
            return
        access = os.O_RDWR if os.access(partial, os.W_OK) else os.O_RDONLY  # NFS locks only what is open for writing
        descriptor = os.open(partial, access | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_at(descriptor, partial):
                partial.unlink()
        finally:
            os.close(descriptor)


def _claim(file: BinaryIO, partial: Path) -> bool:
    """False if another writer took the new file for abandoned before it was locked."""
    try:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # the file system has no locks, so no one removes it either
        return True
    return _is_at(file.fileno(), partial)


def _new_partial(target: Path) -> tuple[BinaryIO, Path]:
    for number in range(N_SWEPT_NAMES):
        _remove_if_abandoned(_partial_path(target, number))
    for number in itertools.count():
        partial = _partial_path(target, number)
        try:
            file = open(partial, "xb", opener=functools.partial(_open_like, target))  # noqa: SIM115
        except FileExistsError:
            continue
        if _claim(file, partial):
            break
        file.close()
    return file, partial


def _release(file: BinaryIO, partial: Path) -> bool:
    """Whether the name is still this file's to change. Windows needs it closed; elsewhere it stays open and locked."""
    if sys.platform == "win32":
        with contextlib.suppress(OSError):  # a full disk, which was reported when the file was flushed
            file.close()
        return True
    return _is_at(file.fileno(), partial)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete. A pipe or a device is written to instead.

    It first removes what a killed writer of that path has left.
    """
    target = Path(os.path.realpath(checked_path(path)))
    file: BinaryIO
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        file, partial = _new_partial(target)
        with file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not _release(file, partial):
                    raise FileError(f"cannot write {path}: another program removed the unfinished file")
                partial.replace(target)
            except BaseException:
                with contextlib.suppress(OSError):
                    if _release(file, partial):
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
            data = data.reshape(-1).view(np.uint8)
            for start in range(0, expected, WRITE_STEP):
                file.write(data[start : start + WRITE_STEP].data)
            file.write(bytes(-expected % alignment))
            del data
