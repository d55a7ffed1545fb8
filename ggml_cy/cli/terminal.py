"""The standard streams. Text from files and models is made safe to show."""

import errno
import io
import os
import re
import signal
import sys
from typing import TextIO

from ggml_cy._base.errors import one_line

if sys.platform == "win32":
    from ggml_cy.cli import windows

    STOP_SIGNAL = signal.SIGBREAK  # Ctrl-Break. No program can catch what `terminate` does there
else:
    STOP_SIGNAL = signal.SIGTERM

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def is_terminal(stream: TextIO) -> bool:
    if sys.platform == "win32":
        return windows.is_console(stream)
    return stream.isatty()


def _shows_styles(stream: TextIO) -> bool:
    if sys.platform == "win32":
        return windows.enable_styles(stream)
    return True


def set_up_streams() -> None:
    """On Windows, a file or a pipe would get the ANSI code page, which lacks most characters, and changed line ends."""
    for stream in sys.stdout, sys.stderr:
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if sys.platform == "win32" and not is_terminal(stream):
            stream.reconfigure(encoding=None if os.environ.get("PYTHONIOENCODING") else "utf-8", newline="\n")
        stream.reconfigure(errors="backslashreplace")


def is_broken_pipe(error: BaseException) -> bool:
    """Windows gives EINVAL for it. From an open file, that comes with no name."""
    if sys.platform == "win32" and type(error) is OSError and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda match: one_line(match[0]), text)


def show(text: str) -> None:
    """A terminal gets control characters escaped. A pipe gets the text as it is."""
    print(harmless(text) if is_terminal(sys.stdout) else text, end="", flush=True)


def show_aside(text: str) -> None:
    """On stderr, and dim on a terminal."""
    if is_terminal(sys.stderr):
        text = f"\x1b[2m{harmless(text)}\x1b[0m" if _shows_styles(sys.stderr) else harmless(text)
    print(text, end="", file=sys.stderr, flush=True)


def note(text: str) -> None:
    print(text, file=sys.stderr)
