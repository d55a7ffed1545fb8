"""What Windows' consoles and shells need."""

import ctypes
import glob
import msvcrt
import os
import sys
from ctypes import wintypes
from typing import TextIO

assert sys.platform == "win32"

ENABLE_VIRTUAL_TERMINAL_PROCESSING = 4
STD_OUTPUT_HANDLE = -11

kernel32 = ctypes.WinDLL("kernel32")


def _handle_of(stream: TextIO) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))


def _console_mode(stream: TextIO) -> int | None:
    mode = wintypes.DWORD()
    return mode.value if kernel32.GetConsoleMode(_handle_of(stream), ctypes.byref(mode)) else None


def is_console(stream: TextIO) -> bool:
    """`isatty` also holds for NUL."""
    return stream.isatty() and _console_mode(stream) is not None


def enable_styles(stream: TextIO) -> bool:
    """Whether the console now obeys escape sequences. By default, the classic one prints them."""
    mode = _console_mode(stream) or 0
    return bool(kernel32.SetConsoleMode(_handle_of(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING))


def draw_on(stream: TextIO) -> None:
    """prompt_toolkit draws on the process's output handle, whichever stream it is given. `sys.stdout` keeps its own."""
    kernel32.SetStdHandle(STD_OUTPUT_HANDLE, _handle_of(stream))


def expanded(name: str) -> list[str]:
    """No shell here expands wildcards, and no file's name has any. Brackets are ordinary characters."""
    drive, rest = os.path.splitdrive(name)
    if "*" not in rest and "?" not in rest:
        return [name]
    return sorted(glob.glob(drive + rest.replace("[", "[[]"))) or [name]
