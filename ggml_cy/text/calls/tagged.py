"""Calls whose arguments stand between tags.

Nothing is escaped there, so a tag in the text may belong to a value, and a tag that is missing looks much the same.
"""

import re
from dataclasses import dataclass
from typing import Any

from ggml_cy.text.calls.literals import add_once
from ggml_cy.text.calls.parameters import Parameters
from ggml_cy.text.calls.syntaxes import ANY_NAME, Call, CallScanner, Syntax, pattern_of


@dataclass(frozen=True)
class TaggedSyntax(Syntax):
    after_name: str = ""  # a pattern for what follows, if the head is only the name

    is_delimited = False

    @property
    def key_start(self) -> str:
        """How an argument's tag starts, even a damaged one."""
        return re.split(r"[= ]?\{key\}| ", self.key.strip())[0]

    def start(self, names: str = ANY_NAME) -> str:
        return super().start(names) + (f"(?={self.after_name})" if self.after_name else "")

    def read(self, scanner: CallScanner) -> Call:
        name = self._name(scanner)
        return name, _Arguments(self, scanner, name).read()


class _Arguments:
    """Reads those of one call."""

    def __init__(self, syntax: TaggedSyntax, scanner: CallScanner, name: str) -> None:
        self.syntax, self.scanner = syntax, scanner
        self.parameters = Parameters(scanner.tools[name]["parameters"] if name in scanner.tools else {})
        self.key = re.compile(pattern_of(syntax.key))
        self.key_start = syntax.key_start
        self.value_end, self.tail = syntax.value_end.strip(), syntax.tail.strip()
        tags = filter(None, [self.key_start, self.value_end, self.tail, scanner.closing])
        self.tags = re.compile("|".join(map(re.escape, tags)))
        known = "|".join(map(re.escape, scanner.tools))
        self.next_call = re.compile(rf"{re.escape(scanner.opening)}\s*{syntax.start()}|{syntax.start(known)}")
        self.found: dict[str, Any] = {}
        self.quoted_keys: list[str] = []  # whose tags stand inside values
        self.has_quoted_tags = False

    def _key_in(self, tag: re.Match[str]) -> str:
        return tag[1].strip().strip("\"'")

    def _ends_call(self, at: int, is_value_closed: bool = True) -> bool:
        """Closing tags end the call unless more of them come later, which shows that these are within a value."""
        text, ahead = self.scanner.text, CallScanner(self.scanner.text, {}, "", "", False)
        ahead.at = at
        closings = [ahead.take(tag) for tag in (self.tail, self.scanner.closing) if tag]
        following = self.next_call.search(text, ahead.at)
        rest = text[ahead.at : following.start() if following else None]
        if any(tag and tag in rest for tag in (self.value_end, self.tail, self.scanner.closing)):
            return False
        if not is_value_closed:
            return self.scanner.has_ended and (all(closings) or not rest.strip())
        return any(closings) or not rest.strip()

    def _value_span(self, key: str) -> tuple[int, int]:
        """Where the value that starts here ends, and where reading goes on."""
        text, depth, is_plain = self.scanner.text, 0, True
        for tag in self.tags.finditer(text, self.scanner.at):
            if tag[0] == self.key_start:
                other = self.key.match(text, tag.start())
                inner = self._key_in(other) if other else key
                if is_plain and inner in self.parameters.required - {key, *self.found}:
                    return tag.start(), tag.start()  # the call needs this argument, so a closing tag was left out
                self.quoted_keys.append(inner)
                depth += 1
            elif tag[0] != self.value_end:
                if not self._ends_call(tag.start(), is_value_closed=False):
                    continue
                if not is_plain:
                    break
                return tag.start(), tag.start()
            elif depth:
                depth -= 1
            elif text[tag.end() :].lstrip().startswith(self.key_start) or self._ends_call(tag.end()):
                return tag.start(), tag.end()
            is_plain, self.has_quoted_tags = False, True
        raise ValueError("it is not clear where the value ends")

    def _check_nothing_is_merged(self) -> None:
        if self.has_quoted_tags and not self.parameters.required <= self.found.keys():
            raise ValueError("a missing argument may be inside another")
        for key in self.quoted_keys:
            if key not in self.found and (key in self.parameters.schemas or not self.parameters.schemas):
                raise ValueError(f"{key} may be an argument of its own")

    def read(self) -> dict[str, Any]:
        scanner = self.scanner
        while tag := scanner.match(self.key):
            key, start = self._key_in(tag), scanner.at
            end, scanner.at = self._value_span(key)
            text = scanner.text[start:end]
            if self.syntax.value_end.startswith("\n"):  # the value has lines of its own
                text = text.removeprefix("\n").removesuffix("\n")
            elif end == scanner.at:  # with no closing tag, the line break is that before the next one
                text = text.removesuffix("\n")
            if end == scanner.at and text.endswith("\n"):
                raise ValueError("the blank line may stand for the closing tag, or belong to the value")
            add_once(self.found, key, self.parameters.typed(key, text))
        if not self._ends_call(scanner.at):
            raise ValueError("something else stands between the tags")
        scanner.take(self.tail)
        self._check_nothing_is_merged()
        return self.found
