"""Reading the text files that users bring."""

import codecs
import io
from pathlib import Path

from ggml_cy._base.errors import ArgumentError, FormatError, file_error


def read_text(file: Path | int, name: object, limit: int) -> str:
    """UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it. Line endings may be of any kind."""
    try:
        with open(file, "rb", closefd=isinstance(file, Path)) as opened:
            is_utf16 = opened.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(opened, "utf-16" if is_utf16 else "utf-8-sig") as decoded:
                text = decoded.read(limit + 1)
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise file_error(error, "read", name) from None
    if "\0" in text:
        raise FormatError(f"{name} is not UTF-8 text; save it as UTF-8")
    if len(text) > limit:
        raise ArgumentError(f"{name} is over the limit of {limit} characters")
    return text
