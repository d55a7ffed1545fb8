"""From generated tokens to pieces of text: whole characters, and nothing of a stop string."""

import codecs
from typing import Any, NamedTuple

from ggml_cy._errors import ArgumentError
from ggml_cy.text.tokenizer import Tokenizer

FIRST_MARK = 0xD800  # a surrogate, which decoded text never holds


class Pending(NamedTuple):
    """What the tokens so far have left undecided."""

    data: bytes = b""  # the start of a character
    text: str = ""  # which may yet turn out to begin a stop string
    drops_space: bool = False  # no text has come yet, and the tokenizer puts a space before each text


class Detokenizer:
    """It has no state of its own, so a token can be added again after an interruption.

    Control tokens that are named in `markers` are written out, for the parser of replies.
    """

    def __init__(self, tokenizer: Tokenizer, stop: object, markers: str = "") -> None:
        stops: list[Any] = []
        if stop is not None:
            stops = list(stop) if isinstance(stop, list | tuple | set) else [stop]
        if not all(isinstance(text, str) and text for text in stops):
            raise ArgumentError(f"stop must be a string or a list of strings, none empty; got {stop!r}")
        self.tokenizer = tokenizer
        self.shown = {token for name, token in tokenizer.special_tokens.items() if name in markers} if markers else ()

        # Other control tokens have no text. One that a stop string names is matched as a mark, which is never shown.
        self.marks: dict[int, str] = {}
        marked: list[str] = list(stops)
        for name in sorted(tokenizer.special_tokens, key=len, reverse=True) if stops else ():
            if any(name in text for text in marked):
                mark = self.marks[tokenizer.special_tokens[name]] = chr(FIRST_MARK + len(self.marks))
                marked = [text.replace(name, mark) for text in marked]
        self.stops: set[str] = {*stops, *marked}
        self.without_marks = dict.fromkeys(map(ord, self.marks.values()))

    def start(self, last_prompt_token: int) -> Pending:
        return Pending(drops_space=self.tokenizer._adds_space_after(last_prompt_token))

    def add(self, pending: Pending, token: int | None, is_last: bool) -> tuple[str, Pending, bool]:
        """The text that is now certain, what is not, and whether a stop string has come."""
        new = b"" if token is None else self.tokenizer.token_bytes(token, skip_special=token not in self.shown)
        data = pending.data + (new.removeprefix(b" ") if pending.drops_space else new)
        text, n_decoded = codecs.utf_8_decode(data, "replace", is_last)
        held, has_stopped = "", False
        if self.stops:
            text = pending.text + text + ("" if token is None else self.marks.get(token, ""))
            found = [place for stop in self.stops if (place := text.find(stop)) >= 0]
            has_stopped = bool(found)
            if has_stopped:
                text = text[: min(found)]
            elif not is_last:
                open_ends = (i for i in range(len(text)) for stop in self.stops if stop.startswith(text[i:]))
                cut = next(open_ends, len(text))
                text, held = text[:cut], text[cut:]
            text = text.translate(self.without_marks)
        return text, Pending(data[n_decoded:], held, pending.drops_space and not new), has_stopped
