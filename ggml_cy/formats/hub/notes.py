"""What we remember of the Hub's answers, for when it cannot be asked."""

import contextlib
import json
from pathlib import Path
from typing import Any

from ggml_cy.formats.storage import cache_folder, digest
from ggml_cy.graphs.gguf_writer import replacing

VERSION = 5  # part of each note's name: raise it when recorded downloads may lack a file that is now needed


def _note_path(key: tuple[str | None, ...]) -> Path:
    return cache_folder() / "downloads" / f"{digest(key)}.v{VERSION}.json"


def recall(key: tuple[str | None, ...]) -> dict[str, Any]:
    """What `remember` has noted about a download, or nothing."""
    try:
        return dict(json.loads(_note_path(key).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def remember(key: tuple[str | None, ...], note: dict[str, Any]) -> None:
    if recall(key) == note:
        return
    with contextlib.suppress(OSError):  # a GGUF file and `convert` need no cache that can be written
        _note_path(key).parent.mkdir(parents=True, exist_ok=True)
        with replacing(_note_path(key)) as file:
            file.write(json.dumps(note).encode())
