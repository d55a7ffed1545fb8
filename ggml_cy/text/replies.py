"""Splitting a reply into its answer, its reasoning and its tool calls, piece by piece.

What may yet turn out to be a marker is held back, so the result does not depend on where the pieces were cut.
"""

import copy
import re
from collections.abc import Collection
from typing import Any, Self

from ggml_cy._base.locks import import_dependency
from ggml_cy.text.calls.partial import open_call
from ggml_cy.text.calls.reader import Block, CallReader, is_in_code
from ggml_cy.text.markup import Markup, Mode
from ggml_cy.text.stops import Stops
from ggml_cy.text.tools import CallPiece, ToolCall, Tools

READINGS_PER_DOUBLING = 128  # of an open call, which is read from its start each time


def any_of(*literals: str) -> str:
    return "|".join(re.escape(one) for one in literals if one)


class Finder:
    """Searches for named patterns in a text that may still grow."""

    def __init__(self, **patterns: str) -> None:
        whole = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items() if pattern)
        self.names = [name for name, pattern in patterns.items() if pattern]
        self.pattern: Any = import_dependency("regex").compile(whole) if whole else None

    def first(self, text: str, is_last: bool, start: int = 0) -> tuple[str, int, int]:
        """Its name, start and end. With no name, the start is where one may yet come."""
        found = self.pattern.search(text, start, partial=not is_last) if self.pattern else None
        if not found or found.partial:
            return "", found.start() if found else len(text), len(text)
        return next(name for name in self.names if found[name] is not None), found.start(), found.end()


class ReplyParser:
    """Its state after some text. `text`, `reasoning` and `calls` are what the last piece has made certain.

    Under a constraint, an answer is whatever the constraint allows, even where that looks like markup.
    """

    def __init__(
        self,
        markup: Markup,
        tools: Tools,
        mode: Mode,
        prefill: str = "",
        *,
        is_constrained: bool = False,
        must_fit: bool = False,
        control_tokens: Collection[str] = (),
    ) -> None:
        self.markup, self.tools, self.mode, self.held = markup, tools, mode, prefill
        self.is_constrained, self.control_tokens = is_constrained, control_tokens
        self.stops = Stops(None, {})
        self.reader = CallReader(markup.calls, tools, must_fit) if tools and markup.calls else None
        self.markers = markup.markers(with_calls=bool(tools))
        self.openings, self.closings = [one for one, _ in markup.thinking], [one for _, one in markup.thinking]
        self._make_finders(self.reader.start(needs_wrapper=is_constrained) if self.reader else "")

        self.text = self.reasoning = ""
        self.calls: tuple[ToolCall, ...] = ()
        self.is_last = self.has_ended = self.has_stopped = False
        self.answer = ""  # so far, with what may begin a stop string
        self.unstopped = ""  # that part
        self.n_prefilled = len(prefill)  # a stop string is looked for only after these characters
        self.last_thought = ""  # the last character of the reasoning so far
        self.starts_thought = True
        # White space around reasoning and calls is no part of the answer. Nor is what a grammar lets come before it.
        self.follows_markup = is_constrained and mode == "start"
        self.n_searched = 0  # of what is held, for a closing marker
        self.n_followed = self.n_shown = 0  # of an open call: what was held when it was last read, and its JSON so far

    def _make_finders(self, call: str) -> None:
        markup = self.markup
        frames = [markup.next_message, markup.answer_header, markup.answer_end]
        if self.is_constrained:
            self.in_text = Finder(call=call, frame=any_of(*frames))
        else:
            self.in_text = Finder(opening=any_of(*self.openings), call=call, frame=any_of(*frames, *self.closings))
        self.at_start = Finder(opening=any_of(*self.openings))
        self.in_reasoning = Finder(closing=any_of(*self.closings))
        self.call_start = Finder(call=call)

    def stopping_at(self, stops: Stops) -> Self:
        """They apply to the answer alone."""
        new = copy.copy(self)
        new.stops = stops
        return new

    def after(self, piece: str, is_last: bool, has_ended: bool = True) -> Self:
        """This one stays as it is, so that a piece can be added again after an interruption.

        A last piece ends the reply. Unless the model `has_ended` it, it was cut off.
        """
        new = copy.copy(self)
        new.held, new.text, new.reasoning, new.calls = self.held + piece, "", "", ()
        new.is_last, new.has_ended = is_last, is_last and has_ended
        while not new.has_stopped and getattr(new, f"_in_{new.mode}")():
            pass
        if is_last:
            new.text += self.stops.unmarked(new.unstopped)
        return new

    def next_call_piece(self) -> CallPiece | None:
        """What has become certain of the call that is being written. It is asked at most once after each piece."""
        is_due = len(self.held) > self.n_followed + self.n_followed // READINGS_PER_DOUBLING
        if self.mode != "call" or self.is_last or not is_due:
            return None
        name, arguments = self._open_call()
        new = arguments[self.n_shown :]
        self.n_followed, self.n_shown = len(self.held), self.n_shown + len(new)
        return CallPiece(name, new) if new else None

    def _open_call(self) -> tuple[str, str]:
        assert self.reader
        return open_call(self.reader, self.held, is_first=not self.answer.strip())

    def _take(self, length: int, then_skip: int = 0) -> str:
        taken, self.held = self.held[:length], self.held[length + then_skip :]
        self.n_prefilled = max(self.n_prefilled - length - then_skip, 0)
        return taken

    def _add_text(self, length: int) -> None:
        """Of what is held."""
        if self.n_prefilled:
            prefilled = self._take(min(length, self.n_prefilled))
            self.text, self.answer, length = self.text + prefilled, self.answer + prefilled, length - len(prefilled)
        if text := self._take(length):
            if self.reader or self.openings:
                self.answer += text
            certain, self.unstopped, self.has_stopped = self.stops.split(self.unstopped + text)
            self.text += certain
            self.follows_markup = False

    def _add_reasoning(self, length: int) -> None:
        if text := self.stops.unmarked(self._take(length)):
            self.reasoning += "\n\n" + text if self.last_thought and self.starts_thought else text
            self.last_thought, self.starts_thought = text[-1], False

    def _add_block(self, block: Block) -> None:
        """It starts after the white space that is held."""
        length = self._n_spaces() + block.length
        if block.calls:
            self._take(length)
            self.calls, self.follows_markup = self.calls + block.calls, True
        else:
            self._add_text(length)

    def _n_spaces(self) -> int:
        return len(self.held) - len(self.held.lstrip())

    def _before_spaces(self, end: int) -> int:
        return len(self.held[:end].rstrip())

    def _enter(self, mode: Mode) -> bool:
        self.mode, self.n_searched, self.starts_thought = mode, 0, True
        self.n_followed = self.n_shown = 0
        return True

    # ---- One method for each mode. It returns True if there is more to read.

    def _in_start(self) -> bool:
        n_spaces = self._n_spaces()
        found, start, end = self.at_start.first(self.held, self.is_last, n_spaces)
        if start > n_spaces or not (found or (self.openings and not self.is_last)):
            return self._enter("text")
        if not found:
            return False
        self._take(end)
        return self._enter("reasoning")

    def _final_calls(self) -> tuple[int, tuple[ToolCall, ...]]:
        """The calls that end what is held, and where they start."""
        assert self.reader
        text, first, at = self.held, 0, 0
        calls: tuple[ToolCall, ...] = ()
        while True:
            found, start, _ = self.call_start.first(text, True, at)
            if text[at:start].strip():
                calls = ()
            if not found:
                return (first, calls) if calls else (len(text), ())
            block = self.reader.read(text[start:], "" if calls else self.last_thought + text[:start], has_ended=True)
            first = first if calls else start
            calls = calls + block.calls if block.calls else ()
            at = start + block.length

    def _in_reasoning(self) -> bool:
        if self.starts_thought:
            self._take(self._n_spaces())
            found, start, end = self.at_start.first(self.held, self.is_last)
            if start == 0 and (found or not self.is_last):  # a model may repeat the opening of its prompt
                self._take(end if found else 0)
                return bool(found)
        found, start, end = self.in_reasoning.first(self.held, self.is_last, self.n_searched)
        if found:
            self._add_reasoning(self._before_spaces(start))
            return self._leave_reasoning(self._n_spaces(), end - start)

        # A model may go from its reasoning straight to its calls. They are calls only if they end the reply.
        calls: tuple[ToolCall, ...] = ()
        if not self.is_last:
            certain = min(start, self.call_start.first(self.held, False)[1])
        elif self.reader and self.has_ended:
            certain, calls = self._final_calls()
        else:
            certain = len(self.held)
        certain = self._before_spaces(certain)
        self._add_reasoning(certain)
        self.calls, self.n_searched = self.calls + calls, max(start - certain, 0)
        return False

    def _leave_reasoning(self, start: int, length: int) -> bool:
        """At a closing marker."""
        self._take(start + length)
        self.follows_markup = True
        return self._enter("text")

    def _is_mention(self, start: int, end: int) -> bool | None:
        """Whether the answer only speaks of a marker that is written in plain letters. None until that is known."""
        marker, before = self.held[start:end], self.answer + self.held[:start]
        if any(name in marker for name in self.control_tokens) or not before.strip():
            return False
        if self.is_constrained or is_in_code(before):
            return True
        if before[-1] not in " \"'(":
            return False
        if end == len(self.held):
            return False if self.is_last else None
        return self.held[end] != "\n"

    def _in_text(self) -> bool:
        if self.follows_markup and (not self.answer or (self.is_last and self.held.isspace())):
            self._take(len(self.held) - len(self.held.lstrip("\n" if self.is_constrained else None)))
        found, start, end = self.in_text.first(self.held, self.is_last)
        if found == "call":
            return self._at_call(start)
        is_mention = self._is_mention(start, end) if found else None
        if is_mention is None:
            may_precede_markup = (self.reader or self.follows_markup) and not self.is_last
            self._add_text(self._before_spaces(start) if may_precede_markup else start)
            return False
        if is_mention:
            self._add_text(end)
            return True
        self._add_text(start)
        return self._at_marker(found, end - start)

    def _at_marker(self, name: str, length: int) -> bool:
        self._take(length)
        self.follows_markup = True
        return self._enter("reasoning" if name == "opening" else "text")

    def _at_call(self, start: int) -> bool:
        assert self.reader
        opening, before = self.reader.form.opening, self.answer + self.held[:start]
        is_example = not (opening and self.held.startswith(opening, start)) and is_in_code(before)
        if is_example or (self.is_constrained and before.strip()):
            self._add_text(start + 1)
            return True
        self._add_text(self._before_spaces(start))
        return self._enter("call")

    def _in_call(self) -> bool:
        """An argument may hold the closing marker, so a call counts as malformed only when the reply is over."""
        assert self.reader
        start, closing = self._n_spaces(), self.reader.form.closing
        block = None
        while closing and not block and (end := self.held.find(closing, self.n_searched)) >= 0:
            block = self.reader.read_early(self.held[start : end + len(closing)])
            self.n_searched = end + 1
        if not block and not self.is_last:
            return False
        before = ("" if self.follows_markup else self.answer) + self.held[:start]
        self._add_block(block or self.reader.read(self.held[start:], before, self.has_ended))
        return self._enter("text")
