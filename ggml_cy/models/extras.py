"""Reading media with the libraries that come as extras."""

import contextlib
import importlib
import io
import logging
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from ggml_cy._checks import checked_path
from ggml_cy._errors import DTypeError, FormatError, UnsupportedError, file_error, one_line
from ggml_cy._locks import delays_fork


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


def open_container(av: Any, file: BinaryIO, name: str, **options: str) -> Any:
    """For sound or video. With no protocols, a playlist cannot make FFmpeg open other files or URLs."""
    if getattr(file, "seekable", bool)():
        start, is_empty = file.tell(), not file.read(1)
        if is_empty:
            raise FormatError(f"{name} is empty{', from where it was last read' if start else ''}")
        file.seek(start)
    # A tag that is not UTF-8 would raise before PyAV 19, which no longer has the option.
    lenient_tags = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with delays_fork:  # PyAV imports modules here
        return av.open(file, "r", options={"protocol_whitelist": "none", **options}, **lenient_tags)


def decoded_frames(av: Any, container: Any, stream: Any, name: str) -> Iterator[Any]:
    """All that can be decoded. Damage is skipped with one warning, and raises only if nothing is left."""
    reason, n_errors, n_frames = "", 0, 0
    try:
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError as error:
                frames, reason, n_errors = [], error.strerror, n_errors + 1
            n_frames += len(frames)
            yield from frames
    except av.FFmpegError as error:
        reason, n_errors = error.strerror, n_errors + 1
    if n_errors and not n_frames:
        raise FormatError(f"{name} is damaged: {reason}")
    if n_errors:
        message = "%s is damaged, so %d of its packets were skipped: %s"
        logging.getLogger("ggml_cy").warning(message, one_line(name), n_errors, reason)
