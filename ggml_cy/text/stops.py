"""Stop strings."""

from typing import Any

from ggml_cy._base.errors import ArgumentError

FIRST_MARK = 0xD800  # a surrogate, which decoded text never holds


class Stops:
    """A control token has no text. One that a stop string names is matched as a mark, which is never shown."""

    def __init__(self, stop: object, control_tokens: dict[str, int]) -> None:
        given: list[Any] = []
        if stop is not None:
            given = list(stop) if isinstance(stop, list | tuple | set) else [stop]
        if not all(isinstance(text, str) and text for text in given):
            raise ArgumentError(f"stop must be a string or a list of strings, none empty; got {stop!r}")
        self.marks: dict[int, str] = {}
        marked: list[str] = list(given)
        for name in sorted(control_tokens, key=len, reverse=True) if given else ():
            if any(name in text for text in marked):
                mark = self.marks[control_tokens[name]] = chr(FIRST_MARK + len(self.marks))
                marked = [text.replace(name, mark) for text in marked]
        self.strings: set[str] = {*given, *marked}
        self._without_marks = dict.fromkeys(map(ord, self.marks.values()))

    def unmarked(self, text: str) -> str:
        return text.translate(self._without_marks) if self.marks else text

    def split(self, text: str) -> tuple[str, str, bool]:
        """The text before any stop string, the end that may yet begin one, and whether one has come."""
        if found := [place for stop in self.strings if (place := text.find(stop)) >= 0]:
            return self.unmarked(text[: min(found)]), "", True
        open_ends = (i for i in range(len(text)) for stop in self.strings if stop.startswith(text[i:]))
        cut = next(open_ends, len(text)) if self.strings else len(text)
        return self.unmarked(text[:cut]), text[cut:], False
