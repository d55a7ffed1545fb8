"""The terminals for JSON's strings. Lengths and patterns apply to the text that a string stands for, so each character
may be written as itself or as an escape."""

import itertools
import json
import re
from collections.abc import Iterable

from ggml_cy.text.expressions import (
    EMPTY,
    EVERY_CHARACTER,
    LAST_CODE,
    Character,
    Choice,
    Expression,
    Ranges,
    Repeat,
    Series,
    class_text,
    common,
    complement,
    count_text,
    ranges_of,
    series,
)
from ggml_cy.text.schema_patterns import END, START, Capture, Look, Verbatim, parts_of, read_pattern

SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
NEVER_BARE: Ranges = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
PLAIN = common(((0x20, 0x7E),), complement(NEVER_BARE))
ANY_TEXT = Repeat(Character(EVERY_CHARACTER), 0, None)
MAX_ASSERTIONS = 40  # in a pattern; llguidance recurses through each


def _digit_spans(first: int, last: int, base: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Splits a range of numbers into pieces that each have a range of quotients, and one of remainders."""
    (high, low), (last_high, last_low) = divmod(first, base), divmod(last, base)
    if high == last_high:
        return [((high, high), (low, last_low))]
    spans = []
    if low > 0:
        spans.append(((high, high), (low, base - 1)))
        high += 1
    if last_low < base - 1:
        spans.append(((last_high, last_high), (0, last_low)))
        last_high -= 1
    if high <= last_high:
        spans.append(((high, last_high), (0, base - 1)))
    return spans


def _hex_pattern(ranges: Iterable[tuple[int, int]], n_digits: int) -> str:
    """A regular expression for these numbers, in hexadecimal of either case."""
    if n_digits == 0:
        return ""
    rests: dict[int, list[tuple[int, int]]] = {}  # by the first digit
    for first, last in ranges:
        for (a, b), rest in _digit_spans(first, last, 16 ** (n_digits - 1)):
            for digit in range(a, b + 1):
                rests.setdefault(digit, []).append(rest)
    digits: dict[tuple[tuple[int, int], ...], str] = {}  # by what may follow them
    for digit, following in rests.items():
        digits[tuple(following)] = digits.get(tuple(following), "") + f"{digit:x}{digit:X}"
    options = [class_text(ranges_of(some)) + _hex_pattern(rest, n_digits - 1) for rest, some in digits.items()]
    return options[0] if len(options) == 1 else f"({'|'.join(options)})"


def _escapes(ranges: Ranges) -> list[str]:
    """Regular expressions for the escapes of these characters. A surrogate comes only in a whole pair."""
    letters = "".join(letter for meant, letter in SHORT_ESCAPES.items() if common(ranges, ranges_of(meant)))
    options = [r"\\" + class_text(ranges_of(letters))] if letters else []
    if basic := common(ranges, ((0, 0xFFFF),)):
        options.append(r"\\u" + _hex_pattern(basic, 4))
    lows: dict[tuple[int, int], list[tuple[int, int]]] = {}  # by the high surrogates that they follow
    for first, last in common(ranges, ((0x10000, LAST_CODE),)):
        for (a, b), (c, d) in _digit_spans(first - 0x10000, last - 0x10000, 0x400):
            lows.setdefault((0xD800 + a, 0xD800 + b), []).append((0xDC00 + c, 0xDC00 + d))
    return options + [rf"\\u{_hex_pattern([high], 4)}\\u{_hex_pattern(low, 4)}" for high, low in lows.items()]


def _n_assertions(node: Expression) -> int:
    return isinstance(node, Look | Verbatim) + sum(map(_n_assertions, parts_of(node)))


def _has_width(node: Expression) -> bool:
    return node.has_width if isinstance(node, Verbatim) else not isinstance(node, Look)


def _from_the_start(node: Expression) -> Expression:
    """A pattern may match anywhere, so any text can come before each alternative that is not anchored."""
    if isinstance(node, Capture):
        return _from_the_start(node.item)
    if isinstance(node, Choice) and _n_assertions(node):
        return Choice(tuple(map(_from_the_start, node.items)))
    if isinstance(node, Series) and node.items and START not in itertools.filterfalse(_has_width, node.items):
        return series([_from_the_start(node.items[0]), *node.items[1:]])
    if node is START or (isinstance(node, Series) and node.items):
        return node
    return series([ANY_TEXT, node])


class Strings:
    """Collects Lark's terminals. Its methods give one for the inside of a string, without the quotes."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by definition
        self.parts: dict[str, tuple[str, list[str]]] = {}  # by name: the definition, and the names in it
        self.characters: dict[tuple[Ranges, bool], str] = {}
        self.n_guesses = 0  # assertions in patterns that were left out
        self.any_text = self.named(f"{self.character(EVERY_CHARACTER)}*")

    def named(self, definition: str) -> str:
        if definition in self.parts:
            return definition
        if definition not in self.names:
            name = self.names[definition] = f"_S{len(self.names)}"
            self.parts[name] = definition, [used for used in re.findall(r"_S\d+", definition) if used in self.parts]
        return self.names[definition]

    def definitions(self, wanted: Iterable[str]) -> list[str]:
        """Those of the terminals that are wanted, and of all that they use."""
        lines, waiting = {}, list(wanted)
        while waiting:
            if (name := waiting.pop()) not in lines:
                definition, used = self.parts[name]
                lines[name] = f"{name}: {definition}"
                waiting += used
        return list(lines.values())

    def character(self, ranges: Ranges, is_excluded: bool = False) -> str:
        """Plain ASCII alone gets no escapes, which no model needs there. What is excluded is so in every spelling."""
        if (ranges, is_excluded) not in self.characters:
            valid = common(ranges, EVERY_CHARACTER)
            options = [class_text(common(valid, complement(NEVER_BARE)))]
            if is_excluded or common(valid, PLAIN) != valid:
                options += _escapes(valid)
            self.characters[ranges, is_excluded] = self.named(f"/{'|'.join(options)}/")
        return self.characters[ranges, is_excluded]

    def _text(self, text: str, is_excluded: bool) -> str:
        pieces = []
        for is_plain, run in itertools.groupby(text, lambda letter: " " <= letter <= "~" and letter not in '"\\'):
            if is_plain and not is_excluded:
                pieces.append(json.dumps("".join(run)))
            else:
                pieces += [self.character(ranges_of(letter), is_excluded) for letter in run]
        return " ".join(pieces) or '""'

    def one_of(self, texts: Iterable[str], is_excluded: bool = False) -> str:
        return self.named(" | ".join(self._text(text, is_excluded) for text in texts))

    def of_length(self, least: int, most: int | None) -> str:
        return self.named('""' if most == 0 else self.character(EVERY_CHARACTER) + count_text(least, most))

    def _plain(self, node: Expression, is_excluded: bool) -> str:
        """Without the assertions that it holds."""
        if isinstance(node, Character):
            return self.character(node.ranges, is_excluded)
        if isinstance(node, Look | Verbatim):
            self.n_guesses += 1
            return self.any_text if _has_width(node) else '""'
        parts = [self._plain(part, is_excluded) for part in parts_of(node)]
        if isinstance(node, Repeat):
            return self.named(f"{self.named(parts[0])}{count_text(node.least, node.most)}")
        return self.named(" | ".join(parts)) if isinstance(node, Choice) else " ".join(parts) or '""'

    def _followed(self, node: Expression, rest: str, is_first: bool, is_excluded: bool) -> str:
        """The texts that start with a match of the node and go on with `rest`, which an assertion can thus narrow."""
        if node is START and is_first:
            return rest
        if node is END:
            return '""' if rest == self.any_text else self.named(f'"" & {self.named(rest)}')
        if isinstance(node, Look) and node.kind in ("=", "!"):
            is_negative, n_guesses = node.kind == "!", self.n_guesses
            ahead = self.named(self._followed(node.item, self.any_text, is_first, is_excluded or is_negative))
            if is_negative and self.n_guesses > n_guesses:  # it would exclude too much
                return rest
            return self.named(f"{self.named(rest)} & {'~' * is_negative}{ahead}")
        if _n_assertions(node):
            if isinstance(node, Repeat) and node.most == 1:
                node = Choice((node.item,) if node.least else (node.item, EMPTY))
            if isinstance(node, Choice | Capture):
                rest = self.named(rest)
                options = [self._followed(part, rest, is_first, is_excluded) for part in parts_of(node)]
                return self.named(" | ".join(options))
            if isinstance(node, Series):
                n_first = next((i + 1 for i, item in enumerate(node.items) if _has_width(item)), len(node.items))
                for i, item in reversed(list(enumerate(node.items))):
                    rest = self._followed(item, rest, is_first and i < n_first, is_excluded)
                return rest
        return f"{self._plain(node, is_excluded)} {rest}"

    def matching(self, pattern: str, is_excluded: bool = False) -> tuple[str, bool]:
        """The texts in which a pattern is found, and whether that is exact. If not, there are others among them."""
        node, n_guesses = _from_the_start(read_pattern(pattern)), self.n_guesses
        if _n_assertions(node) > MAX_ASSERTIONS:
            return self.any_text, False
        name = self.named(self._followed(node, self.any_text, True, is_excluded))
        return name, self.n_guesses == n_guesses

    def quoted(self, included: list[str], excluded: list[str]) -> str:
        """A whole string, whose inside is in all of the first terminals and none of the others."""
        inside = self.named(" & ".join([*(included or [self.any_text]), *(f"~{name}" for name in excluded)]))
        return self.named(f'"\\"" {inside} "\\""')
