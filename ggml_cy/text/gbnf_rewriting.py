"""Rewriting a grammar so that more of it is a regular expression, which llguidance matches much faster than rules.

Small rules are written out where they are used, and a rule that ends with itself becomes a loop. The parser would
otherwise do more work for each character than for the one before.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ggml_cy.text.expressions import (
    EMPTY,
    EVERY_CHARACTER,
    Character,
    Choice,
    Expression,
    Ranges,
    Repeat,
    Series,
    choice,
    common,
    complement,
    series,
)
from ggml_cy.text.gbnf import Name, Rules, Token

MAX_SIZE, MAX_DEPTH = 1000, 24  # of a rule that is written out, in expressions
MAX_GROWTH = 50_000  # expressions, by all of those


class TokenSets(NamedTuple):
    size: int
    not_text: Ranges  # the tokens that characters do not match


def parts_of(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Series | Choice):
        return node.items
    return (node.item,) if isinstance(node, Repeat) else ()


def _walk(node: Expression) -> Iterator[tuple[Expression, int]]:
    """Each expression within it, with its depth."""
    waiting = [(node, 0)]
    while waiting:
        node, depth = waiting.pop()
        yield node, depth
        waiting += [(part, depth + 1) for part in parts_of(node)]


def _names_in(node: Expression) -> list[str]:
    return [part.rule for part, _ in _walk(node) if isinstance(part, Name)]


def _used_first(rules: Rules) -> list[str]:
    """The rules that the root leads to, each after those that it uses, as far as cycles allow."""
    order, seen, path = [], {"root"}, [("root", _names_in(rules["root"]))]
    while path:
        name, unvisited = path[-1]
        if not unvisited:
            order.append(name)
            path.pop()
        elif (used := unvisited.pop()) not in seen:
            seen.add(used)
            path.append((used, _names_in(rules[used])))
    return order


def _split_at_tail(node: Expression, rule: str) -> tuple[list[Expression], list[Expression]]:
    """The node's options in two lists: what comes before the rule in those that end with it, and the others."""
    if isinstance(node, Name) and node.rule == rule:
        return [EMPTY], []
    if isinstance(node, Repeat) and node.most == 1:
        node = Choice((node.item,) if node.least else (node.item, EMPTY))
    if isinstance(node, Choice):
        pairs = [_split_at_tail(item, rule) for item in node.items]
        return [one for loops, _ in pairs for one in loops], [one for _, ends in pairs for one in ends]
    if isinstance(node, Series) and node.items:
        loops, ends = _split_at_tail(node.items[-1], rule)
        if loops:
            first = node.items[:-1]
            return [series([*first, choice(loops)])], [series([*first, choice(ends)])] if ends else []
    return [], [node]


def _without_tail(body: Expression, rule: str) -> Expression:
    """`rule ::= a rule | b` is `a* b`. With no b it stays, for output that never ends."""
    loops, ends = _split_at_tail(body, rule)
    return series([Repeat(choice(loops), 0, None), choice(ends)]) if loops and ends else body


class _Rewriter:
    def __init__(self, tokens: TokenSets) -> None:
        self.tokens = tokens
        self.small: dict[str, tuple[Expression, int]] = {}  # each with its size
        self.growth = 0

    def _any_tokens(self, token: Token, least: int) -> Expression:
        """`!<a>*` is any text, with any control tokens but <a> in between. Text may then follow it anywhere."""
        letter = Character(EVERY_CHARACTER)
        others = common(self.tokens.not_text, complement(token.ids, self.tokens.size - 1))
        if not others:
            return Repeat(letter, least, None)
        text, other = Repeat(letter, 0, None), Token(others, is_negated=False)
        first = [Choice((letter, other))] if least else []
        return series([*first, text, Repeat(Series((other, text)), 0, None)])

    def rewritten(self, node: Expression) -> Expression:
        if isinstance(node, Name) and node.rule in self.small and self.growth < MAX_GROWTH:
            body, size = self.small[node.rule]
            self.growth += size
            return body
        if isinstance(node, Series):
            return series(map(self.rewritten, node.items))
        if isinstance(node, Choice):
            return Choice(tuple(map(self.rewritten, node.items)))
        if not isinstance(node, Repeat):
            return node
        item = self.rewritten(node.item)
        if isinstance(item, Token) and item.is_negated:
            if node.most is None and node.least <= 1:
                return self._any_tokens(item, node.least)
            if node.most == node.least and self.growth + node.least < MAX_GROWTH:  # it is then plain where text begins
                self.growth += node.least
                return series([item] * node.least)
        return Repeat(item, node.least, node.most)


def rewritten(rules: Rules, tokens: TokenSets) -> Rules:
    rewriter, result = _Rewriter(tokens), {}
    for name in _used_first(rules):
        body = result[name] = _without_tail(rewriter.rewritten(rules[name]), name)
        depths = [depth for _, depth in _walk(body)]
        if len(depths) <= MAX_SIZE and max(depths) <= MAX_DEPTH and name not in _names_in(body):
            rewriter.small[name] = body, len(depths)
    return {name: result[name] for name in _used_first(result)}
