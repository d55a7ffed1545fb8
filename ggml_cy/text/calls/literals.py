"""The values in a call: JSON, with the liberties that models take. A malformed one raises ValueError.

Those are Python's quotes and words, Gemma's quotation mark, keys without quotes, and a comma after the last item.
"""

import json
import re
from typing import Any

GEMMA_QUOTE = '<|"|>'
WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
BRACKETS = {"[": "]", "(": ")"}

SPACE = re.compile(r"\s*")
WORD = re.compile(rf"({'|'.join(WORDS)})\b")
NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
BARE_KEY = re.compile(r"""[^\s{}\[\],:"'<][^\n{}\[\],:"'<]*""")
STRING = re.compile(r'''(?P<raw>r?)(?P<quote>"""|\'\'\'|"|')(?P<body>(?:[^\\]|\\.)*?)(?P=quote)''', re.DOTALL)
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00[01][0-9a-fA-F]{5}|.)", re.DOTALL)
ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\\": "\\", "/": "/", '"': '"', "'": "'"}


def unescaped(body: str) -> str:
    """The text between two quotes. A backslash that starts no escape, as in a path or a pattern, stands for itself."""
    codes = ESCAPE.findall(body)
    unknown = [code for code in codes if len(code) == 1 and code not in ESCAPED]
    if unknown and any(code not in unknown and code not in "\"'" for code in codes):
        raise ValueError(r"some backslashes start no escape, so the others, as in C:\data\new, may not either")

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else ESCAPED.get(code, escape[0])

    return ESCAPE.sub(character, body).encode("utf-16", "surrogatepass").decode("utf-16")  # joins surrogate pairs


def add_once(mapping: dict[str, Any], key: str, value: Any) -> None:
    if key in mapping:
        raise ValueError(f"{key} is given twice")
    mapping[key] = value


class Scanner:
    """A place in a text. White space before whatever is asked for is passed over."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0

    def _next(self) -> int:
        space = SPACE.match(self.text, self.at)
        assert space
        return space.end()

    def is_at_end(self) -> bool:
        return self._next() == len(self.text)

    def sees(self, literal: str) -> bool:
        return bool(literal) and self.text.startswith(literal, self._next())

    def take(self, literal: str) -> bool:
        if found := self.sees(literal):
            self.at = self._next() + len(literal)
        return found

    def expect(self, literal: str) -> None:
        if not self.take(literal):
            raise ValueError(f"expected {literal}")

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self._next())

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def string(self) -> str | None:
        if self.take(GEMMA_QUOTE):
            start = self.at
            self.at = self.text.index(GEMMA_QUOTE, start) + len(GEMMA_QUOTE)
            return self.text[start : self.at - len(GEMMA_QUOTE)]
        if found := self.match(STRING):
            return found["body"] if found["raw"] else unescaped(found["body"])
        return None

    def key(self) -> str:
        if (key := self.string()) is not None:
            return key
        if not (bare := self.match(BARE_KEY)):
            raise ValueError("expected a key")
        return bare[0].rstrip()

    def mapping(self, or_until: str = "") -> dict[str, Any]:
        """Its last brace may be missing before the marker `or_until`."""
        self.expect("{")
        found: dict[str, Any] = {}
        while not self.take("}"):
            key = self.key()
            self.expect(":")
            add_once(found, key, self.value())
            if self.sees(or_until):
                break
            if not self.sees("}"):
                self.expect(",")
        return found

    def _items(self, closing: str) -> list[Any]:
        items = []
        while not self.take(closing):
            items.append(self.value())
            if not self.sees(closing):
                self.expect(",")
        return items

    def value(self) -> Any:
        if self.sees("{"):
            return self.mapping()
        for opening, closing in BRACKETS.items():
            if self.take(opening):
                return self._items(closing)
        if word := self.match(WORD):
            return WORDS[word[0]]
        if number := self.match(NUMBER):
            return json.loads(number[0])
        if (text := self.string()) is None:
            raise ValueError("expected a value")
        return text


def whole_value(text: str) -> Any:
    scanner = Scanner(text)
    value = scanner.value()
    if not scanner.is_at_end():
        raise ValueError("more follows the value")
    return value
