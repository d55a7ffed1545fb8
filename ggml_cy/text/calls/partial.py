"""The part of a call that is certain while the model is still writing it.

Its arguments are given as the start of the JSON that `json.dumps` will make of the whole. Only the usual layouts are
followed. Where one ends, nothing more is certain until the call is complete.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ggml_cy.text.calls.literals import GEMMA_QUOTE, Scanner, unescaped
from ggml_cy.text.calls.parameters import Parameters
from ggml_cy.text.calls.reader import CallReader
from ggml_cy.text.calls.syntaxes import GemmaSyntax, JsonSyntax, PythonSyntax, Syntax, pattern_of
from ggml_cy.text.calls.tagged import TaggedSyntax

# As far as no escape is cut short, nor a pair of surrogates.
OPEN_STRING = re.compile(
    r'"(?!"")((?:[^"\\]++|\\[^uxU]|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4})*+)', re.ASCII | re.DOTALL
)
AFTER_VALUE = re.compile(r"[,}\]]")
ARGUMENTS_KEY = re.compile(rf""",\s*["']?(?:{"|".join(JsonSyntax.ARGUMENT_KEYS)})["']?\s*:""")


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _before_marker(text: str, *markers: str) -> str:
    """Up to the first of them, or to where one may be starting."""
    for marker in filter(None, markers):
        text = text.partition(marker)[0]
    starts = (marker[:length] for marker in markers for length in range(1, len(marker)))
    return text[: len(text) - max((len(start) for start in starts if text.endswith(start)), default=0)]


def _scalar(scanner: Scanner) -> Iterator[str]:
    start = scanner.at
    with contextlib.suppress(ValueError):
        value = scanner.value()
        if scanner.peek(AFTER_VALUE):
            yield _dumped(value)
            return
    scanner.at = start
    if scanner.take(GEMMA_QUOTE):
        yield _dumped(_before_marker(scanner.text[scanner.at :], GEMMA_QUOTE))[:-1]
    elif string := scanner.match(OPEN_STRING):
        yield _dumped(unescaped(string[1]))[:-1]
    raise ValueError("the value goes on")


def _value(scanner: Scanner) -> Iterator[str]:
    """Pieces of JSON. It raises ValueError where the certain part ends."""
    opening, closing = ("{", "}") if scanner.sees("{") else ("[", "]")
    if not scanner.take(opening):
        yield from _scalar(scanner)
        return
    yield opening
    separator = ""
    while not scanner.take(closing):
        if opening == "{":
            key = scanner.key()
            scanner.expect(":")
            yield f"{separator}{_dumped(key)}: "
        elif scanner.is_at_end():
            raise ValueError("the list may end here")
        else:
            yield separator
        yield from _value(scanner)
        if not scanner.sees(closing):
            scanner.expect(",")
        separator = ", "
    yield closing


def _tagged(scanner: Scanner, syntax: TaggedSyntax, parameters: Parameters, closing: str) -> Iterator[str]:
    key_tag, value_end = re.compile(pattern_of(syntax.key)), syntax.value_end.strip()
    yield "{"
    separator = ""
    while tag := scanner.match(key_tag):
        key = tag[1].strip().strip("\"'")
        text = _before_marker(scanner.text[scanner.at :], syntax.key_start, value_end, syntax.tail.strip(), closing)
        scanner.at += len(text)
        is_closed = scanner.take(value_end) and scanner.sees(syntax.key_start)
        if syntax.value_end.startswith("\n"):
            text = text.removeprefix("\n").removesuffix("\n")
        yield f"{separator}{_dumped(key)}: "
        if not is_closed:
            if parameters.allowed(key) == ({"string"}, []):
                yield _dumped(text.removesuffix("\n"))[:-1]
            return
        yield _dumped(parameters.typed(key, text))
        separator = ", "


def _certain(pieces: Iterator[str]) -> str:
    """Never the last brace, so that a call which proves to be none has not been sent as valid JSON."""
    found: list[str] = []
    try:
        for piece in pieces:
            found.append(piece)
    except (ValueError, RecursionError):
        return "".join(found)
    return "".join(found[:-1] if found[-1] == "}" else found)


def open_object(text: str) -> str:
    """For a text that starts with the arguments themselves."""
    scanner = Scanner(text)
    return _certain(_value(scanner)) if scanner.sees("{") else ""


def _arguments(scanner: Scanner, syntax: Syntax, schema: dict[str, Any], closing: str) -> str:
    """From just after the head."""
    if isinstance(syntax, TaggedSyntax):
        return _certain(_tagged(scanner, syntax, Parameters(schema), closing))
    if isinstance(syntax, PythonSyntax):  # only the end of such a string tells what its backslashes mean
        return "{"
    if isinstance(syntax, JsonSyntax) and not scanner.match(ARGUMENTS_KEY):
        return ""
    return open_object(scanner.text[scanner.at - isinstance(syntax, GemmaSyntax) :])


def open_call(reader: CallReader, text: str, is_first: bool) -> tuple[str, str]:
    """The tool and the arguments so far, of the call that `text` starts with. No arguments if nothing is certain.

    Without an opening marker, it may be an example, unless it `is_first` in the answer.
    """
    scanner = Scanner(text)
    if not (scanner.take(reader.form.opening) or (is_first and not reader.form.opening)):
        return "", ""
    scanner.take("[")
    for syntax, head in reader.heads.items():
        if found := scanner.match(head):
            name = next(filter(None, found.groups()), "")
            if name not in reader.tools:
                break
            return name, _arguments(scanner, syntax, reader.tools[name]["parameters"], reader.form.closing)
    return "", ""
