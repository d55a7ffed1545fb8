"""Reading the patterns of JSON Schema.

They are ECMAScript's, so `\\d` and `\\w` are ASCII and `$` is the very end. Pydantic passes on patterns written for
Rust or Python, so their additions are read too, such as `(?i)`, `(?P<name>...)`, `\\z` and `[[:alpha:]]`.
"""

import functools
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ggml_cy._base.errors import ArgumentError
from ggml_cy._base.locks import import_dependency
from ggml_cy.text.expressions import (
    EMPTY,
    LAST_CODE,
    Character,
    Choice,
    Expression,
    Ranges,
    Repeat,
    Series,
    choice,
    class_text,
    complement,
    count_text,
    merged,
    ranges_of,
    repeat,
    series,
)

MAX_LENGTH, MAX_DEPTH, MAX_PROPERTIES = 10_000, 40, 50
MAX_UNROLLED = 200_000  # characters, once each repetition is written out its least number of times

LINE_ENDS = ranges_of("\n\r\u2028\u2029")
CLASSES = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": merged([(9, 13), (0x2000, 0x200A), *ranges_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]),
}
CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8, "0": 0}  # \b is this only within a class
ASSERTIONS = {"\\b": r"(?a:\b)", "\\B": r"(?a:\B)", "^": "(?m:^)", "$": "(?m:$)"}  # the last two with the flag m


@dataclass(frozen=True, eq=False)
class Capture(Expression):
    item: Expression


@dataclass(frozen=True, eq=False)
class Look(Expression):
    """A look-ahead or look-behind. `kind` is what follows "(?"."""

    kind: str
    item: Expression


@dataclass(frozen=True, eq=False)
class Verbatim(Expression):
    """An anchor, a word boundary or a backreference, in Python's syntax."""

    text: str
    has_width: bool = False


START, END = Verbatim(r"\A"), Verbatim(r"\Z")


@functools.lru_cache(256)
def _scanned(pattern: str) -> Ranges:
    """The characters that a class matches, by the tables of the regex library."""
    every = np.arange(LAST_CODE + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return tuple((run.start(), run.end() - 1) for run in import_dependency("regex").finditer(f"{pattern}+", every))


@functools.cache
def _other_cases() -> tuple[list[int], list[int]]:
    """The letters that have another case, in order, and that case of each."""
    letters = [letter for letter in map(chr, range(0x1F000)) if len(letter.swapcase()) == 1]  # none come later
    cased = [letter for letter in letters if letter.swapcase() != letter]
    return [ord(letter) for letter in cased], [ord(letter.swapcase()) for letter in cased]


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.flags: set[str] = set()
        self.groups: list[str | None] = []  # the name of each capture
        self.n_properties = 0

    def fail(self, problem: str) -> NoReturn:
        raise ArgumentError(f"the schema's pattern {self.text!r:.80} has {problem} at character {self.at}")

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.ASCII | re.DOTALL).match(self.text, self.at):
            self.at = found.end()
        return found

    def _property(self, pattern: str) -> Ranges:
        self.n_properties += 1
        if self.n_properties > MAX_PROPERTIES:
            self.fail(f"over {MAX_PROPERTIES} Unicode properties")
        try:
            return _scanned(pattern)
        except import_dependency("regex").error:
            self.fail("an unknown class")

    def _code(self) -> int:
        """One character, plain or escaped."""
        if found := self.take(r"\\u((?i:d[89ab][0-9a-f]{2}))\\u((?i:d[c-f][0-9a-f]{2}))"):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(r"\\(?:[ux]\{(H{1,6})\}|x(H{2})|u(H{4})|U(H{8}))".replace("H", "[0-9a-fA-F]")):
            code = int("".join(found.groups("")), 16)
            return code if code <= LAST_CODE else self.fail("an escape beyond Unicode")
        if found := self.take(r"\\c([A-Za-z])"):
            return ord(found[1]) % 32
        if found := self.take(r"\\(.)"):
            return CONTROLS.get(found[1], ord(found[1]))
        if found := self.take(r"[^\\]"):
            return ord(found[0])
        self.fail("an unexpected end")

    def _named_class(self) -> Ranges | None:
        if found := self.take(r"\\([dwsDWS])"):
            ranges = CLASSES[found[1].lower()]
        elif found := self.take(r"\\([pP])(\{[\w =-]+\}|[A-Z])"):
            ranges = self._property(f"\\p{found[2]}")
        else:
            return None
        return complement(ranges) if found[1].isupper() else ranges

    def _in_any_case(self, ranges: Ranges) -> Ranges:
        if "i" not in self.flags:
            return ranges
        codes, swapped = _other_cases()
        others = [other for a, b in ranges for other in swapped[bisect_left(codes, a) : bisect_right(codes, b)]]
        return merged([*ranges, *((code, code) for code in others)])

    def _class(self) -> Ranges:
        is_negated = self.take(r"\^")
        members: list[tuple[int, int]] = []
        while not self.take(r"\]"):
            if found := self.take(r"\[:[a-z]+:\]"):
                members += self._property(f"(?a)[{found[0]}]")
            elif named := self._named_class():
                members += named
            else:
                first = self._code()
                last = self._code() if self.take(r"-(?!\]|\\[dwspDWSP])") else first
                if first > last:
                    self.fail("a range that runs backwards")
                members.append((first, last))
        ranges = self._in_any_case(merged(members))
        return complement(ranges) if is_negated else ranges

    def _set_flags(self, text: str) -> None:
        added, _, removed = text.partition("-")
        self.flags = (self.flags | set(added)) - set(removed)

    def _group(self, depth: int) -> Expression:
        if found := self.take(r"\?([imsux-]+)\)"):
            self._set_flags(found[1])
            return EMPTY
        outer_flags = self.flags
        look = self.take(r"\?(<?[=!])")
        plain = self.take(r"\?([imsux-]*):")
        if plain:
            self._set_flags(plain[1])
        elif not look:
            name = self.take(r"\?P?<([^>]+)>")
            self.groups.append(name[1] if name else None)
        item = self.alternatives(depth + 1)
        if not self.take(r"\)"):
            self.fail("a group that is not closed")
        self.flags = outer_flags
        if look:
            return Look(look[1], item)
        return item if plain else Capture(item)

    def _atom(self, depth: int) -> Expression:
        if found := self.take(r"\\[bB]|[$^]" if "m" in self.flags else r"\\[bB]"):
            return Verbatim(ASSERTIONS[found[0]])
        if self.take(r"\^|\\A"):
            return START
        if self.take(r"\$|\\[zZ]"):
            return END
        if found := self.take(r"\\([1-9][0-9]?)|\\k<([^>]+)>|\(\?P=(\w+)\)"):
            name = found[2] or found[3]
            number = self.groups.index(name) + 1 if name and name in self.groups else int(found[1] or 0)
            if not 0 < number <= len(self.groups):
                self.fail("a reference to no earlier group")
            return Verbatim(f"(?({number})\\g<{number}>)", has_width=True)  # empty if the group took no part
        if self.take(r"\("):
            return self._group(depth)
        if self.take(r"\["):
            return Character(self._class())
        if self.take(r"\."):
            return Character(complement(() if "s" in self.flags else LINE_ENDS))
        if self.take(r"[*+?]"):
            self.fail("nothing to repeat")
        return Character(self._named_class() or self._in_any_case(ranges_of(chr(self._code()))))

    def _skip_comments(self) -> None:
        if "x" in self.flags:
            self.take(r"(?:\s|#[^\n]*)*")

    def _repeated(self, item: Expression) -> Expression:
        """Whether a repetition is lazy does not change what matches."""
        self._skip_comments()
        if found := self.take(r"([*+?])\??"):
            return repeat(item, int(found[1] == "+"), 1 if found[1] == "?" else None)
        if found := self.take(r"\{(\d{1,9})(,?)(\d{0,9})\}\??"):
            least = int(found[1])
            if not found[3]:
                return repeat(item, least, None if found[2] else least)
            if least > int(found[3]):
                self.fail("a count that runs backwards")
            return repeat(item, least, int(found[3]))
        return item

    def alternatives(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            self.fail(f"over {MAX_DEPTH} groups within each other")
        options: list[list[Expression]] = [[]]
        while True:
            self._skip_comments()
            if self.text[self.at : self.at + 1] in ("", ")"):
                return choice([series(items) for items in options])
            if self.take(r"\|"):
                options.append([])
            else:
                options[-1].append(self._repeated(self._atom(depth)))


def parts_of(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Series | Choice):
        return node.items
    return (node.item,) if isinstance(node, Repeat | Capture | Look) else ()


def _unrolled_size(node: Expression) -> int:
    if isinstance(node, Character):
        return 1 + len(node.ranges) // 8
    size = 1 + sum(map(_unrolled_size, parts_of(node)))
    return size * max(node.least, 1) if isinstance(node, Repeat) else size


@functools.lru_cache(256)
def read_pattern(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ArgumentError(f"a pattern of the schema is over the limit of {MAX_LENGTH} characters")
    reader = _Reader(text)
    node = reader.alternatives(0)
    if reader.at < len(text):
        reader.fail("a bracket that closes nothing")
    if _unrolled_size(node) > MAX_UNROLLED:
        raise ArgumentError(f"the schema's pattern {text!r:.80} repeats past the limit of {MAX_UNROLLED} characters")
    return node


def _python_text(node: Expression) -> str:
    if isinstance(node, Character):
        return class_text(node.ranges)
    if isinstance(node, Verbatim):
        return node.text
    parts = [_python_text(part) for part in parts_of(node)]
    if isinstance(node, Repeat):
        return f"(?:{parts[0]}){count_text(node.least, node.most)}"
    if isinstance(node, Look):
        return f"(?{node.kind}{parts[0]})"
    if isinstance(node, Capture):
        return f"({parts[0]})"
    return f"(?:{'|'.join(parts)})" if isinstance(node, Choice) else "".join(parts)


@functools.lru_cache(32)
def compiled_pattern(text: str) -> Any:
    """For the regex library, whose searches take a timeout."""
    regex = import_dependency("regex")
    try:
        return regex.compile(_python_text(read_pattern(text)), cache_pattern=False)
    except regex.error as error:
        raise ArgumentError(f"the schema's pattern {text!r:.80} is not valid: {error.msg}") from None
