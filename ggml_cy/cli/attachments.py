"""The pictures that someone names in a chat, as parts of a message."""

import base64
import io
import os
import shlex
import sys
import urllib.parse
from pathlib import Path
from typing import Any

from ggml_cy.media.images import media_type_of, read_image_file
from ggml_cy.models.language.pictures import LIMITS, file_bytes

Part = dict[str, Any]


def _words(text: str) -> list[str]:
    """As a shell would split them. On Windows a backslash belongs to the path."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    try:
        return list(words)
    except ValueError:  # a quote that is not closed, as in a name with an apostrophe
        return [text]


def _path(word: str) -> str:
    if word.startswith(("file:///", "file://localhost/")):
        from urllib.request import url2pathname  # which is slow to import

        return url2pathname(urllib.parse.urlsplit(word).path)
    return os.path.expanduser(word)


def paths_in(text: str) -> list[Path]:
    """A path as it is typed, or those that a terminal writes for dragged files: quoted, escaped, or as file: URLs."""
    whole, several = _path(text), [_path(word) for word in _words(text)]
    if os.path.exists(whole) or (len(several) != 1 and not any(map(os.path.exists, several))):
        return [Path(whole)]
    return [Path(path) for path in several]


def picture_part(path: Path) -> Part:
    """It holds the file itself, so the conversation stays the same when that is changed or deleted."""
    data = file_bytes(path)
    read_image_file(io.BytesIO(data), str(path), LIMITS)  # so that an error names the file
    url = f"data:{media_type_of(data)};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
