"""From a JSON Schema to a grammar in llguidance's Lark.

The library can compile schemas itself, but then a string with a pattern cannot hold an escaped letter, and one keyword
that it lacks loses the whole schema. It still makes the terminals for numbers.

JSON comes on one line, since free white space would let a model write nothing else.
"""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError
from ggml_cy._base.locks import import_dependency
from ggml_cy.text.expressions import count_text
from ggml_cy.text.schema_formats import FORMATS, TIMES
from ggml_cy.text.schema_nodes import ANYTHING, BOUNDS, NOTHING, TYPES, Node, root_node
from ggml_cy.text.schema_numbers import limits_of, numbers_with_exponents, plain_numbers
from ggml_cy.text.schema_strings import Strings
from ggml_cy.text.validation import Checker

MAX_SECONDS, MAX_RULES = 10.0, 25_000
MAX_COUNT = 1_000_000  # of characters or items: more than any output has
MAX_CONDITIONS = 30  # on one string
COMBINING = ("allOf", "anyOf", "oneOf")
# An object with one of these may need keys that it does not list.
OPENING = {"additionalProperties", "patternProperties", "dependentRequired", "dependentSchemas", "if"}

TEXT = Node(type=["string"])
COMMA, COLON = '", "', '": "'
Option = list[str]  # one alternative of a rule: its symbols, each perhaps with a count


class Translation(NamedTuple):
    lark: str
    unenforced: tuple[str, ...]  # keywords


class Demands(NamedTuple):
    """A value must fit all of the `nodes`, and one member of each of the `unions`."""

    nodes: tuple[Node, ...] = ()
    unions: tuple[tuple[str, Node], ...] = ()  # a keyword, and the node that has it

    def plus(self, more: Iterable[Node]) -> "Demands":
        nodes, unions = dict.fromkeys(self.nodes), dict.fromkeys(self.unions)
        seen, waiting = set(), list(more)[::-1]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += node.get("allOf", [])[::-1]
                unions |= {(keyword, node): None for keyword in ("anyOf", "oneOf") if keyword in node}
                if node.keys() - COMBINING:
                    nodes[node] = None
        return Demands(tuple(nodes), tuple(unions))

    def all(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self.nodes if keyword in node]

    def counts(self, what: str) -> tuple[int, int | None]:
        least, most = max(self.all(f"min{what}"), default=0), min(self.all(f"max{what}"), default=None)
        return least, None if most is None else min(most, least + MAX_COUNT)

    def types(self) -> list[str]:
        """A number may be an integer, so that is then among them too."""
        if any(not excluded for excluded in self.all("not")):
            return []
        lists = [[*names, "integer"] if "number" in names else names for names in self.all("type")]
        return [name for name in TYPES if all(name in names for names in lists)]

    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.all("required") for name in names))

    def of_property(self, name: str) -> "Demands":
        return Demands().plus(listed[name] for listed in self.all("properties") if name in listed)


def _share_no_value(one: Demands, other: Demands) -> bool:
    lists = itertools.product(one.all("enum"), other.all("enum"))
    if any(not any(value in others for value in some) for some, others in lists):
        return True
    return not set(one.types()) & set(other.types())


def _are_apart(one: Demands, other: Demands) -> bool:
    """Whether it is plain that no value fits both: they differ in type, in their values, or in those of a tag."""
    if _share_no_value(one, other):
        return True
    if set(one.types()) & set(other.types()) != {"object"}:
        return False
    tags = {*one.required(), *other.required()}
    return any(_share_no_value(one.of_property(tag), other.of_property(tag)) for tag in tags)


class _Bytes:
    """A vocabulary on which to try terminals."""

    bos_token_id, eos_token_id = None, 255
    tokens = (*(bytes([byte]) for byte in range(255)), b"\xff<end>")

    def __call__(self, data: bytes) -> list[int]:
        return list(data)


@functools.cache
def _byte_tokenizer() -> Any:
    library = import_dependency("llguidance")
    return library.LLTokenizer(library.TokenizerWrapper(_Bytes()))


@functools.lru_cache(256)
def _can_be_written(lark: str) -> bool | None:
    """Whether any text fits a grammar, or None if it is beyond llguidance."""
    matcher = import_dependency("llguidance").LLMatcher(_byte_tokenizer(), lark, log_level=0)
    matcher.compute_bitmask()
    if not matcher.is_error():
        return True
    return False if any(sign in matcher.get_error() for sign in ("Unsatisfiable", "NoExtension")) else None


def _only_possible(rules: dict[str, list[Option]]) -> dict[str, list[Option]]:
    """Without the options that need a rule which nothing fits. They would lead the model to a dead end."""
    waiting_for: dict[str, list[tuple[str, set[str]]]] = {name: [] for name in rules}
    lacking: dict[int, set[str]] = {}  # by the id of an option: its rules that are not known to be possible
    found = []
    for name, options in rules.items():
        for option in options:
            needed = lacking[id(option)] = {symbol.partition(" ")[0] for symbol in option} & rules.keys()
            for other in needed:
                waiting_for[other].append((name, needed))
            if not needed:
                found.append(name)
    while found:
        other = found.pop()
        for name, needed in waiting_for.pop(other, []):
            needed.remove(other)
            if not needed:
                found.append(name)
    possible = {name: [option for option in options if not lacking[id(option)]] for name, options in rules.items()}
    return {name: options for name, options in possible.items() if options}


class _Writer:
    def __init__(self) -> None:
        self.checker, self.strings = Checker(MAX_SECONDS), Strings()
        self.rules: dict[str, list[Option]] = {}
        self.names: dict[Demands, str] = {}
        self.alike: dict[tuple[tuple[str, ...], ...], str] = {}  # rules, by their options
        self.waiting: list[Demands] = []
        self.numbers: dict[str, str] = {}  # rules, by their definition
        self.unenforced: dict[str, None] = {}

    def _new_rule(self, options: list[Option]) -> str:
        self.checker.seconds_left()
        if len(self.rules) > MAX_RULES:
            raise ArgumentError(f"the schema's grammar is over the limit of {MAX_RULES} rules")
        name = f"r{len(self.rules)}"
        self.rules[name] = options
        return name

    def add(self, options: list[Option]) -> str:
        key = tuple(map(tuple, options))
        if key not in self.alike:
            self.alike[key] = self._new_rule(options)
        return self.alike[key]

    def rule(self, demands: Demands) -> str:
        """Its options are written later, since schemas can refer to each other."""
        if demands not in self.names:
            self.names[demands] = self._new_rule([])
            self.waiting.append(demands)
        return self.names[demands]

    def rule_for(self, nodes: Iterable[Node]) -> str:
        return self.rule(Demands().plus(nodes))

    def skip(self, keyword: str) -> None:
        self.unenforced[keyword] = None

    def repeated(self, symbols: Option, least: int, most: int | None) -> str:
        options: list[Option] = [[]] if least == 0 else []
        if most is None or most >= max(least, 1):
            options.append([f"{self.add([symbols])} {count_text(max(least, 1), most)}"])
        return self.add(options)

    # ---- Any type

    def options(self, demands: Demands) -> list[Option]:
        if demands.unions:
            return self._union(demands)
        if demands.all("enum"):
            return self._listed_values(demands)
        types = demands.types()
        if types and demands.all("if"):
            self.skip("if")
        if types not in ([], ["string"]) and demands.all("not"):
            self.skip("not")
        options: list[Option] = []
        if "null" in types:
            options += [['"null"']]
        if "boolean" in types:
            options += [['"true"'], ['"false"']]
        if "integer" in types:
            options += self._number(demands, "number" if "number" in types else "integer")
        if "string" in types:
            options += self._string(demands)
        if "array" in types:
            options += self._array(demands)
        if "object" in types:
            options += self._object(demands)
        return options

    def _union(self, demands: Demands) -> list[Option]:
        (keyword, node), rest = demands.unions[0], demands._replace(unions=demands.unions[1:])
        members = [rest.plus([member]) for member in node[keyword]]
        if keyword == "oneOf":
            for one, other in itertools.combinations(members, 2):
                self.checker.seconds_left()
                if not _are_apart(one, other):
                    self.skip("oneOf")
                    break
        return [[self.rule(member)] for member in members]

    def _listed_values(self, demands: Demands) -> list[Option]:
        source = next(node for node in demands.nodes if "enum" in node)
        others = [node for node in demands.nodes if node is not source]
        rest = Node(allOf=[Node({key: value for key, value in source.items() if key != "enum"}), *others])
        values = [value for value in source["enum"] if self.checker.fits(rest, value)]
        options = [list(self._symbols(value)) for value in values if not isinstance(value, str)]
        if texts := [value for value in values if isinstance(value, str)]:
            options.append([self._literal(*texts)])
        return options

    def _literal(self, *texts: str) -> str:
        return self.strings.quoted([self.strings.one_of(texts)], [])

    def _symbols(self, value: Any) -> Iterator[str]:
        """Piece by piece, as in other arrays and objects. The lexer cannot go back from a longer terminal."""
        if isinstance(value, list | dict):
            yield '"["' if isinstance(value, list) else '"{"'
            for i, item in enumerate(value):
                if i:
                    yield COMMA
                yield from self._symbols(item)
                if isinstance(value, dict):
                    yield COLON
                    yield from self._symbols(value[item])
            yield '"]"' if isinstance(value, list) else '"}"'
        else:
            yield self._literal(value) if isinstance(value, str) else f'"{json.dumps(value)}"'

    # ---- Numbers and strings

    def _number(self, demands: Demands, kind: str) -> list[Option]:
        limits, left_out = limits_of({keyword: demands.all(keyword) for keyword in (*BOUNDS, "multipleOf")})
        for keyword in left_out:
            self.skip(keyword)
        while (is_possible := _can_be_written(f"start: {plain_numbers(kind, limits)}")) is None:
            self.skip(limits.popitem()[0])
        if not is_possible:
            return []
        forms = [plain_numbers(kind, limits), numbers_with_exponents(limits) if kind == "number" else None]
        return [[self.numbers.setdefault(form, f"n{len(self.numbers)}")] for form in forms if form]

    def _string_conditions(self, demands: Demands) -> list[tuple[str, str]]:
        """Keywords, each with a terminal. That of "not" is to be excluded."""
        conditions, patterns = [], demands.all("pattern")
        if (lengths := demands.counts("Length")) != (0, None):
            conditions.append(("minLength or maxLength", self.strings.of_length(*lengths)))
        for name in demands.all("format"):
            if name in FORMATS and not (patterns and name in TIMES):  # Zod's patterns allow local times
                conditions.append(("format", self.strings.matching(f"^(?:{FORMATS[name]})$")[0]))
        for pattern in patterns:
            self.checker.seconds_left()
            terminal, is_exact = self.strings.matching(pattern)
            conditions.append(("pattern", terminal))
            if not is_exact:
                self.skip("pattern")
        for excluded in demands.all("not"):
            self.checker.seconds_left()
            if excluded.keys() == {"enum"}:
                if texts := [value for value in excluded["enum"] if isinstance(value, str)]:
                    conditions.append(("not", self.strings.one_of(texts, is_excluded=True)))
                continue
            if excluded.keys() == {"pattern"}:
                terminal, is_exact = self.strings.matching(excluded["pattern"], is_excluded=True)
                if is_exact:
                    conditions.append(("not", terminal))
                    continue
            self.skip("not")
        return conditions

    def _string(self, demands: Demands) -> list[Option]:
        least, most = demands.counts("Length")
        if most is not None and least > most:
            return []
        conditions = self._string_conditions(demands)
        while len(conditions) > MAX_CONDITIONS:
            self.skip(conditions.pop()[0])
        while True:
            self.checker.seconds_left()
            included = [terminal for keyword, terminal in conditions if keyword != "not"]
            excluded = [terminal for keyword, terminal in conditions if keyword == "not"]
            name = self.strings.quoted(included, excluded)
            is_possible = _can_be_written("\n".join([f"start: {name}", *self.strings.definitions([name])]))
            if is_possible is not None:
                return [[name]] if is_possible else []
            self.skip(conditions.pop()[0])

    # ---- Arrays and objects

    def _item(self, demands: Demands, index: int) -> str:
        found = []
        for node in demands.nodes:
            first = node.get("prefixItems", [])
            found.append(first[index] if index < len(first) else node.get("items", ANYTHING))
        return self.rule_for(found)

    def _array(self, demands: Demands) -> list[Option]:
        least, most = demands.counts("Items")
        if most is not None and least > most:
            return []
        if any(demands.all("uniqueItems")) and most not in (0, 1):
            self.skip("uniqueItems")
        for keyword in ("contains", "unevaluatedItems"):
            if demands.all(keyword):
                self.skip(keyword)
        n_first = max([1, *map(len, demands.all("prefixItems"))])  # the very first has no comma
        if most is not None:
            n_first = min(n_first, most)
        n_more = None if most is None else most - n_first
        rest = self.repeated([COMMA, self._item(demands, n_first)], max(least - n_first, 0), n_more)
        for index in reversed(range(n_first)):
            options = [[*([COMMA] if index else []), self._item(demands, index), rest]]
            rest = self.add([*options, []] if index >= least else options)
        return [['"["', rest, '"]"']]

    def _value(self, demands: Demands, name: str | None, patterns: Iterable[str]) -> str:
        """For a key that has this name, or none that is listed, and that matches these patterns."""
        found = []
        for node in demands.nodes:
            own = [node["patternProperties"][one] for one in patterns if one in node.get("patternProperties", ())]
            if name in node.get("properties", ()):
                own.append(node["properties"][name])
            found += own or [node.get("additionalProperties", ANYTHING)]
        return self.rule_for(found)

    def _other_member(self, demands: Demands, names: list[str], patterns: list[str]) -> str:
        """One whose key is not listed. It matches one or two of the patterns, or none if the schema speaks of such."""
        options = []
        only_patterns = patterns and not demands.all("additionalProperties") + demands.all("unevaluatedProperties")
        sizes = (1, 2) if only_patterns else (0, 1, 2)
        for matched in itertools.chain(*(itertools.combinations(patterns, size) for size in sizes)):
            self.checker.seconds_left()
            key = [TEXT, *demands.all("propertyNames")]
            if names:
                key.append(Node({"not": Node(enum=names)}))
            key += [Node(pattern=one) if one in matched else Node({"not": Node(pattern=one)}) for one in patterns]
            options.append([self.rule_for(key), COLON, self._value(demands, None, matched)])
        return self.add(options)

    def _takes_other_keys(self, demands: Demands, n_names: int) -> bool:
        """An object that lists its keys gets no others, unless it speaks of others."""
        for node in demands.nodes:
            if node.get("additionalProperties") is NOTHING and "patternProperties" not in node:
                return False
        if not demands.all("properties") or demands.counts("Properties")[0] > n_names:
            return True
        if any(others is not NOTHING for others in demands.all("unevaluatedProperties")):
            return True
        return any(node.keys() & OPENING for node in demands.nodes)

    def _object(self, demands: Demands) -> list[Option]:
        least, most = demands.counts("Properties")
        if most is not None and least > most:
            return []
        required = dict.fromkeys(demands.required())
        listed = dict.fromkeys(name for properties in demands.all("properties") for name in properties)
        names = list(listed | required)
        patterns = list(dict.fromkeys(one for by_pattern in demands.all("patternProperties") for one in by_pattern))
        is_open = self._takes_other_keys(demands, len(names))
        for keyword in ("dependentRequired", "dependentSchemas"):
            if demands.all(keyword):
                self.skip(keyword)
        for node in demands.nodes:  # only a node's own parts count as having evaluated a key
            if "unevaluatedProperties" in node:
                evaluated = {name for own in Demands().plus([node]).all("properties") for name in own}
                if is_open or not evaluated.issuperset(names):
                    self.skip("unevaluatedProperties")
        if is_open and least > len(required) + 1:  # a key could come twice
            self.skip("minProperties")

        # `rests[n]` is the rule for what is still to come after n members. Counts beyond the last are all alike.
        n_counts = 1 + max(1, min(len(names), least if most is None else most))
        other = [self._other_member(demands, names, patterns)] if is_open else [self.add([])]
        rests = [self._other_members(other, n, least, most) for n in range(n_counts)]
        for name in reversed(names):
            matched = [pattern for pattern in patterns if self.checker.matches(pattern, name)]
            member = [self._literal(name), COLON, self._value(demands, name, matched)]
            is_allowed = all(self.checker.fits(node, name) for node in demands.all("propertyNames"))
            options: list[list[Option]] = [[] if name in required else [[rest]] for rest in rests]
            for n in range(n_counts):
                if is_allowed and (most is None or n < most):
                    options[n].append([*([COMMA] if n else []), *member, rests[min(n + 1, n_counts - 1)]])
            rests = [self.add(some) for some in options]
        return [['"{"', rests[0], '"}"']]

    def _other_members(self, member: Option, n_before: int, least: int, most: int | None) -> str:
        if n_before:
            return self.repeated([COMMA, *member], max(least - n_before, 0), None if most is None else most - n_before)
        options = [] if most == 0 else [[*member, self._other_members(member, 1, least, most)]]
        return self.add(options if least else [*options, []])


def _lark(writer: _Writer, start: str) -> str:
    rules = _only_possible(writer.rules)
    if start not in rules:
        raise ArgumentError("schema cannot be enforced: no value fits it")
    lines, symbols, waiting = [f"start: {start}"], {start: None}, [start]
    while waiting:
        name = waiting.pop()
        lines.append(f"{name}: " + " | ".join(" ".join(option) or '""' for option in rules[name]))
        for symbol in (symbol.partition(" ")[0] for option in rules[name] for symbol in option):
            if symbol in rules and symbol not in symbols:
                waiting.append(symbol)
            symbols[symbol] = None
    lines += [f"{name}: {definition}" for definition, name in writer.numbers.items() if name in symbols]
    return "\n".join(lines + writer.strings.definitions(name for name in symbols if name in writer.strings.parts))


@functools.lru_cache(128)
def translation(schema_text: str) -> Translation:
    """Of a schema in JSON. The grammar may allow what breaks one of the keywords that are named with it."""
    writer = _Writer()
    try:
        start = writer.rule_for([root_node(json.loads(schema_text))])
        while writer.waiting:
            demands = writer.waiting.pop()
            writer.rules[writer.names[demands]] = writer.options(demands)
    except TimeoutError:
        raise ArgumentError(f"the schema is too complex: its grammar was not ready in {MAX_SECONDS:g} s") from None
    except RecursionError:
        raise ArgumentError("the schema is nested too deeply") from None
    return Translation(_lark(writer, start), tuple(writer.unenforced))
