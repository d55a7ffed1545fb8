"""A call's arguments are shown while they are written, as the start of what they turn out to be."""

import json
import random

import pytest
from replies import FAMILIES, TOOLS, template_of, written

import ggml_cy as gg
from ggml_cy.text.calls.syntaxes import PythonSyntax
from ggml_cy.text.channels import ChannelParser
from ggml_cy.text.markup import markup_of
from ggml_cy.text.replies import ReplyParser

TEXTS = [
    '"',
    "'",
    "\\",
    "\n",
    "\n\n",
    " ",
    "{",
    "}",
    "]",
    ",",
    "<",
    "</",
    "é",
    "😀",
    "\t",
    "3.10",
    "null",
    "\\u00e9",
    "\1",
]


def followed(template, reply, mode):
    """Each call, with the name and the pieces that came before it."""
    markup = markup_of(template)
    parser = (ChannelParser if markup.call_headers else ReplyParser)(markup, TOOLS, mode)
    found, pieces = [], []
    for i, character in enumerate([*reply, ""]):
        parser = parser.after(character, is_last=i == len(reply))
        for call in parser.calls:
            found.append((call, pieces))
            pieces = []
        if piece := parser.next_call_piece():
            pieces.append(piece)
    return found


def check_starts(found):
    for call, pieces in found:
        shown, whole = "".join(piece.arguments for piece in pieces), json.dumps(call.arguments, ensure_ascii=False)
        assert whole.startswith(shown) and shown != whole
        assert all(piece.name == call.name for piece in pieces)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_long_argument_comes_as_it_is_written(name):
    template, call = template_of(name), gg.ToolCall("find_flights", {"seats": 2, "city": "A long way\nfrom here. " * 9})
    (one,) = found = followed(template, *written(template, calls=[call], reasoning="Hm"))
    check_starts(found)
    is_python = isinstance(markup_of(template).calls.syntax, PythonSyntax)
    assert one[0] == call and len(one[1]) >= (1 if is_python else 50)


@pytest.mark.parametrize("name", FAMILIES)
def test_nothing_that_was_shown_is_taken_back(name):
    template, chance, n_found = template_of(name), random.Random(name), 0

    def text():
        return "".join(chance.choices(TEXTS, k=chance.randrange(5)))

    for _ in range(12):
        items = {
            "city": text(),
            "code": text(),
            "seats": chance.randrange(-99, 999),
            "is_direct": True,
            "cabin": "1.10",
        }
        items["filters"] = {"a": [1.5, None, [], {"b": text()}], "c": ""}
        calls = [
            gg.ToolCall("find_flights", dict(chance.sample(list(items.items()), 4))) for _ in range(FAMILIES[name])
        ]
        found = followed(template, *written(template, calls=calls))
        check_starts(found)
        n_found += len(found)
    assert n_found


@pytest.mark.parametrize(
    "arguments", [r'{"city": "\ud83d\ude00 \u00e9\n",}', "{'city': 'Oslo', seats: 12}", '{"city": """a "b" c"""}', "{}"]
)
def test_the_liberties_that_models_take(arguments):
    reply = f'<tool_call>{{"name": "find_flights", "arguments": {arguments}}}</tool_call>'
    (one,) = followed(template_of("qwen2_5"), reply, "text")
    check_starts([one])
