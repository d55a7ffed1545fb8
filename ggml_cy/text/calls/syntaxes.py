"""The ways to write one call. A syntax reads a call, and gives its layout to the grammar that enforces one.

In a layout, {name} is the tool, {key} an argument and {id} the model's own label. A line break is optional white space.
"""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

from ggml_cy.text.calls.literals import STRING, Scanner, add_once, unescaped, whole_value
from ggml_cy.text.tools import Tools

Call = tuple[Any, Any]  # a name and arguments, not yet checked

ANY_NAME = r"[\w.-]+"


def pattern_of(layout: str, names: str = ANY_NAME) -> str:
    """Group 1 is the name or the key."""
    fields = {"{name}": rf"\s*[\"']?({names})[\"']?\s*", "{key}": r"([^<>\n]+)", "{id}": r"[\w-]*", "\n": r"\s*"}
    pieces = re.split(r"(\{name\}|\{key\}|\{id\}|\n)", layout.strip("\n"))
    pattern = "".join(fields.get(piece) or re.escape(piece) for piece in pieces)
    return pattern.removeprefix(r"\s*[\"']?") if layout.startswith("{name}") else pattern


class CallScanner(Scanner):
    """With what is known about the reply that the text is the rest of."""

    def __init__(self, text: str, tools: Tools, opening: str, closing: str, has_ended: bool) -> None:
        super().__init__(text)
        self.tools, self.opening, self.closing = tools, opening, closing
        self.has_ended = has_ended  # by the model's choice, so that what is missing was left out and not cut off


@dataclass(frozen=True)
class Syntax:
    """A head with the tool's name, then the arguments as one object, then a tail."""

    heads: tuple[str, ...]
    tail: str = ""
    # Where arguments are written one by one, the layout around each value, and that around a string.
    key: str = ""
    value_end: str = ""
    separator: str = ""
    quote: str = ""
    label: str = ""  # which may stand before the tail

    is_markup: ClassVar[bool] = True  # no ordinary text looks like it, so it is a call wherever it stands
    is_delimited: ClassVar[bool] = True  # its strings end for certain, whatever comes after the call

    def start(self, names: str = ANY_NAME) -> str:
        """A pattern for the beginning of a call to one of these tools."""
        return "|".join(pattern_of(head, names) for head in self.heads)

    def _name(self, scanner: CallScanner) -> str:
        if not (head := scanner.match(re.compile(self.start()))):
            raise ValueError("not a call")
        return next(name for name in head.groups() if name)

    def read(self, scanner: CallScanner) -> Call:
        name, arguments = self._name(scanner), scanner.mapping()
        for part in self.tail.split():
            scanner.take(part)
        return name, arguments


@dataclass(frozen=True)
class GemmaSyntax(Syntax):
    """call:F{K:V}, whose braces are those of the object."""

    def start(self, names: str = ANY_NAME) -> str:
        return rf"call:\s*({names})\s*\{{"

    def read(self, scanner: CallScanner) -> Call:
        name = self._name(scanner)
        scanner.at -= 1
        return name, scanner.mapping(or_until=scanner.closing)


@dataclass(frozen=True)
class JsonSyntax(Syntax):
    """{"name": "F", "arguments": {...}}"""

    is_markup = False
    NAME_KEYS = ("name", "tool_name")
    ARGUMENT_KEYS = ("arguments", "parameters", "args")
    LABEL_KEYS = ("type", "id", "tool_call_id")

    def start(self, names: str = ANY_NAME) -> str:
        def key(*keys: str) -> str:
            return rf"""["']?(?:{"|".join(keys)})["']?\s*:\s*"""

        labels = rf"""(?:{key(*self.LABEL_KEYS)}["'][\w-]*["']\s*,\s*)*"""
        named = rf"""{key(*self.NAME_KEYS)}["']({names})["']"""
        return rf"\{{\s*{labels}(?:{named}|{key(*self.ARGUMENT_KEYS, 'function')}[{{\"])"

    def read(self, scanner: CallScanner) -> Call:
        call = scanner.mapping(or_until=scanner.closing)
        fields = {key: value for key, value in call.items() if key not in self.LABEL_KEYS}
        if fields.keys() == {"function"} and isinstance(fields["function"], dict):  # as in OpenAI's API
            fields = fields["function"]
        names = [fields[key] for key in self.NAME_KEYS if key in fields]
        given = [fields[key] for key in self.ARGUMENT_KEYS if key in fields]
        if len(names) != 1 or len(given) > 1 or len(names + given) != len(fields):
            raise ValueError("the other keys may be arguments")
        arguments = given[0] if given and given[0] is not None else {}
        # Granite at times writes the arguments as JSON within a string.
        return names[0], whole_value(arguments) if isinstance(arguments, str) else arguments


@dataclass(frozen=True)
class PythonSyntax(Syntax):
    """F(K='V', N=3). A key need not be a name that Python allows, and some templates escape nothing in a string."""

    is_markup = False
    is_delimited = False
    KEY = re.compile(r"""([^\s=,()\[\]{}'"]+)\s*=""")
    STRING_MARKS = re.compile(r"""\\.|['"()\[\]{}]""", re.DOTALL)
    # Around a quote, a sign that one argument ends and another starts, with a quote or a comma missing.
    BEFORE_ANOTHER = re.compile(r"""\s*,?\s*(['"]|[^\s=,'"]+\s*=)""")
    AFTER_A_KEY = re.compile(r"=\s*$")

    def start(self, names: str = ANY_NAME) -> str:
        return rf"({names})\("

    def _ends_value(self, scanner: CallScanner, at: int) -> bool:
        after_call = [r"\]", rf",?\s*{self.start()}", r"\Z|\n", *filter(None, [re.escape(scanner.closing)])]
        following = rf"\s*(?:,\s*{self.KEY.pattern}|,?\s*\)\s*(?:{'|'.join(after_call)}))"
        return bool(re.compile(following).match(scanner.text, at))

    def _unescaped_string(self, scanner: CallScanner, start: int) -> str:
        """One that holds its own quotation mark. Within the brackets of the text, as in code, that ends nothing."""
        text, quote, depth = scanner.text, scanner.text[start - 1], 0
        for mark in self.STRING_MARKS.finditer(text, start):
            if mark[0] in "([{":
                depth += 1
            elif mark[0] in ")]}":
                depth = max(depth - 1, 0)
            elif mark[0] == quote and not depth:
                if self._ends_value(scanner, mark.end()):
                    scanner.at = mark.end()
                    return text[start : mark.start()]
                if self.BEFORE_ANOTHER.match(text, mark.end()) or self.AFTER_A_KEY.search(text, start, mark.start()):
                    break
        raise ValueError("it is not clear where the string ends")

    def _value(self, scanner: CallScanner) -> Any:
        string = scanner.peek(STRING)
        if not string or string["raw"] or len(string["quote"]) > 1:
            return scanner.value()
        body, is_python = string["body"], "\n" not in string["body"]
        if self._ends_value(scanner, string.end()):
            scanner.at = string.end()
        else:
            body, is_python = self._unescaped_string(scanner, string.start("body")), False
        if is_python:
            return unescaped(body)
        if "\\\\" in body or "\\" + string["quote"] in body:
            raise ValueError("the string is escaped only in part")
        return body

    def read(self, scanner: CallScanner) -> Call:
        name = self._name(scanner)
        arguments: dict[str, Any] = {}
        while not scanner.take(")"):
            if not (key := scanner.match(self.KEY)):
                raise ValueError("an argument has no name")
            add_once(arguments, key[1], self._value(scanner))
            if not scanner.sees(")"):
                scanner.expect(",")
        return name, arguments
