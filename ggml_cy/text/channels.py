"""Replies that are several messages, as gpt-oss writes them. The header of each says what it is."""

import re

from ggml_cy.text.calls.literals import Scanner
from ggml_cy.text.calls.partial import open_object
from ggml_cy.text.replies import Finder, ReplyParser, any_of

END_OF_HEADER = "<|message|>"
RECIPIENT = re.compile(r"to=(?:functions\.)?([\w.-]+)")
# A header that lacks its end.
OPEN_HEADER = re.compile(r"(\s*(<\|\w+\|>\s*(assistant|analysis|commentary|final|json)?|to=[\w.-]*|json\b))*\s*")
CUT_HEADER = re.compile(r"\s*(t|to|(<|to=)[\w\s<>|=.-]*)?", re.ASCII)


class ChannelParser(ReplyParser):
    recipient = ""

    def _make_finders(self, call: str) -> None:
        """A model may start a header without ending its message."""
        self.headers = [self.markup.next_message]
        if "<|channel|>" in self.markup.answer_header:
            self.headers.append("<|channel|>")
        ends = any_of(*self.closings, *self.headers)
        call = call if self.reader and self.reader.form.opening else ""  # otherwise only a header makes a call
        self.at_start, self.call_start = Finder(), Finder(call=call)
        self.in_reasoning, self.in_text = Finder(closing=ends), Finder(call=call, closing=ends)

    def _is_mention(self, start: int, end: int) -> bool:
        return False

    def _at_marker(self, name: str, length: int) -> bool:
        self._take(length if self.held.startswith(self.closings[0]) else 0)
        return self._enter("start")

    def _leave_reasoning(self, start: int, length: int) -> bool:
        self._take(start)
        return self._at_marker("closing", length)

    def _in_start(self) -> bool:
        if (end := self.held.find(END_OF_HEADER)) >= 0:
            # What stands before the last opening of a message is no header: a marker in some text has misled us.
            stray = self.held[:end].rpartition(self.markup.next_message)[0]
            n_stray = len(stray) if stray.strip() else 0
            self._add_text(n_stray)
            header = self._take(end - n_stray, len(END_OF_HEADER))
        elif self.is_last and self.held and (self.has_ended or not CUT_HEADER.fullmatch(self.held)):
            found = OPEN_HEADER.match(self.held)
            header = self._take(found.end() if found and found[0].strip() else 0)
        else:
            return False
        named = RECIPIENT.search(header)
        self.recipient = named[1] if named and named[1] not in ("self", "user", "assistant") else ""
        if self.recipient:
            return self._enter("call")
        is_reasoning = "to=self" in header or re.search(r"<\|channel\|>\s*analysis", header)
        return self._enter("reasoning" if is_reasoning else "text")

    def _open_call(self) -> tuple[str, str]:
        if not self.recipient:
            return super()._open_call()
        return self.recipient, open_object(self.held) if self.recipient in self.tools else ""

    def _in_call(self) -> bool:
        if not self.recipient:
            return super()._in_call()
        if self.reader and self.reader.form.opening and not self.held.lstrip().startswith("{"):
            if not self.held.strip() and not self.is_last:
                return False
            self.recipient = ""  # the message has a call of its own, which names the tool again
            return self._enter("text")

        # An argument may hold the marker that ends the message.
        while True:
            found, start, end = self.in_reasoning.first(self.held, self.is_last, self.n_searched)
            if not found and not self.is_last:
                self.n_searched = start
                return False
            if self._takes_arguments(start):
                break
            if not found:
                self._add_text(self.in_reasoning.first(self.held, True)[1])
                break
            self.n_searched = end
        self.recipient = ""
        return self._enter("text")

    def _takes_arguments(self, end: int) -> bool:
        """Whether what is held starts with them, before `end`."""
        scanner = Scanner(self.held[:end])
        try:
            arguments = {} if scanner.is_at_end() and self.has_ended else scanner.mapping()
        except (ValueError, RecursionError):
            return False
        if scanner.text[scanner.at :].lstrip().startswith((",", '"', "'")):
            return False
        if calls := self.reader.checked([(self.recipient, arguments)]) if self.reader else ():
            self._take(scanner.at)
            self.calls, self.follows_markup = self.calls + calls, True
        else:
            self._add_text(scanner.at)
        return True
