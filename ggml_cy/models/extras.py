"""Reading media with the libraries that come as extras."""

import importlib
import os
from typing import Any, BinaryIO

from ggml_cy._checks import checked_path
from ggml_cy._errors import UnsupportedError, file_error
from ggml_cy._locks import delays_fork


def import_extra(module: str, extra: str) -> Any:
    try:
        with delays_fork:
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"this needs the {error.name} module: pip install 'ggml-cy[{extra}]'") from None


def open_input(path: str | os.PathLike[str]) -> BinaryIO:
    """The libraries get an open file, so that they never read a name as a URL or a pattern."""
    try:
        return open(checked_path(path), "rb")
    except OSError as error:
        raise file_error(error, "read", path) from None
