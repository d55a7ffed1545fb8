"""From a constraint on the answer to a grammar for llguidance."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_flag
from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy._base.locks import import_dependency
from ggml_cy.text.gbnf import is_lark
from ggml_cy.text.schema_grammar import Translation, translation
from ggml_cy.text.schemas import Schema, plain_json, schema_of

KINDS = ("schema", "regex", "choices", "grammar")
LONGEST = {"regex": 10_000, "grammar": 100_000}  # characters; compiling can take quadratic time

# One entry of llguidance's list, or {"gbnf": text}. That is translated when it is compiled, as it may name tokens.
Grammar = dict[str, Any]


class Constraint(NamedTuple):
    kind: str
    given: Any
    grammar: Grammar
    to_check: Schema | None = None  # a schema that the grammar enforces only in part


def _translated(schema: Schema, strict: bool) -> Translation:
    translated = translation(json.dumps(schema))
    if strict and translated.unenforced:
        raise ArgumentError(
            f"the schema is strict, but its {', '.join(translated.unenforced)} cannot be enforced; "
            "without strict, that is checked on the finished output"
        )
    return translated


def json_grammar(schema: Schema, strict: bool = False) -> Grammar:
    """Unless it is strict, the grammar may allow a value that breaks a keyword. `violation` tells."""
    return {"lark_grammar": _translated(schema, strict).lark}


def _choices_grammar(given: Any) -> Grammar:
    if not (isinstance(given, list | tuple) and given and all(isinstance(one, str) and one for one in given)):
        raise DTypeError(f"choices must be a list of strings, none empty; got {given!r:.60}")
    texts = [json.dumps(one, ensure_ascii=False) for one in plain_json(given, "choices")]
    return {"lark_grammar": f"start: CHOICE\nCHOICE: {' | '.join(texts)}"}


def _text_grammar(kind: str, given: Any) -> Grammar:
    if not isinstance(given, str):
        raise DTypeError(f"{kind} must be text, got {type(given).__name__}")
    if len(plain_json(given, kind)) > LONGEST[kind]:
        raise ArgumentError(f"{kind} is over the limit of {LONGEST[kind]} characters")
    if kind == "regex":
        listed = import_dependency("llguidance").LLMatcher.grammar_from_regex(given)
        return {"lark_grammar": json.loads(listed)["grammars"][0]["lark_grammar"]}
    text = given.removeprefix("\ufeff")
    return {"lark_grammar": text} if is_lark(text) else {"gbnf": text}


def constraint_in(options: Mapping[str, Any]) -> Constraint | None:
    kinds = [kind for kind in KINDS if options.get(kind) is not None]
    strict = checked_flag(options.get("strict", False), "strict")
    if len(kinds) > 1:
        raise ArgumentError(f"{' and '.join(kinds)} cannot be given together")
    if not kinds:
        return None
    kind, given = kinds[0], options[kinds[0]]
    if kind != "schema":
        return Constraint(kind, given, _choices_grammar(given) if kind == "choices" else _text_grammar(kind, given))
    schema = schema_of(given)
    lark, unenforced = _translated(schema, strict)
    return Constraint(kind, given, {"lark_grammar": lark}, schema if unenforced else None)
