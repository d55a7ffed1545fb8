"""From a constraint on the answer to a grammar for llguidance."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ggml_cy._errors import ArgumentError, DTypeError
from ggml_cy._locks import import_dependency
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


def json_grammar(schema: Schema) -> Grammar:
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
    grammar = json_grammar(schema_of(given)) if kind == "schema" else {"lark_grammar": _lark(kind, given)}
    return Constraint(kind, given, grammar)
