"""The grammar of a call whose arguments fit its tool's schema, written as the model's family writes calls."""

import json
import re
from typing import Any

from ggml_cy.text.calls.formats import JSON
from ggml_cy.text.calls.parameters import Parameters, Schema
from ggml_cy.text.calls.syntaxes import Syntax
from ggml_cy.text.grammars import json_grammar
from ggml_cy.text.lark import MAX_IN_ANY_ORDER, Lark, either
from ggml_cy.text.tools import Tools

ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$schema", "$comment"}
DEFINITIONS = ("$defs", "definitions")
OF_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", *DEFINITIONS, *ANNOTATIONS}
OF_PLAIN_VALUE = {"type", "enum", "const", "anyOf", "oneOf", "$ref", *ANNOTATIONS}
PLAIN_KEY = re.compile(r"[\w.$@-]+")
REFERENCE_TO_ROOT = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)')
# With escapes or with none. In the second form, a quote that no comma or parenthesis follows is an apostrophe.
PYTHON_STRING = r"""/'([^'\\\n]|\\[nrt'"\\])*'|'([^'\\]|'[^,)'\\])*'/"""
PYTHON_WORDS = {"boolean": ['"True"', '"False"'], "null": ['"None"']}


def _is_plain_object(schema: Schema) -> bool:
    """Whether it only lists arguments, each of which can be enforced by itself."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (isinstance(properties, dict) and isinstance(required, list) and schema.keys() <= OF_PLAIN_OBJECT):
        return False
    return (
        schema.get("additionalProperties", False) is False
        and len(properties) <= MAX_IN_ANY_ORDER
        and all(PLAIN_KEY.fullmatch(key) and isinstance(one, dict) for key, one in properties.items())
        and all(isinstance(key, str) and key in properties for key in required)
        and not REFERENCE_TO_ROOT.search(json.dumps(schema))
    )


class _Tool:
    def __init__(self, lark: Lark, syntax: Syntax, tool: dict[str, Any]) -> None:
        self.lark, self.syntax, self.is_strict = lark, syntax, bool(tool.get("strict"))
        self.schema: Schema = {"type": "object", **tool["parameters"]}
        self.parameters = Parameters(self.schema)

    def _json(self, schema: Schema) -> str:
        if '"$ref"' in json.dumps(schema):
            schema = {key: self.schema[key] for key in DEFINITIONS if key in self.schema} | schema
        return self.lark.reference(json_grammar(schema, self.is_strict))

    def as_object(self) -> str:
        return self._json(self.schema)

    def _value(self, key: str) -> str | None:
        """With the tag that closes it. None for a bare string with a pattern or a length, which JSON can enforce."""
        lark, schema, quote = self.lark, self.schema["properties"][key], self.syntax.quote
        types, values = self.parameters.allowed(key)
        is_plain = all(part.keys() <= OF_PLAIN_VALUE for part in self.parameters.parts(schema))
        is_any_text = is_plain and ("string" in types or not (types or values))
        texts = [value for value in values if isinstance(value, str)] if is_plain else []
        words = [word for kind in sorted(types) for word in PYTHON_WORDS.get(kind, ())] if is_plain else []
        if quote:
            options = [self._json(schema), *words, *(lark.literal(quote + text + quote) for text in texts)]
            if is_any_text:
                options.append(PYTHON_STRING if quote == "'" else f"{lark.literal(quote)} {lark.text_through(quote)}")
            return either(options)

        end = self.syntax.value_end
        if is_any_text:
            return lark.text_through(end.strip())
        if (types or values) and "string" not in types and not any(isinstance(value, str) for value in values):
            return f"SPACE? {either([self._json(schema), *words])} SPACE? {lark.literal(end.strip())}"
        if texts and len(texts) == len(values) and types <= {"null"}:
            start = "\n" if self.syntax.key.endswith("\n") else ""
            end = end if start else end.strip()
            return either(lark.literal(start + text + end) for text in [*texts, *types])
        return None

    def one_by_one(self) -> str | None:
        """The arguments in any order, since some families sort them. Optional ones may be left out."""
        if not _is_plain_object(self.schema):
            return None
        required: list[str] = []
        optional: list[str] = []
        for key in self.schema["properties"]:
            if (value := self._value(key)) is None:
                return None
            argument = self.lark.rule(f"{self.lark.layout(self.syntax.key.rstrip().replace('{key}', key))} {value}")
            (required if key in self.parameters.required else optional).append(argument)
        return self.lark.in_any_order(required, optional, self.lark.layout(self.syntax.separator))


def named_calls(lark: Lark, heads: tuple[str, ...], bodies: dict[str, str]) -> list[str]:
    """Any of the heads with a tool's name in it, and then what `bodies` has for that tool."""
    endings: dict[str, list[str]] = {}
    for head in heads:
        before, _, after = head.partition("{name}")
        endings.setdefault(before, []).append(lark.layout(after))
    calls = []
    for before, afters in endings.items() if bodies else ():
        after = lark.rule(either(afters)) if afters[0].strip() else ""
        named = either(f"{lark.literal(name)} {after} {body}" for name, body in bodies.items())
        calls.append(f"{lark.layout(before)} {named}")
    return calls


def arguments_as_object(lark: Lark, tool: dict[str, Any]) -> str:
    return _Tool(lark, JSON, tool).as_object()


def one_call(lark: Lark, syntax: Syntax, tools: Tools) -> str:
    """A tool whose schema the family's syntax cannot enforce is called in JSON."""
    usual, in_json = {}, {}
    label = f"({lark.layout(syntax.label)})?" if syntax.label else ""
    for name, described in tools.items():
        tool = _Tool(lark, syntax, described)
        if (arguments := tool.one_by_one() if syntax.key else tool.as_object()) is not None:
            usual[name] = f"{arguments} {label} {lark.layout(syntax.tail)}"
        else:
            in_json[name] = f"{tool.as_object()} {lark.layout(JSON.tail)}"
    return lark.rule(either(named_calls(lark, syntax.heads, usual) + named_calls(lark, JSON.heads, in_json)))
