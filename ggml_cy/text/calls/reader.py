"""Reading a block of calls, and deciding whether it was meant as one."""

import json
import re
import secrets
import string
from typing import NamedTuple

from ggml_cy.text.calls.formats import CallFormat
from ggml_cy.text.calls.syntaxes import Call, CallScanner, Syntax
from ggml_cy.text.tools import ToolCall, Tools
from ggml_cy.text.validation import violation

FENCE = re.compile(r"```\w*")
SURPLUS_BRACES = re.compile(r"\}[\s}]*")


def new_id() -> str:
    """Mistral's templates insist on nine letters or digits."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def is_in_code(before: str) -> bool:
    """Whether what follows this Markdown is in a fenced block or between backticks."""
    return bool(before.count("```") % 2 or before.rpartition("\n")[2].count("`") % 2)


class Block(NamedTuple):
    length: int
    calls: tuple[ToolCall, ...] = ()  # or none, if that much is text


class _Parsed(NamedTuple):
    calls: list[Call]
    syntax: Syntax
    is_opened: bool
    is_closed: bool
    is_fenced: bool
    is_listed: bool


class CallReader:
    """`must_fit` says that the caller was promised arguments which fit their schema."""

    def __init__(self, form: CallFormat, tools: Tools, must_fit: bool = False) -> None:
        self.form, self.tools, self.must_fit = form, tools, must_fit
        self.heads = {syntax: re.compile(syntax.start()) for syntax in form.syntaxes}

    def start(self, needs_wrapper: bool) -> str:
        """A pattern for where a block may begin. Without its opening marker, it must name one of the tools."""
        form, names = self.form, "|".join(map(re.escape, self.tools))
        lead = rf"(?:{FENCE.pattern}\s*)?(?:\[\s*)?"
        patterns = []
        if form.opening:
            heads = "|".join(syntax.start() for syntax in form.syntaxes)
            patterns.append(rf"{re.escape(form.opening)}\s*{lead}(?:{heads})")
        if not (form.opening and needs_wrapper):
            patterns.append(f"{lead}(?:{'|'.join(syntax.start(names) for syntax in form.syntaxes)})")
        return "|".join(patterns)

    def checked(self, found: list[Call]) -> tuple[ToolCall, ...]:
        """Nothing, unless each call names a tool and has arguments that JSON can hold."""
        try:
            json.dumps(found, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return ()
        for name, arguments in found:
            if not (isinstance(name, str) and name in self.tools and isinstance(arguments, dict)):
                return ()
            if self.must_fit and violation(self.tools[name]["parameters"], arguments):
                return ()
        return tuple(ToolCall(name, arguments, new_id()) for name, arguments in found)

    def _one(self, scanner: CallScanner) -> tuple[Call, Syntax] | None:
        start, problem = scanner.at, None
        for syntax, head in self.heads.items():
            if scanner.peek(head):
                try:
                    return syntax.read(scanner), syntax
                except ValueError as error:
                    scanner.at, problem = start, error
        if problem:
            raise problem
        return None

    def _parse(self, scanner: CallScanner) -> _Parsed:
        is_opened = scanner.take(self.form.opening)
        is_fenced, is_listed = bool(scanner.match(FENCE)), scanner.take("[")
        found, end = [], scanner.at
        while one := self._one(scanner):
            found.append(one)
            end = scanner.at
            if not scanner.take(","):
                scanner.take(";")
        if not found:
            raise ValueError("not a call")
        if not (is_listed and scanner.take("]")):
            scanner.at = end
            if is_listed and not (scanner.sees(self.form.closing) or (scanner.is_at_end() and scanner.has_ended)):
                raise ValueError("the list goes on with something else")
        scanner.match(SURPLUS_BRACES)
        if is_fenced:
            scanner.expect("```")
        is_closed = scanner.take(self.form.closing)
        return _Parsed([call for call, _ in found], found[-1][1], is_opened, is_closed, is_fenced, is_listed)

    def _is_whole(self, parsed: _Parsed, rest: str, has_ended: bool) -> bool:
        """Without its closing marker, it may have been cut off, or end later than it seems to."""
        if parsed.is_closed:
            return True
        before_next = rest.partition(self.form.opening)[0] if self.form.opening else rest
        is_closed_later = bool(self.form.closing) and self.form.closing in before_next
        goes_on = rest.lstrip().startswith((",", '"', "'"))
        return (has_ended or parsed.syntax.is_delimited) and not is_closed_later and not goes_on

    def _is_meant(self, parsed: _Parsed, before: str, rest: str) -> bool:
        """An answer may also show a call, as an example. With no marker around it, its place must tell."""
        if parsed.is_opened or parsed.is_closed:
            return True
        if parsed.is_fenced:
            return not before.strip() and not rest.strip()
        if parsed.syntax.is_markup or not before.strip():
            return True
        has_own_lines = not before.rpartition("\n")[2].strip() and not rest.partition("\n")[0].strip()
        return has_own_lines and (parsed.is_listed or parsed.syntax.is_delimited)

    def _length_of_malformed(self, text: str, before: str) -> int:
        """Another call inside it may be part of an argument, so reading goes on only after its end."""
        opening, closing = self.form.opening, self.form.closing
        is_markup = any(syntax.is_markup and head.match(text) for syntax, head in self.heads.items())
        if not ((opening and text.startswith(opening)) or is_markup or not before.rpartition("\n")[2].strip()):
            return 1  # a mention in a sentence
        end = text.find(closing) if closing else -1
        return end + len(closing) if end >= 0 and opening not in text[1:end] else len(text)

    def read(self, text: str, before: str, has_ended: bool) -> Block:
        """From the rest of a reply that is over. `before` is the answer so far."""
        scanner = CallScanner(text, self.tools, self.form.opening, self.form.closing, has_ended)
        try:
            parsed = self._parse(scanner)
        except (ValueError, RecursionError):
            parsed = None
        rest = text[scanner.at :]
        if not parsed or not self._is_whole(parsed, rest, has_ended):
            return Block(self._length_of_malformed(text, before))
        return Block(scanner.at, self.checked(parsed.calls) if self._is_meant(parsed, before, rest) else ())

    def read_early(self, text: str) -> Block | None:
        """From a text that ends with a closing marker, if nothing that follows can change its meaning."""
        scanner = CallScanner(text, self.tools, self.form.opening, self.form.closing, has_ended=False)
        try:
            parsed = self._parse(scanner)
        except (ValueError, RecursionError):
            return None
        return (
            Block(scanner.at, self.checked(parsed.calls)) if parsed.is_closed and parsed.syntax.is_delimited else None
        )
