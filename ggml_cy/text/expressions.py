"""The parts that regular expressions and grammars have in common, and how llguidance's Lark writes them."""

from collections.abc import Iterable
from dataclasses import dataclass

LAST_CODE = 0x10FFFF

Ranges = tuple[tuple[int, int], ...]  # sorted and apart, each with its first and last number


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if first > last:
            continue
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(result[-1][1], last)
        else:
            result.append((first, last))
    return tuple(result)


def complement(ranges: Ranges, largest: int = LAST_CODE) -> Ranges:
    firsts = [0, *(last + 1 for _, last in ranges)]
    lasts = [*(min(first - 1, largest) for first, _ in ranges), largest]
    return merged(zip(firsts, lasts, strict=True))


def common(some: Ranges, others: Ranges) -> Ranges:
    return merged((max(a, c), min(b, d)) for a, b in some for c, d in others)


def ranges_of(text: str) -> Ranges:
    return merged((ord(letter), ord(letter)) for letter in text)


EVERY_CHARACTER: Ranges = ((0, 0xD7FF), (0xE000, LAST_CODE))  # UTF-8 has no surrogates


@dataclass(frozen=True, eq=False)
class Expression:
    """Expressions are told apart by identity, since one may be shared by very many others."""


@dataclass(frozen=True, eq=False)
class Character(Expression):
    ranges: Ranges


@dataclass(frozen=True, eq=False)
class Series(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Choice(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Repeat(Expression):
    item: Expression
    least: int
    most: int | None


EMPTY = Series(())


def series(items: Iterable[Expression]) -> Expression:
    flat = [part for item in items for part in (item.items if isinstance(item, Series) else [item])]
    return flat[0] if len(flat) == 1 else Series(tuple(flat))


def choice(items: list[Expression]) -> Expression:
    return items[0] if len(items) == 1 else Choice(tuple(items))


def repeat(item: Expression, least: int, most: int | None) -> Expression:
    return EMPTY if most == 0 else Repeat(item, least, most)


def _code_text(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\U{code:08x}"


def class_text(ranges: Ranges) -> str:
    """One character of these, in a syntax that both Rust and Python read."""
    if not ranges:
        return f"[^{_code_text(0)}-{_code_text(LAST_CODE)}]"
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _code_text(ranges[0][0])
    parts = (_code_text(a) if a == b else f"{_code_text(a)}-{_code_text(b)}" for a, b in ranges)
    return f"[{''.join(parts)}]"


def count_text(least: int, most: int | None) -> str:
    short = {(0, None): "*", (1, None): "+", (0, 1): "?", (1, 1): ""}
    return short.get((least, most), f"{{{least},{'' if most is None else most}}}")
