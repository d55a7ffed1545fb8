"""How long an idle model stays loaded, written as Ollama's clients write it."""

import math
import re

from ggml_cy._base.errors import ArgumentError

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "": 1}
TERM = re.compile(r"(\d+\.?\d*+|\.\d++)(ns|us|ms|s|m|h|$)", re.ASCII)


def seconds_in(given: object) -> float:
    """From seconds, or a text such as "5m" or "1h30m". A negative time is for ever."""
    if isinstance(given, int | float) and not isinstance(given, bool) and abs(given) < 1e300:
        seconds = float(given)
    elif isinstance(given, str) and len(given) < 40 and re.fullmatch(f"-?(?:{TERM.pattern})++", given, re.ASCII):
        seconds = sum(float(number) * UNITS[unit] for number, unit in TERM.findall(given))
        seconds = -seconds if given.startswith("-") else seconds
    else:
        raise ArgumentError(f'keep_alive must be seconds, or a time such as "5m"; got {given!r:.40}')
    return math.inf if seconds < 0 else seconds
