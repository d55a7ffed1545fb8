"""Where we keep converted models, and notes about downloads."""

import hashlib
import os
from pathlib import Path


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "ggml-cy"
    return Path(os.path.expanduser(os.environ.get("GGML_CY_CACHE") or default))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
