"""Files on Windows, with the meanings that posix.py gives them.

There are no locks to take: whoever opens a file says what others may do meanwhile. A mapped file cannot be replaced,
but it can be renamed, and then marked to go with its last user.
"""

import contextlib
import ctypes
import errno
import itertools
import msvcrt
import os
import re
import stat
import sys
import time
from ctypes import wintypes
from pathlib import Path
from typing import BinaryIO

from ggml_cy._base.system.partials import PARTIAL_SUFFIX, partial_path

assert sys.platform == "win32"

GENERIC_WRITE, DELETE, FILE_READ_ATTRIBUTES = 0x40000000, 0x10000, 0x80
FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_SHARE_DELETE = 1, 2, 4
CREATE_NEW, OPEN_EXISTING = 1, 3
FILE_FLAG_DELETE_ON_CLOSE, FILE_FLAG_OPEN_REPARSE_POINT = 0x04000000, 0x00200000
DELETING = FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT  # a link itself, not what it leads to
DACL_SECURITY_INFORMATION, FILE_BASIC_INFO = 4, 0
ERROR_SHARING_VIOLATION = 32
INVALID_HANDLE = wintypes.HANDLE(-1).value

# A colon would name a drive, or a hidden stream of another file. Dots and spaces at the end would be dropped.
FILE_NAME = re.compile(r'[^\0-\x1f<>:"/\\|?*]+(?<![. ])')
DEVICE_NAME = re.compile(r"(CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(COM|LPT)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
DEVICE_PATH = re.compile(r"\\\\[.?]\\(pipe\\.+|[^\\]+)", re.IGNORECASE)
# Seconds between tries. Virus scanners and indexers open each new file for a moment.
PAUSES = (0.001, 0.003, 0.01, 0.03, *[0.1] * 20)


class SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("is_inherited", wintypes.BOOL))


class BasicInfo(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("created", "accessed", "written", "changed")),  # in 100 ns
        ("attributes", wintypes.DWORD),
    )


kernel32, advapi32 = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("advapi32")
kernel32.CreateFileW.restype = wintypes.HANDLE


def _open(path: Path, access: int, shared: int, disposition: int, flags: int = 0, security: object = None) -> int:
    """A file descriptor. Python's own `open` cannot choose what is shared."""
    handle = kernel32.CreateFileW(str(path), access, shared, security, disposition, flags, None)
    if handle == INVALID_HANDLE:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = str(path)
        raise error
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def is_valid_name(name: str) -> bool:
    return bool(FILE_NAME.fullmatch(name)) and not DEVICE_NAME.fullmatch(name)


def is_pipe_or_device(path: str | os.PathLike[str]) -> bool:
    """By its name alone, because looking at a named pipe would connect to it."""
    return bool(DEVICE_PATH.fullmatch(os.path.abspath(path)))


def change_time(path: Path) -> int:
    """Here, Python's `st_ctime` is the time of creation."""
    descriptor, info = _open(path, FILE_READ_ATTRIBUTES, 0, OPEN_EXISTING), BasicInfo()
    try:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        if not kernel32.GetFileInformationByHandleEx(handle, FILE_BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info)):
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        os.close(descriptor)
    return info.changed * 100


def is_at(descriptor: int, path: Path) -> bool:
    """Not by the file's id, which FAT and some network drives do not keep. No writer takes a name that is in use."""
    return os.path.lexists(path)


def _access_list_of(path: Path) -> object:
    """For a new file. None, which leaves it to the folder, if there is no such file or it has no list."""
    size = wintypes.DWORD(1 << 17)  # a list has at most 64 KB
    descriptor = ctypes.create_string_buffer(size.value)
    if not advapi32.GetFileSecurityW(str(path), DACL_SECURITY_INFORMATION, descriptor, size, ctypes.byref(size)):
        return None
    pointer = ctypes.cast(descriptor, wintypes.LPVOID)  # which keeps the buffer alive
    return ctypes.byref(SecurityAttributes(ctypes.sizeof(SecurityAttributes), pointer, False))


def _is_read_only(path: Path) -> bool:
    try:
        return not path.stat().st_mode & stat.S_IWRITE
    except OSError:  # there is no such file, or another writer is just replacing it
        return False


def create_file(path: Path, like: Path) -> BinaryIO | None:
    if _is_read_only(like):  # replacing it would fail, after all the work
        raise PermissionError(errno.EACCES, "it is marked read-only")
    shared = FILE_SHARE_READ | FILE_SHARE_DELETE
    try:
        return open(_open(path, GENERIC_WRITE, shared, CREATE_NEW, security=_access_list_of(like)), "wb")
    except FileExistsError:
        return None
    except PermissionError:
        if os.path.lexists(path):  # it is deleted, but someone still uses it
            return None
        raise


def _aside_of(partial: Path) -> Path:
    """Old files have names of their own, so that no one takes a writer's new file for one."""
    return partial.with_suffix(f".old{PARTIAL_SUFFIX}")


def remove_if_abandoned(path: Path) -> None:
    """It shares nothing, so it cannot open a file that anyone else has open. A mapping does not count."""
    for one in path, _aside_of(path):
        with contextlib.suppress(OSError):
            os.close(_open(one, DELETE, 0, OPEN_EXISTING, DELETING))


def _move_aside(path: Path) -> Path:
    for number in itertools.count():
        if not os.path.lexists(aside := _aside_of(partial_path(path, number))):
            with contextlib.suppress(FileExistsError):
                path.rename(aside)
                break
    return aside


def _replace_once(source: Path, target: Path) -> None:
    with contextlib.suppress(PermissionError):
        source.replace(target)
        return
    aside = _move_aside(target)
    try:
        source.replace(target)
    except BaseException:
        try:
            aside.rename(target)
        except FileExistsError:  # another writer's file is there by now
            _delete(aside)
        raise
    _delete(aside)


def _delete(aside: Path) -> None:
    """If that fails, the next writer of the same name tries again."""
    shared = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE
    for pause in PAUSES:
        try:
            return os.close(_open(aside, DELETE, shared, OPEN_EXISTING, DELETING))
        except OSError as error:
            if error.winerror != ERROR_SHARING_VIOLATION:
                return
        time.sleep(pause)


def replace(source: Path, target: Path) -> None:
    for pause in PAUSES:
        with contextlib.suppress(PermissionError, FileNotFoundError):  # the second, if another writer moved the target
            return _replace_once(source, target)
        time.sleep(pause)
    try:
        _replace_once(source, target)
    except PermissionError as error:
        raise PermissionError(error.errno, f"{error.strerror}; another program may have it open") from None


def remove(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _delete(_move_aside(path))
