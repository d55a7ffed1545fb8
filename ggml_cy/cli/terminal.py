"""Text from files and models, made safe to show."""

import re
import sys

from ggml_cy._errors import one_line

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda match: one_line(match[0]), text)


def show(text: str) -> None:
    """A terminal gets control characters escaped. A pipe gets the text as it is."""
    print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)


def show_aside(text: str) -> None:
    """On stderr, and dim on a terminal."""
    print(f"\x1b[2m{harmless(text)}\x1b[0m" if sys.stderr.isatty() else text, end="", file=sys.stderr, flush=True)


def note(text: str) -> None:
    print(text, file=sys.stderr)
