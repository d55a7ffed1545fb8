"""From GBNF to llguidance's Lark, with the same meaning.

GBNF works on single characters. llguidance first cuts the text into lexemes, and is fast only if they are long. But its
lexer is greedy: while any lexeme can take the next byte, none may end. So `line "."` never ends if lines hold dots.

Here each regular part of the grammar starts as one lexeme. We then follow all that the grammar could read, as a finite
automaton that ignores counts and nesting. Wherever one reading ends a lexeme before some byte, and another takes that
byte within its lexeme, the second is cut in two there. At worst, each character ends up as a lexeme.
"""

import bisect
import itertools
from typing import NamedTuple

from ggml_cy._base.errors import ArgumentError
from ggml_cy.text.expressions import (
    Character,
    Choice,
    Expression,
    Ranges,
    Repeat,
    Series,
    class_text,
    complement,
    count_text,
    merged,
    series,
)
from ggml_cy.text.gbnf import Name, Rules, Token
from ggml_cy.text.gbnf_rewriting import TokenSets, parts_of, rewritten

MAX_STEPS = 1_000_000  # of the search, which takes about a second. A grammar that needs more is cut everywhere.
MAX_SERIES, MAX_TOKEN_SETS = 2000, 500
FIRST_TOKEN = 256  # the automaton's symbols are bytes, and from here on tokens


class _Part:
    """One place in a rule. The same expression may be in several."""

    def __init__(self, node: Expression, parent: "_Part | None", everything: "list[_Part]") -> None:
        everything.append(self)
        self.node, self.parent = node, parent
        self.parts = [_Part(part, self, everything) for part in parts_of(node)]
        self.next: _Part | None = None  # in a series
        if isinstance(node, Series):
            for one, following in zip(self.parts, self.parts[1:], strict=False):
                one.next = following
        self.is_split = False  # whether it is more than a lexeme, or a piece of one
        self.is_cut = False  # whether a lexeme ends before it in a series, or between its rounds in a repetition

    def cut(self) -> None:
        self.is_cut = True
        if self.parent:
            self.parent.split()

    def split(self) -> None:
        if not self.is_split:
            self.is_split = True
            self.cut()
            if self.next:
                self.next.cut()


class _Step(NamedTuple):
    """On the way from one symbol to the next, into a part or out of it."""

    part: _Part
    enters: bool
    joint: _Part | None  # the last place on the way where a lexeme could be cut, or None once one has ended


def _token_ids(token: Token, tokens: TokenSets) -> Ranges:
    return complement(token.ids, tokens.size - 1) if token.is_negated else token.ids


def _spans_among(starts: list[int], ranges: Ranges) -> list[int]:
    """The indices of the starts that lie in the ranges."""
    spans = [(bisect.bisect_left(starts, first), bisect.bisect(starts, last)) for first, last in ranges]
    return [index for first, end in spans for index in range(first, end)]


class _Automaton:
    """Its states are sets of the characters and tokens that may just have been read."""

    def __init__(self, rules: Rules, tokens: TokenSets) -> None:
        self.everything: list[_Part] = []
        self.bodies = {name: _Part(body, None, self.everything) for name, body in rules.items()}
        self.callers: dict[_Part, list[_Part]] = {body: [] for body in self.bodies.values()}
        self.n_steps = 0
        symbols: dict[_Part, Ranges] = {}
        for part in self.everything:
            if isinstance(part.node, Name):
                self.callers[self.bodies[part.node.rule]].append(part)
                part.split()
            elif isinstance(part.node, Token):
                symbols[part] = tuple((FIRST_TOKEN + a, FIRST_TOKEN + b) for a, b in _token_ids(part.node, tokens))
                part.split()
            elif isinstance(part.node, Character):  # the lexer commits itself at a character's first byte
                symbols[part] = merged((chr(a).encode()[0], chr(b).encode()[0]) for a, b in part.node.ranges)
            elif isinstance(part.node, Series):
                _check_length(part.node)
        self.symbols = symbols
        # Symbols that no part tells apart are one class.
        self.starts = sorted({start for ranges in symbols.values() for a, b in ranges for start in (a, b + 1)})

    def _after(self, step: _Step) -> list[_Step]:
        part, enters, joint = step
        node, parent = part.node, part.parent
        if enters:
            if isinstance(node, Name):
                return [_Step(self.bodies[node.rule], True, None)]
            inner = part.parts[:1] if isinstance(node, Series) else part.parts
            steps = [_Step(one, True, joint) for one in inner]
            if not inner or (isinstance(node, Repeat) and node.least == 0):
                steps.append(_Step(part, False, joint))
            return steps
        if parent is None:
            return [_Step(caller, False, None) for caller in self.callers[part]]
        if part.next:
            return [_Step(part.next, True, part.next if joint and not part.next.is_cut else None)]
        steps = [_Step(parent, False, joint)]
        if isinstance(parent.node, Repeat) and parent.node.most != 1:
            steps.append(_Step(part, True, part if joint and not part.is_cut else None))
        return steps

    def _next_symbols(self, state: frozenset[_Part]) -> dict[int, list[_Step]]:
        """By class. The empty state is the start."""
        waiting = [_Step(part, False, part) for part in state] or [_Step(self.bodies["root"], True, None)]
        seen: set[_Step] = set()
        found: dict[int, list[_Step]] = {}
        while waiting and self.n_steps < MAX_STEPS:
            step = waiting.pop()
            self.n_steps += 1
            if step in seen:
                continue
            seen.add(step)
            if step.enters and step.part in self.symbols:
                for index in _spans_among(self.starts, self.symbols[step.part]):
                    found.setdefault(index, []).append(step)
                    self.n_steps += 1
            else:
                waiting += self._after(step)
        return found

    def _cut_once(self) -> bool:
        """Goes through all states, and tells whether anything was cut."""
        has_cut, waiting = False, [frozenset[_Part]()]
        seen = set(waiting)
        while waiting:
            found = self._next_symbols(waiting.pop())
            _check_tokens([step.part.node for steps in found.values() for step in steps])
            for steps in found.values():
                joints = [step.joint for step in steps if step.joint]
                if 0 < len(joints) < len(steps):
                    has_cut = True
                    for joint in joints:
                        joint.cut()
                if (state := frozenset(step.part for step in steps)) not in seen:
                    seen.add(state)
                    waiting.append(state)
        return has_cut

    def cut_where_needed(self) -> None:
        if not self.bodies["root"].is_split:
            return
        while self._cut_once():
            pass
        if self.n_steps >= MAX_STEPS:
            _check_tokens([part.node for part in self.everything])
            for part in self.everything:
                part.cut()


def _check_length(node: Series) -> None:
    """llguidance needs time and memory for each pair of items that may be empty."""
    if sum(not isinstance(item, Character | Token) for item in node.items) > MAX_SERIES:
        raise ArgumentError(f"grammar is over the limit of {MAX_SERIES} rules, choices and repetitions in a row")


def _check_tokens(rivals: list[Expression]) -> None:
    """llguidance would give each token to the token rule, and never try its text."""
    has_text = any(isinstance(node, Character) for node in rivals)
    if has_text and any(isinstance(node, Token) and node.is_negated for node in rivals):
        raise ArgumentError(
            "grammar cannot be enforced: where text may come too, a negated token needs a * or + of its own"
        )


def _token_symbols(sets: list[Ranges]) -> dict[Ranges, str]:
    """Each set of tokens in Lark. llguidance gives a token to only one set, so those that overlap share pieces."""
    if len(sets) > MAX_TOKEN_SETS:
        raise ArgumentError(f"grammar is over the limit of {MAX_TOKEN_SETS} different tokens or sets of them")
    starts = sorted({start for ids in sets for first, last in ids for start in (first, last + 1)})
    owners: list[list[int]] = [[] for _ in starts]  # the sets that have the ids from each start to the next
    for i, ids in enumerate(sets):
        for index in _spans_among(starts, ids):
            owners[index].append(i)
    pieces: dict[tuple[int, ...], list[str]] = {}
    for (first, end), own in zip(itertools.pairwise(starts), owners, strict=False):
        pieces.setdefault(tuple(own), []).append(f"{first}-{end - 1}")
    options: list[list[str]] = [[] for _ in sets]
    for indices, spans in pieces.items():
        for i in indices:
            options[i].append(f"<[{','.join(spans)}]>")
    return {ids: " | ".join(some) or f"/{class_text(())}/" for ids, some in zip(sets, options, strict=True)}


class _Writer:
    """Each bracket becomes a rule or terminal of its own, as Lark allows only a few within each other."""

    def __init__(self, automaton: _Automaton, tokens: TokenSets) -> None:
        self.tokens = tokens
        self.rule_names = {name: f"rule{i}" for i, name in enumerate(automaton.bodies)}
        sets = [_token_ids(part.node, tokens) for part in automaton.everything if isinstance(part.node, Token)]
        self.token_symbols = _token_symbols(list(dict.fromkeys(sets)))
        self.names: dict[tuple[str, str], str] = {}

    def _named(self, prefix: str, definition: str) -> str:
        return self.names.setdefault((prefix, definition), f"{prefix}{len(self.names)}")

    def _pattern(self, node: Expression) -> str:
        items = node.items if isinstance(node, Series) else (node,)
        classes = [class_text(item.ranges) for item in items if isinstance(item, Character)]
        if len(classes) == len(items):
            return f"/{''.join(classes)}/" if classes else '""'
        if isinstance(node, Choice):
            return " | ".join(map(self._pattern, node.items))
        if isinstance(node, Repeat):
            return self.lexeme(node.item) + count_text(node.least, node.most)
        return " ".join(map(self.lexeme, items))

    def lexeme(self, node: Expression) -> str:
        return self._named("TEXT", self._pattern(node))

    def _series(self, parts: list[_Part]) -> str:
        runs: list[list[_Part]] = []
        for part in parts:
            if part.is_cut or not runs:
                runs.append([])
            runs[-1].append(part)
        return " ".join(
            self.symbol(run[0]) if len(run) == 1 else self.lexeme(series(part.node for part in run)) for run in runs
        )

    def symbol(self, part: _Part) -> str:
        node = part.node
        if not part.is_split:
            return self.lexeme(node)
        if isinstance(node, Name):
            return self.rule_names[node.rule]
        if isinstance(node, Token):
            return self._named("part", self.token_symbols[_token_ids(node, self.tokens)])
        if isinstance(node, Repeat):
            return self._named("part", self.symbol(part.parts[0]) + count_text(node.least, node.most))
        if isinstance(node, Series):
            return self._named("part", self._series(part.parts))
        options = [self.symbol(one) for one in part.parts if one.is_split]
        if whole := tuple(one.node for one in part.parts if not one.is_split):
            options.append(self.lexeme(Choice(whole)))
        return self._named("part", " | ".join(options))


def lark_of(rules: Rules, tokens: TokenSets) -> str:
    automaton = _Automaton(rewritten(rules, tokens), tokens)
    automaton.cut_where_needed()
    writer = _Writer(automaton, tokens)
    lines = [f"start: {writer.rule_names['root']}"]
    lines += [f"{writer.rule_names[name]}: {writer.symbol(body)}" for name, body in automaton.bodies.items()]
    return "\n".join(lines + [f"{name}: {definition}" for (_, definition), name in writer.names.items()])
