"""Reading tool calls, as each family of models writes them. A malformed one raises ValueError.

Each reader gets what stands between the family's opening and closing markers.
"""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from ggml_cy.text.schemas import SIMPLE
from ggml_cy.text.tools import Tools

Calls = list[tuple[Any, Any]]  # names and arguments, not yet checked

JSON_WORDS = {"true": True, "false": False, "null": None}
JSON_TYPES = {**SIMPLE, list: "array", dict: "object"}
GEMMA_QUOTE = '<|"|>'
DEEPSEEK_BEGIN, DEEPSEEK_SEPARATOR, DEEPSEEK_END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"


def _each(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Matches that together make up the text, but for white space."""
    compiled, text, at = re.compile(rf"\s*{pattern}", re.DOTALL), text.rstrip(), 0
    while at < len(text):
        if not (match := compiled.match(text, at)):
            raise ValueError("not a call")
        yield match
        at = match.end()


def _json_at(text: str) -> tuple[Any, str]:
    """The value that a text starts with, and the rest."""
    value, end = json.JSONDecoder(strict=False).raw_decode(text := text.lstrip())
    return value, text[end:].lstrip()


# ---- Arguments in JSON


def json_calls(body: str, tools: Tools) -> Calls:
    """{"name": "F", "arguments": {...}}, several of those, or a list of them."""
    found: list[Any] = []
    while body:
        value, body = _json_at(body)
        found += value if isinstance(value, list) else [value]
        body = body.removeprefix(";")
    if not all(isinstance(call, dict) for call in found):
        raise ValueError("not a call")
    calls = [(call.get("name"), call.get("arguments", call.get("parameters", {}))) for call in found]
    # Granite at times writes the arguments as JSON within a string, as OpenAI's API does.
    return [(name, json.loads(given, strict=False) if isinstance(given, str) else given) for name, given in calls]


def llama_calls(body: str, tools: Tools) -> Calls:
    """The same with no markers, so the first brace serves as one."""
    return json_calls("{" + body, tools)


def mistral_calls(body: str, tools: Tools) -> Calls:
    """F[ARGS]{...}, with [TOOL_CALLS] before each further call."""
    calls: Calls = []
    while body:
        if not (head := re.match(r"(?:\[TOOL_CALLS\])?\s*([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]", body)):
            raise ValueError("not a call")
        arguments, body = _json_at(body[head.end() :])
        calls.append((head[1], arguments))
    return calls


def deepseek_calls(body: str, tools: Tools) -> Calls:
    """F, a separator and {...}. Before V3.1, the name follows the separator and the arguments are fenced."""
    calls: Calls = []
    for match in _each(f"{DEEPSEEK_BEGIN}(.*?){DEEPSEEK_SEPARATOR}(.*?){DEEPSEEK_END}", body):
        older = re.fullmatch(r"([\w.-]+)\s*```json(.*)```\s*", match[2], re.DOTALL)
        name, arguments = (older or match).groups()
        calls.append((name, json.loads(arguments, strict=False)))
    return calls


def gemma_calls(body: str, tools: Tools) -> Calls:
    """call:F{K:V}, which is JSON with bare keys and its own quotation mark."""
    if not (match := re.fullmatch(r"\s*call:([\w.-]+)(\{.*\})\s*", body, re.DOTALL)):
        raise ValueError("not a call")
    pieces = match[2].split(GEMMA_QUOTE)
    for i, piece in enumerate(pieces):
        if i % 2:
            pieces[i] = json.dumps(piece)
        else:
            piece = re.sub(r"(?<=[{,])\s*([^{}\[\],:]+):", lambda key: json.dumps(key[1]) + ":", piece)
            pieces[i] = re.sub(r"(?<=[:,\[])None\b", "null", piece)
    return [(match[1], json.loads("".join(pieces)))]


# ---- Arguments in Python


class _WithJsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(JSON_WORDS[node.id]) if node.id in JSON_WORDS else node


def _python(text: str) -> ast.expr:
    """It is only parsed, never run."""
    try:
        return _WithJsonWords().visit(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, MemoryError) as error:  # the second is for deep nesting
        raise ValueError(str(error)) from None


def python_calls(body: str, tools: Tools) -> Calls:
    """[F(K='V'), G()], or a call on each line."""
    listed = _python(body if body.lstrip().startswith("[") else "[" + re.sub(r"\)\n", "),", body.strip()) + "]")
    calls: Calls = []
    for node in listed.elts if isinstance(listed, ast.List) else ():
        call = node.right if isinstance(node, ast.BinOp) else node  # a hyphen in a name reads as a minus
        if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
            raise ValueError("not a call")
        name = ast.unparse(node).partition("(")[0].replace(" ", "")
        calls.append((name, {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}))
    return calls


# ---- Arguments between tags. Strings are bare there, so types come from the tool's schema.


def _types_of(schema: object) -> set[Any]:
    """Empty if it does not say."""
    if not isinstance(schema, dict):
        return set()
    named, values, members = (schema.get(key) for key in ("type", "enum", "anyOf"))
    found = {str(one) for one in named} if isinstance(named, list) else {named} if isinstance(named, str) else set()
    if isinstance(values, list):
        found |= {JSON_TYPES[type(value)] for value in values}
    return found.union(*map(_types_of, members if isinstance(members, list) else ()))


def _typed(text: str, schema: object) -> Any:
    kinds = _types_of(schema)
    if kinds == {"string"}:
        return text
    try:
        value = json.loads(text, strict=False)
    except ValueError:
        try:
            value = ast.literal_eval(_python(text))
        except ValueError:
            return text
    kind = JSON_TYPES.get(type(value))
    fits = kind in kinds or (kind == "integer" and "number" in kinds)
    return text if "string" in kinds and (kind == "string" or not fits) else value


def _tagged_call(name: str, pattern: str, body: str, tools: Tools) -> tuple[str, dict[str, Any]]:
    schemas = tools[name]["parameters"].get("properties", {}) if name in tools else {}
    return name, {match[1]: _typed(match[2], schemas.get(match[1])) for match in _each(pattern, body)}


def qwen_calls(body: str, tools: Tools) -> Calls:
    parameter = r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
    return [_tagged_call(m[1], parameter, m[2], tools) for m in _each(r"<function=([^>]+)>(.*?)</function>", body)]


def glm_calls(body: str, tools: Tools) -> Calls:
    name = body.partition("<")[0]
    parameter = r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>"
    return [_tagged_call(name.strip(), parameter, body[len(name) :], tools)]


def atem_calls(body: str, tools: Tools) -> Calls:
    parameter = r'<atem:parameter name="([^"]+)">(.*?)</atem:parameter>'
    return [
        _tagged_call(call[1], parameter, call[2], tools)
        for block in _each("<atem:function_calls>(.*?)</atem:function_calls>", body)
        for call in _each(r'<atem:invoke name="([^"]+)">(.*?)</atem:invoke>', block[1])
    ]
