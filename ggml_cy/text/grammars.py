"""From a constraint on the answer, and what may come before it, to a grammar for llguidance."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ggml_cy._errors import ArgumentError, DTypeError
from ggml_cy._locks import import_dependency
from ggml_cy.text.markup import CallFormat, Markup
from ggml_cy.text.replies import ReplyParser
from ggml_cy.text.schemas import Schema, plain_json, schema_of

KINDS = ("schema", "regex", "choices", "grammar")
LONGEST = {"regex": 10_000, "grammar": 100_000}  # characters; compiling can take quadratic time
# Free white space would let a model write nothing else. A schema cannot loosen what is enforced.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

Grammar = dict[str, Any]  # one entry of llguidance's list


class Constraint(NamedTuple):
    kind: str
    given: Any
    grammar: Grammar


def _closed(schema: Any) -> Any:
    """Objects get no keys beyond those that their schema lists, unless it speaks of others."""
    if not isinstance(schema, dict):
        return schema
    properties, required = schema.get("properties"), schema.get("required", [])
    if properties is not None and schema.keys() & {"anyOf", "oneOf", "$ref"}:  # each lists only some of the keys
        return schema
    schema = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            schema[key] = {name: _closed(one) for name, one in value.items()}
        elif key in ("anyOf", "prefixItems", "items", "additionalProperties"):
            schema[key] = [_closed(one) for one in value] if isinstance(value, list) else _closed(value)
    lists_all = isinstance(properties, dict) and isinstance(required, list) and {*map(str, required)} <= {*properties}
    if lists_all and not schema.keys() & {"additionalProperties", "patternProperties", "minProperties"}:
        schema["additionalProperties"] = False
    return schema


def _json_grammar(schema: Schema) -> Grammar:
    try:
        closed = schema if '"allOf"' in json.dumps(schema) else _closed(schema)
    except RecursionError:
        raise ArgumentError("the schema is nested too deeply") from None
    return {"json_schema": closed | {"x-guidance": JSON_STYLE}}


def _lark(kind: str, given: Any) -> str:
    if kind == "choices":
        if not (isinstance(given, list | tuple) and given and all(isinstance(one, str) and one for one in given)):
            raise DTypeError(f"choices must be a list of strings, none empty; got {given!r:.60}")
        return "start: CHOICE\nCHOICE: " + " | ".join(
            json.dumps(one, ensure_ascii=False) for one in plain_json(given, kind)
        )
    if not isinstance(given, str):
        raise DTypeError(f"{kind} must be text, got {type(given).__name__}")
    if len(plain_json(given, kind)) > LONGEST[kind]:
        raise ArgumentError(f"{kind} is over the limit of {LONGEST[kind]} characters")
    if kind == "regex":
        listed = import_dependency("llguidance").LLMatcher.grammar_from_regex(given)
        return json.loads(listed)["grammars"][0]["lark_grammar"]
    try:
        return import_dependency("llguidance.gbnf_to_lark").any_to_lark(given)
    except Exception as error:  # the library raises the base class
        raise ArgumentError(f"grammar is not valid GBNF, nor Lark with a rule named start: {error!s:.300}") from None


def constraint_in(options: Mapping[str, Any]) -> Constraint | None:
    kinds = [kind for kind in KINDS if options.get(kind) is not None]
    if len(kinds) > 1:
        raise ArgumentError(f"{' and '.join(kinds)} cannot be given together")
    if not kinds:
        return None
    kind, given = kinds[0], options[kinds[0]]
    grammar = _json_grammar(schema_of(given)) if kind == "schema" else {"lark_grammar": _lark(kind, given)}
    return Constraint(kind, given, grammar)


class _Writer:
    """Collects the Lark rules and the grammars that a start rule refers to."""

    def __init__(self, control_tokens: Mapping[str, int]) -> None:
        self.control_tokens = control_tokens
        self.rules = ["TEXT: /(.|\\n)*/", "GAP: /\\n{1,2}/"]
        self.grammars: list[Grammar] = []

    def literal(self, text: str) -> str:
        names = sorted((name for name in self.control_tokens if name in text), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, names)) or '(?!)'})", text)
        return " ".join(
            f"<[{self.control_tokens[piece]}]>" if i % 2 else json.dumps(piece, ensure_ascii=False)
            for i, piece in enumerate(pieces)
            if piece
        )

    def text_through(self, marker: str) -> str:
        if marker in self.control_tokens:
            return f"TEXT {self.literal(marker)}"
        name = f"through{len(self.rules)}"
        self.rules.append(f"{name}[lazy]: TEXT {self.literal(marker)}")
        return name

    def reference(self, grammar: Grammar) -> str:
        self.grammars.append({"name": f"part{len(self.grammars)}", **grammar})
        return "@" + self.grammars[-1]["name"]

    def call(self, form: CallFormat, reply: ReplyParser) -> str:
        """All but its opening."""
        before, between, after = form.layout
        options = []
        for name, tool in reply.tools.items():
            arguments = self.reference(_json_grammar({"type": "object", **tool["parameters"]}))
            options.append(f"{self.literal(name + between)} {arguments}")
        return f"{self.literal(before)} ({' | '.join(options)}) {self.literal(after)} {self.literal(form.closing)}"

    def thinking(self, reply: ReplyParser) -> str:
        if not reply.markup.thinking or reply.mode == "text":
            return ""
        opening, closing = reply.markup.thinking
        gap = "" if reply.markup.next_message else "GAP?"
        rest = f"{self.text_through(closing)} {self.literal(reply.markup.next_message)} {gap}"
        return rest if reply.mode == "reasoning" else f"({gap} {self.literal(opening)} {rest})?"

    def answer(self, reply: ReplyParser, constraint: Constraint | None, must_call: bool) -> str:
        header = self.literal(reply.markup.answer_header) if reply.mode != "text" else ""
        text = f"{header} {self.reference(constraint.grammar) if constraint and not must_call else 'TEXT'}"
        if not (form := reply.format):
            return text
        call = self.call(form, reply)
        if must_call:
            return f"{self.literal(form.opening)} {call}"
        if constraint or reply.markup.next_message:
            return f"({text} | {self.literal(form.opening)} {call})"
        if form.is_whole_reply:
            return f"(/[^{{\\s](.|\\n)*/ | {self.literal(form.opening)} {call})"
        calls = f"({self.text_through(form.opening)} {call})"
        return f"{calls}* TEXT" if form.closing else f"({calls} | TEXT)"


def whole_grammar(
    constraint: Constraint | None, reply: ReplyParser | None, must_call: bool, control_tokens: Mapping[str, int]
) -> str | None:
    """None if the model is free. Calls are held to their schemas if one is forced, or the tool or answer is strict."""
    reply = reply or ReplyParser(Markup(), {}, "text")
    if not (constraint or must_call or any(tool.get("strict") for tool in reply.tools.values())):
        return None
    writer = _Writer(control_tokens)
    start = f"start: {writer.thinking(reply)} {writer.answer(reply, constraint, must_call)}"
    return json.dumps({"grammars": [{"lark_grammar": "\n".join([start, *writer.rules])}, *writer.grammars]})
