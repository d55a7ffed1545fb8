"""Reading GBNF, llama.cpp's notation for grammars."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from ggml_cy._base.errors import ArgumentError
from ggml_cy.text.expressions import (
    EVERY_CHARACTER,
    LAST_CODE,
    Character,
    Expression,
    Ranges,
    choice,
    common,
    complement,
    merged,
    repeat,
    series,
)

SPACE = r"(?:[ \t\r\n]|#[^\r\n]*)*+"
HEAD = rf"([\w-]++){SPACE}::="
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", **{sign: sign for sign in '\\"[]-'}}
MAX_COUNT = 1_000_000
MAX_DEPTH = 16  # of an expression. A deeper one becomes a rule, so that nothing has to recurse far.


@dataclass(frozen=True, eq=False)
class Name(Expression):
    rule: str


@dataclass(frozen=True, eq=False)
class Token(Expression):
    """One whole token, with one of these ids or, if `is_negated`, with any other."""

    ids: Ranges
    is_negated: bool


Rules = dict[str, Expression]


class Parsed(NamedTuple):
    rules: Rules
    named_ids: Ranges  # no character matches these tokens


class _Group:
    """A rule's body or a bracket, as far as it has been read."""

    def __init__(self) -> None:
        self.options: list[list[Expression]] = [[]]
        self.depth = 0  # of its deepest item

    def whole(self) -> Expression:
        return choice([series(items) for items in self.options])


class _Reader:
    def __init__(self, text: str, encode: Callable[[str], list[int]], vocab_size: int) -> None:
        self.text, self.at = text, 0
        self.encode, self.vocab_size = encode, vocab_size
        self.rules: Rules = {}
        self.uses: dict[str, int] = {}  # where each name first comes
        self.named_ids: list[tuple[int, int]] = []

    def fail(self, problem: str) -> NoReturn:
        line = self.text.count("\n", 0, self.at) + 1
        place = self.text[self.at : self.at + 30].partition("\n")[0]
        raise ArgumentError(f"grammar is not valid GBNF: {problem}, on line {line} at {place!r}")

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII | re.DOTALL).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def _code(self) -> int:
        if found := self.take(r"\\(?:x(H{2})|u(H{4})|U(H{8}))".replace("H", "[0-9a-fA-F]")):
            return int("".join(found.groups("")), 16)
        if found := self.take(r"[^\\]"):
            return ord(found[0])
        if (found := self.peek(r"\\(.)")) and found[1] in ESCAPES:
            self.at = found.end()
            return ord(ESCAPES[found[1]])
        self.fail("an unknown escape" if found else "a text or class is not closed")

    def _literal(self) -> Expression:
        codes = []
        while not self.take('"'):
            codes.append(self._code())
            if codes[-1] > LAST_CODE or 0xD800 <= codes[-1] <= 0xDFFF:
                self.fail("an escape that is no character")
        return series(Character(((code, code),)) for code in codes)

    def _class(self) -> Expression:
        is_negated, members = self.take(r"\^"), []
        while not self.take(r"\]"):
            first = self._code()
            members.append((first, self._code() if self.take(r"-(?!\])") else first))
        ranges = common(merged(members), ((0, LAST_CODE),))
        return Character(common(complement(ranges) if is_negated else ranges, EVERY_CHARACTER))

    def _token_ids(self) -> Ranges:
        if found := self.peek(r"<\[([^\]]*)\]>"):
            ids = []
            for part in found[1].split(","):
                bounds = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
                if not bounds or not int(bounds[1]) <= int(bounds[2] or bounds[1]) < self.vocab_size:
                    self.fail(f"expected ids or ranges of tokens below {self.vocab_size}")
                ids.append((int(bounds[1]), int(bounds[2] or bounds[1])))
        elif (found := self.peek(r"<[^>]*>")) and len(tokens := self.encode(found[0])) == 1:
            ids = [(tokens[0], tokens[0])]
        else:
            self.fail("expected one token of this model")
        self.at = found.end()
        self.named_ids += ids
        return merged(ids)

    def _atom(self) -> Expression:
        if self.take('"'):
            return self._literal()
        if self.take(r"\["):
            return self._class()
        if self.take(r"\."):
            return Character(EVERY_CHARACTER)
        if found := self.take("!|(?=<)"):
            return Token(self._token_ids(), is_negated=bool(found[0]))
        if found := self.take(r"[\w-]+"):
            self.uses.setdefault(found[0], found.start())
            return Name(found[0])
        self.fail("expected a text, a class, a token or a name")

    def _counts(self) -> tuple[int, int | None] | None:
        self.take(SPACE)
        if found := self.take("[*+?]"):
            return int(found[0] == "+"), 1 if found[0] == "?" else None
        if not self.peek(r"\{"):
            return None
        found = self.peek(rf"\{{{SPACE}(\d{{1,9}}){SPACE}(?:(,){SPACE}(\d{{0,9}}){SPACE})?\}}")
        if not found or not int(found[1]) <= int(found[3] or found[1]) <= MAX_COUNT:
            self.fail(f"expected {{m}}, {{m,}} or {{m,n}} with m <= n <= {MAX_COUNT}")
        self.at = found.end()
        return int(found[1]), None if found[2] and not found[3] else int(found[3] or found[1])

    def _add(self, group: _Group, item: Expression, depth: int) -> None:
        """With the counts that follow it."""
        while True:
            if depth > MAX_DEPTH:
                name = f"({len(self.rules)})"
                self.rules[name], item, depth = item, Name(name), 0
            if not (counts := self._counts()):
                break
            item, depth = repeat(item, *counts), depth + 1
        group.options[-1].append(item)
        group.depth = max(group.depth, depth)

    def _body(self) -> Expression:
        """It ends where the next rule starts."""
        groups = [_Group()]
        while self.take(SPACE) and not self.peek(rf"\Z|{HEAD}"):
            if self.take(r"\|"):
                groups[-1].options.append([])
            elif self.take(r"\("):
                groups.append(_Group())
            elif len(groups) > 1 and self.take(r"\)"):
                closed = groups.pop()
                self._add(groups[-1], closed.whole(), closed.depth + 2)
            else:
                self._add(groups[-1], self._atom(), 1)
        if len(groups) > 1:
            self.fail("a bracket is not closed")
        return groups[0].whole()

    def read(self) -> Parsed:
        self.take(SPACE)
        while found := self.take(HEAD):
            self.rules[found[1]] = self._body()
        if self.at < len(self.text):
            self.fail("expected a name and ::=")
        for name, place in self.uses.items():
            if name not in self.rules:
                self.at = place
                self.fail(f"there is no rule {name!r:.60}")
        if "root" not in self.rules:
            raise ArgumentError("grammar has no rule named root, as GBNF needs, or start, as Lark needs")
        return Parsed(self.rules, merged(self.named_ids))


def is_lark(text: str) -> bool:
    starts_as_gbnf = re.match(SPACE + HEAD, text, re.ASCII)
    return not starts_as_gbnf and bool(re.search(r"^[ \t]*(%llguidance|[?!]?start[ \t]*[:\[.])", text, re.MULTILINE))


def read_gbnf(text: str, encode: Callable[[str], list[int]], vocab_size: int) -> Parsed:
    return _Reader(text, encode, vocab_size).read()
