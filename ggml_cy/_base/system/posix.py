"""Files on Linux and macOS. A writer locks its file, and the lock ends with the process."""

import contextlib
import fcntl
import functools
import os
import stat
import sys
from pathlib import Path
from typing import BinaryIO

assert sys.platform != "win32"


def is_valid_name(name: str) -> bool:
    """Whether a file in a folder can have this name, and no other file or device is meant by it."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def is_pipe_or_device(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def change_time(path: Path) -> int:
    """In nanoseconds. Unlike the time of modification, copying and unpacking programs do not set it back."""
    return path.stat().st_ctime_ns


def _open_like(old: Path, path: str, flags: int) -> int:
    if not old.exists():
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


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


def _claim(file: BinaryIO, path: Path) -> bool:
    """False if another writer took the new file for abandoned before it was locked."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # the file system has no locks, so no one removes it either
        return True
    return is_at(file.fileno(), path)


def create_file(path: Path, like: Path) -> BinaryIO | None:
    """None if the name is taken. The file lets in no one whom `like` keeps out, and can be renamed while it is open."""
    try:
        file = open(path, "xb", opener=functools.partial(_open_like, like))  # noqa: SIM115
    except FileExistsError:
        return None
    if _claim(file, path):
        return file
    file.close()
    return None


def remove_if_abandoned(path: Path) -> None:
    """Removes a file from `create_file`, unless its writer still has it open."""
    with contextlib.suppress(OSError):
        access = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY  # NFS locks only what is open for writing
        descriptor = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_at(descriptor, path):
                path.unlink()
        finally:
            os.close(descriptor)


def replace(source: Path, target: Path) -> None:
    """Whoever has mapped the target keeps its old bytes."""
    source.replace(target)


def remove(path: Path) -> None:
    """Whoever has mapped the file keeps its bytes. It need not exist."""
    path.unlink(missing_ok=True)
