"""Splitting a reply into its answer, its reasoning and its tool calls, piece by piece.

What may yet turn out to be a marker is held back, so the result does not depend on where the pieces were cut.
"""

import copy
import hashlib
import json
import re
from collections.abc import Callable
from typing import Literal

from ggml_cy.text import calls
from ggml_cy.text.markup import CallFormat, Markup
from ggml_cy.text.tools import ToolCall, Tools

Mode = Literal["start", "reasoning", "text", "call"]

END_OF_HEADER = "<|message|>"


def _before_possible(marker: str, text: str) -> int:
    """The length of the text without an ending that could grow into the marker, and the white space before that."""
    starts = range(max(len(text) - len(marker) + 1, 0), len(text))
    return len(text[: next((i for i in starts if marker.startswith(text[i:])), len(text))].rstrip())


class ReplyParser:
    """Its state after some text. `text`, `reasoning` and `calls` are what the last piece has made certain."""

    def __init__(self, markup: Markup, tools: Tools, mode: Mode, prefill: str = "", prompt: bytes = b"") -> None:
        self.markup, self.tools, self.mode, self.held = markup, tools, mode, prefill
        self.format = markup.calls if tools else None
        self.markers = markup.markers(with_calls=bool(tools))
        self.text = self.reasoning = ""
        self.calls: tuple[ToolCall, ...] = ()
        self.has_text = self.has_reasoning = False
        self.follows_markup = False  # white space around reasoning and calls is no part of the answer
        self.n_searched = 0  # of a held call, for its closing
        self.last_id = hashlib.sha256(prompt).hexdigest() if tools else ""

    def after(self, piece: str, is_last: bool) -> "ReplyParser":
        """This one stays as it is, so that a piece can be added again after an interruption."""
        new = copy.copy(self)
        new.held, new.text, new.reasoning, new.calls = self.held + piece, "", "", ()
        while getattr(new, f"_in_{new.mode}")(is_last):
            pass
        return new

    def _take(self, length: int, then_skip: int = 0) -> str:
        taken, self.held = self.held[:length], self.held[length + then_skip :]
        return taken

    def _add_text(self, text: str) -> None:
        if text:
            self.text += text
            self.has_text, self.follows_markup = True, False

    def _add_calls(self, read: Callable[[str, Tools], calls.Calls], body: str) -> bool:
        """False if it is malformed, or names a tool that there is not."""
        try:
            found = json.loads(json.dumps(read(body, self.tools), allow_nan=False, ensure_ascii=False).encode())
        except (ValueError, TypeError, RecursionError):
            return False
        is_sound = (isinstance(name, str) and name in self.tools and isinstance(given, dict) for name, given in found)
        if not (found and all(is_sound)):
            return False
        for name, arguments in found:
            # The same reply gets the same ids. Mistral's templates insist on nine letters or digits.
            self.last_id = hashlib.sha256((self.last_id + body).encode()).hexdigest()[:9]
            self.calls += (ToolCall(name, arguments, self.last_id),)
        self.follows_markup = True
        return True

    # ---- One method for each mode. It returns True if there is more to read in another.

    def _in_start(self, is_last: bool) -> bool:
        opening, text = (self.markup.thinking or ("",))[0], self.held.lstrip()
        if opening and text.startswith(opening):
            self.held, self.mode = text.removeprefix(opening), "reasoning"
        elif opening and opening.startswith(text) and not is_last:
            return False
        else:
            self.mode = "text"
        return True

    def _in_reasoning(self, is_last: bool) -> bool:
        _, closing = self.markup.thinking or ("", "")
        if not self.has_reasoning:
            self.held = self.held.lstrip()
        if (end := self.held.find(closing)) >= 0:
            self.reasoning += self._take(end, len(closing)).rstrip()
            self.mode, self.follows_markup = "start" if self.markup.next_message else "text", True
        else:
            self.reasoning += self._take(len(self.held) if is_last else _before_possible(closing, self.held)).rstrip()
        self.has_reasoning |= bool(self.reasoning)
        return end >= 0

    def _in_text(self, is_last: bool) -> bool:
        if self.follows_markup and (not self.has_text or (is_last and self.held.isspace())):
            self.held = self.held.lstrip()
        form = self.format
        if form and form.is_whole_reply and (self.has_text or self.held.lstrip()[:1] not in ("", form.opening)):
            form = None
        if form and (start := self.held.find(form.opening)) >= 0:
            self._add_text(self._take(len(self.held[:start].rstrip())))
            self.mode, self.n_searched = "call", 0
            return True
        self._add_text(self._take(len(self.held) if is_last or not form else _before_possible(form.opening, self.held)))
        return False

    def _reads_as_calls(self, form: CallFormat, body: str) -> bool:
        return self._add_calls(form.read, body) or self._add_calls(calls.json_calls, body)

    def _in_call(self, is_last: bool) -> bool:
        """An argument may hold the closing marker, so a call counts as malformed only when the reply is over."""
        form = self.format
        assert form
        start = self.held.index(form.opening) + len(form.opening)
        while form.closing and (end := self.held.find(form.closing, max(start, self.n_searched))) >= 0:
            if self._reads_as_calls(form, self.held[start:end]):
                self.held, self.mode = self.held[end + len(form.closing) :], "text"
                return True
            self.n_searched = end + 1
        if not is_last:
            return False
        if not form.closing and self._reads_as_calls(form, self.held[start:]):
            self.held = ""
        else:
            self._add_text(self._take(start))
        self.mode = "text"
        return True


class MessageParser(ReplyParser):
    """For a reply that is several messages, whose headers say what each is."""

    recipient = ""

    @property
    def closing(self) -> str:
        return (self.markup.thinking or ("", ""))[1]

    def _in_start(self, is_last: bool) -> bool:
        end = self.held.find(END_OF_HEADER)
        if end < 0:
            if is_last and not re.match(r"\s*(<|to?$|to=|$)", self.held):  # it never was a header
                self._add_text(self._take(len(self.held)))
            return False
        header = self._take(end, len(END_OF_HEADER))
        named = re.search(r"to=(?:functions\.)?([\w.-]+)", header)
        self.recipient = named[1] if named else ""
        if self.recipient not in ("", "self", "user"):
            self.mode = "call"
        else:
            self.mode = "reasoning" if self.recipient == "self" or "<|channel|>analysis" in header else "text"
        return True

    def _in_text(self, is_last: bool) -> bool:
        if (end := self.held.find(self.closing)) >= 0:
            self._add_text(self._take(end, len(self.closing)))
            self.mode = "start"
            return True
        self._add_text(self._take(len(self.held) if is_last else _before_possible(self.closing, self.held)))
        return False

    def _in_call(self, is_last: bool) -> bool:
        end = self.held.find(self.closing)
        if end < 0 and not is_last:
            return False
        body = self._take(len(self.held) if end < 0 else end, len(self.closing))
        is_call = self._add_calls(lambda text, _: [(self.recipient, json.loads(text, strict=False))], body)
        if not (is_call or (self.format and self._add_calls(self.format.read, body))):
            self._add_text(body)
        self.mode = "start"
        return True
