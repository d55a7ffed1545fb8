"""The names of files that are not complete yet, or that are on their way out."""

import hashlib
import os
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def partial_path(target: Path, number: int) -> Path:
    """The next writer of the same target finds it without listing the folder."""
    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()[:16]
    return target.parent / f".{digest}.{number}{PARTIAL_SUFFIX}"
