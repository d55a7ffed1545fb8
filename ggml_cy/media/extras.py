"""Reading media with the libraries that come as extras."""

import contextlib
import importlib
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import DTypeError, Error, FormatError, UnsupportedError, file_error
from ggml_cy._base.locks import delays_fork


def import_extra(module: str, extra: str) -> Any:
    try:
        with delays_fork:
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"this needs the {error.name} module: pip install 'ggml-cy[{extra}]'") from None


def is_file(source: object) -> bool:
    """A path, a file's bytes, or an open file."""
    return isinstance(source, str | os.PathLike | bytes | bytearray) or hasattr(source, "read")


def name_of(source: object) -> str:
    """Of such a file, for messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "the file"


@contextlib.contextmanager
def open_input(source: Any) -> Iterator[BinaryIO]:
    """The libraries get an open file, so that they never read a name as a URL or a pattern."""
    if isinstance(source, bytes | bytearray):
        yield io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        try:
            file = open(checked_path(source), "rb")  # noqa: SIM115
        except OSError as error:
            raise file_error(error, "read", source) from None
        with file:
            yield file
    else:
        try:
            is_binary = isinstance(source.read(0), bytes)
        except (OSError, ValueError):
            is_binary = False
        if not is_binary:
            raise DTypeError(f"{name_of(source)} must be open for reading, in binary mode")
        yield source


def check_can_open(source: Any) -> None:
    """A named pipe is not tried, because closing it would end the program that writes to it."""
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.stat(checked_path(source)).st_mode):
                return
    with open_input(source):
        pass


@contextlib.contextmanager
def blaming_the_file(message: str) -> Iterator[None]:
    """On an odd file, Pillow and PyAV raise nearly any class of exception."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        reason = str(getattr(error, "strerror", None) or error) or type(error).__name__
        raise FormatError(f"{message}: {reason}") from error
