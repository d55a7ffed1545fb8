"""Tool calls are read from what each family's own template writes, and from what models make of that."""

import os
import random
import re

import pytest
from replies import FAMILIES, parsed, read, template_of, written

import ggml_cy as gg
from ggml_cy.text.markup import markup_of
from ggml_cy.text.tools import checked_tools

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", 1))
ARGUMENTS = {"city": 'São "Paulo" {x}, <b>', "seats": 2, "code": "007", "filters": {"a": [1.5, True, None, "s"]}}
CALLS = [gg.ToolCall("find_flights", ARGUMENTS | {"is_direct": True, "cabin": "1.10"}), gg.ToolCall("clock", {})]


@pytest.mark.parametrize("name", FAMILIES)
def test_what_a_template_writes_is_read_back(name):
    template, calls = template_of(name), CALLS[: FAMILIES[name]]
    reply, mode = written(template, calls=calls, reasoning="Let me < think.\n\nYes.")
    text, reasoning, found = read(template, reply, mode)
    assert (text.strip(), found) == ("", calls) and reasoning == ("Let me < think.\n\nYes." if "Yes." in reply else "")
    for cut in range(len(reply)):  # a reply that is cut off has no call that was not made
        found = parsed(template, [reply[:cut]], mode, has_ended=False)[2]
        assert found == calls[: len(found)]


# ---- Damaged calls

TAG = re.compile(r"<[^<>\n]+>|\[/?[A-Z_]+\]")
VALUE = re.compile("Å.*?Ω", re.DOTALL)  # each awkward value lies between these, which shows what is structure
AWKWARD = [
    *("'", '"', "'''", "it's", "\n", "\n\n", " ", "\t", "{", "}", "[", "]", "(", ")", ",", ":", "=", "<", ">", "```"),
    *("é", "日本", "😀", "null", "3.10", "f('x', n=1)", '{"name": "clock", "arguments": {}}', "[clock()]", "a, b: c"),
]


def awkward_calls(chance, tags, n_calls):
    def value():
        return "Å" + "-".join(chance.choice(chance.choice([AWKWARD, tags])) for _ in range(chance.randrange(4))) + "Ω"

    def call():
        optional = {"code": value(), "seats": chance.randrange(-5, 5), "is_direct": chance.random() < 0.5}
        items = [("city", value()), *chance.sample(list(optional.items()), chance.randrange(4))]
        return gg.ToolCall("find_flights", dict(chance.sample(items, len(items))))

    return [call() for _ in range(chance.randint(1, n_calls))]


def structure(reply):
    """The tags that are not inside a value."""
    hidden = VALUE.sub(lambda value: "_" * len(value[0]), reply)
    return list(TAG.finditer(hidden))


def without(reply, tags):
    for tag in sorted(tags, key=lambda tag: -tag.start()):
        before, after = reply[: tag.start()], reply[tag.end() :]
        reply = before + (after.removeprefix("\n") if before.endswith("\n") else after)  # with its line, if it has one
    return reply


def damaged(reply, markup, chance):
    """The reply, and whether the model has ended it."""
    tags, kind = structure(reply), chance.randrange(6)
    wrapper = [tag for tag in tags if tag[0] in (markup.calls.opening, markup.calls.closing)]
    closings = [tag for tag in tags if tag[0].startswith("</") or tag[0] in (end for _, end in markup.thinking)]
    if kind == 0:
        return reply[: chance.randrange(len(reply))], False
    if kind in (1, 2):
        choices = wrapper if kind == 1 else closings
        reply = without(reply, chance.sample(choices, min(len(choices), chance.randint(1, 2))))
    if kind == 3:
        reply = reply.replace('<|"|>', '"') if '"' not in "".join(VALUE.findall(reply)) else reply
    return reply + chance.choice(["", "", "\nI have asked."]), True


@pytest.mark.parametrize("name", FAMILIES)
def test_a_damaged_call_is_the_same_call_or_text(name):
    template, chance = template_of(name), random.Random(name)
    markup = markup_of(template)
    # An end token cannot be in a value, and nor can Gemma's quotation mark.
    tags = sorted({tag[0] for tag in structure(written(template, calls=CALLS[:1], reasoning="Hm")[0])} - {'<|"|>'})
    n_made = n_read = 0
    for _ in range(40 * EFFORT):
        calls = awkward_calls(chance, tags or AWKWARD, FAMILIES[name])
        whole, mode = written(template, calls=calls, reasoning=chance.choice(["", "Hm"]))
        reply, has_ended = damaged(whole, markup, chance)
        text, reasoning, found = read(template, reply, mode, has_ended=has_ended)
        rest = iter(calls)
        assert all(call in rest for call in found), reply
        kept = text + reasoning + "".join(str(call.arguments) for call in found)
        assert kept.count("Ω") == reply.count("Ω"), reply  # no value is lost
        n_made, n_read = n_made + len(calls), n_read + len(found)
    assert n_read > n_made / 3


@pytest.mark.parametrize("name", FAMILIES)
def test_a_missing_wrapper_or_closing_tag_loses_no_call(name):
    template, calls = template_of(name), [gg.ToolCall("find_flights", {"seats": 2, "city": "Oslo"})]
    markup, (reply, mode) = markup_of(template), written(template, calls=calls, reasoning="Hm")
    form, tags = markup.calls, structure(reply)
    wrapper = [tag for tag in tags if tag[0] in (form.opening, form.closing)]
    closings = [tag for tag in tags if tag[0] in (form.syntax.tail.strip(), form.syntax.value_end.strip())]
    thought = [tag for tag in tags if markup.thinking and tag[0] == markup.thinking[0][1]]
    for left_out in [wrapper, *([tag] for tag in wrapper + closings + thought)]:
        assert read(template, without(reply, left_out), mode)[2] == calls, left_out
    text, _, found = read(template, reply + "\nI have asked.", mode)
    assert (text.strip(), found) == ("I have asked.", calls)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_value_may_hold_any_closing_tag(name):
    template = template_of(name)
    form = markup_of(template).calls
    ends = [form.syntax.value_end, form.syntax.tail, form.closing]
    for end in [*ends, "".join(ends), "</think>", "<|end|>"]:
        calls = [gg.ToolCall("find_flights", {"city": f"a{end}b", "seats": 2})] * FAMILIES[name]
        reply, mode = written(template, calls=calls)
        assert read(template, reply, mode)[2] == calls, end


@pytest.mark.parametrize("name", FAMILIES)
def test_any_text_is_read_alike_in_any_pieces(name):
    template, chance = template_of(name), random.Random(name)
    reply, mode = written(template, calls=CALLS[: FAMILIES[name]], reasoning="Hm")
    for _ in range(20 * EFFORT):
        a, b, c, d = (chance.randrange(len(reply)) for _ in range(4))
        read(template, reply[:a] + reply[c:d][:30] + reply[max(a, b) if b % 2 else a + 1 :], mode)


# ---- Single forms. In place of a template stands a text by which its family is known.

JSON, XML, GLM, PYTHON = "<tool_call>", "<function= <parameter=", "<arg_key>", "<|tool_call_start|>"
GEMMA, LLAMA, GPT_OSS = "<|tool_call>", "Environment: ipython", "<|channel|>analysis"
ONE = [gg.ToolCall("find_flights", {"city": "Oslo"})]
BARE = '{"name": "find_flights", "arguments": {"city": "Oslo"}}'
CALL = f"<tool_call>\n{BARE}\n</tool_call>"


def xml(*arguments):
    return f"<tool_call>\n<function=find_flights>\n{''.join(arguments)}</function>\n</tool_call>"


def python(arguments):
    return f"<|tool_call_start|>[find_flights({arguments})]<|tool_call_end|>"


@pytest.mark.parametrize(
    ("sign", "reply", "text"),
    [
        ("<|tool_call|>", f"<|tool_call|>[{BARE}]", ""),
        ("[TOOL_CALLS]", f"[TOOL_CALLS] [{BARE}]", ""),
        ("[ARGS]", 'Wait.[TOOL_CALLS]find_flights[CALL_ID]abcdefghi[ARGS]{"city": "Oslo"}', "Wait."),
        (JSON, CALL.replace('{"city": "Oslo"}', r'"{\"city\": \"Oslo\"}"'), ""),
        (JSON, CALL.replace('"', "'"), ""),
        (JSON, CALL.replace("}}", "}"), ""),
        (JSON, CALL.replace("}}", ",}}}"), ""),
        (JSON, f"Before.\n{CALL}\nAfter.", "Before.\nAfter."),
        (JSON, f"<tool_call>no</tool_call> {CALL}", "<tool_call>no</tool_call>"),
        (JSON, f"I use <tool_call> tags.\n{CALL}", "I use <tool_call> tags."),
        (JSON, f"```json\n{BARE}\n```", ""),
        (JSON, f"I will look.\n\n{BARE}", "I will look."),
        (JSON, f'<tool_call>{{"type": "function", "function": {BARE}}}</tool_call>', ""),
        (JSON, xml("<parameter=city>\nOslo\n</parameter>\n"), ""),
        (XML, CALL, ""),
        (XML, xml('{"city": "Oslo"}'), ""),
        (LLAMA, '{"type": "function", "name": "find_flights", "parameters": {"city": "Oslo"}}', ""),
        (LLAMA, '<function=find_flights>{"city": "Oslo"}</function>', ""),
        (PYTHON, f"I call find_flights(it) now. {python('city=' + repr('Oslo'))}", "I call find_flights(it) now."),
        (GEMMA, '<|tool_call>call:find_flights{"city": "Oslo"}<tool_call|>', ""),
        (GEMMA, "<|tool_call>call:find_flights{city:'Oslo'}<tool_call|>", ""),
        (GPT_OSS, '<|channel|>commentary to=functions.find_flights <|constrain|>json<|message|>{"city": "Oslo"}', ""),
        (GPT_OSS, '<|channel|>commentary to=functions.find_flights json{"city": "Oslo"}', ""),
    ],
)
def test_other_forms(sign, reply, text):
    assert read(sign, reply) == (text, "", ONE)


@pytest.mark.parametrize(
    ("sign", "reply", "city"),
    [
        (JSON, CALL.replace("Oslo", r"Jos\u00e9 \ud83d\ude00\n\\"), "José 😀\n\\"),
        (JSON, CALL.replace("Oslo", r"\d+\.txt"), r"\d+\.txt"),
        (JSON, CALL.replace("Oslo", r"it\'s"), "it's"),
        (PYTHON, python(r"city='a\nb\'c'"), "a\nb'c"),
        (PYTHON, python("city='Hello,\nAnna'"), "Hello,\nAnna"),
        (PYTHON, python("city='print(\"a\\n\")\nend'"), 'print("a\\n")\nend'),
        (PYTHON, python("city='It's here'"), "It's here"),
        (PYTHON, python("city='f('a', end='b') + 1'"), "f('a', end='b') + 1"),
        (PYTHON, python('city="""a "b"\nc"""'), 'a "b"\nc'),
        (XML, xml("<parameter=city>\n\n  a\n\n</parameter>\n"), "\n  a\n"),
        (XML, xml("<parameter=city>\n<parameter=k>v</parameter>\n</parameter>\n"), "<parameter=k>v</parameter>"),
    ],
)
def test_strings(sign, reply, city):
    assert read(sign, reply) == ("", "", [gg.ToolCall("find_flights", {"city": city})])


def test_keys_that_python_does_not_allow():
    (call,) = read(PYTHON, python("from='a', reply-to='b', $top=1"))[2]
    assert call.arguments == {"from": "a", "reply-to": "b", "$top": 1}


@pytest.mark.parametrize(
    ("sign", "reply"),
    [
        (JSON, CALL.replace("find_flights", "launch")),
        (JSON, " Well: " + CALL.replace('"Oslo"', "Oslo") + "\n"),
        (JSON, CALL.replace('"Oslo"', "NaN")),
        (JSON, CALL.replace('"Oslo"', "1e999")),
        (JSON, CALL.replace("Oslo", r"\ud83d")),
        (JSON, CALL.replace("Oslo", r"C:\data\new")),
        (JSON, CALL.replace('{"city": "Oslo"}', "[1]")),
        (JSON, CALL.replace('"Oslo"', '"Oslo", "city": "Lima"')),
        (JSON, CALL.replace('"Oslo"}', '"Oslo"}, "seats": 2')),
        (JSON, CALL.replace('"Oslo"}', '"Oslo"}}, "seats": 2')),
        (JSON, '<tool_call>{"name": "find_flights", "city": "Oslo"}</tool_call>'),
        (JSON, '<tool_call>{"arguments": {"a": ' + "[" * 3000 + "</tool_call>"),
        (JSON, f"For example:\n```json\n{BARE}\n```\nThat is all."),
        (JSON, f"Write `{BARE}` to call it."),
        (PYTHON, python("city=open('x')")),
        (PYTHON, python("'Oslo'")),
        (PYTHON, python("city='Oslo, code='a'")),
        (PYTHON, python("city='Oslo' code='a'")),
        (PYTHON, python("city='Oslo', 'a'")),
        (PYTHON, "Then run\nclock()\nin Python."),
        (XML, "<tool_call><function=clock>stray</function></tool_call>"),
        (XML, xml("<parameter=city>\nOslo\n<parameter=code>\na\n</parameter>\n")),  # code may be part of the city
        (XML, xml("<parameter=code>\na\n</parameter>\nOslo\n</parameter>\n")),
        (XML, xml("<parameter=city>\nOslo\n</parameter>\n" * 2)),
        (XML, "<tool_call>\n<function=find_flights>\n<parameter=city>\nWrite <function=clock></function> and"),
        (GLM, "<tool_call>find_flights<arg_key>city</arg_key><arg_value>a</arg_value><arg_key>code<arg_value>b"),
        (GEMMA, '<|tool_call>call:find_flights{city:<|"|>Oslo,code:<|"|>a<|"|>}<tool_call|>'),
        (LLAMA, '{"answer": 4}'),
        (LLAMA, 'Write {"name": "clock", "parameters": {}}'),
    ],
)
def test_a_call_that_is_in_doubt_stays_text(sign, reply):
    assert read(sign, reply) == (reply, "", [])


def test_a_marker_in_a_broken_call_loses_no_text():
    start = ' to=functions.find_flights<|channel|>commentary<|message|>{"city": "a<|end|>'
    assert "Oslo" in read(GPT_OSS, start + '<|channel|>Oslo", "code', has_ended=False)[0]
    assert "Oslo" in read(GPT_OSS, start + "Oslo<|start|>assistant<|channel|>final<|message|>Done.")[0]


def test_without_tools_a_call_is_text():
    assert read(JSON, CALL, tools={}) == (CALL, "", [])


def test_a_call_that_must_fit_its_schema_and_does_not_is_text():
    reply = BARE.replace('"Oslo"', "5")
    assert read(JSON, reply)[2] and read(JSON, reply, must_fit=True) == (reply, "", [])


VERSION = {"$ref": "#/$defs/Version"}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (VERSION, "3.10", "3.10"),
        ({"anyOf": [VERSION, {"type": "null"}]}, "3.9", "3.9"),
        ({"anyOf": [VERSION, {"type": "null"}]}, "None", None),
        ({"oneOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"allOf": [VERSION]}, "3.9", "3.9"),
        ({"const": "true"}, "true", "true"),
        ({"$ref": "#/properties/other"}, "[1]", "[1]"),
        ({"$ref": "#/$defs/Loop"}, "1", 1),
        ({"type": "string", "nullable": True}, "null", None),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"a"', '"a"'),
        ({"type": ["string", "number"]}, "3.10", "3.10"),
        ({"type": ["string", "number"]}, "3.1", 3.1),
        ({"type": "number"}, "3.10", 3.1),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "[1, {'a': None}]", [1, {"a": None}]),
        ({}, "1e3", "1e3"),
        ({"type": 5, "enum": 5, "anyOf": 5, "$ref": "#/nowhere/0"}, "a", "a"),
    ],
)
def test_the_schema_gives_a_bare_value_its_type(schema, text, value):
    definitions = {"Version": {"type": "string", "enum": ["3.9", "3.10"]}, "Loop": {"$ref": "#/$defs/Loop"}}
    listed = {"properties": {"city": schema, "other": {"type": "string"}}}
    reply = xml(f"<parameter=city>\n{text}\n</parameter>\n")
    for parameters in listed, listed | {"properties": {"other": {"type": "string"}}, "allOf": [listed]}:
        tools = checked_tools([{"name": "find_flights", "parameters": parameters | {"$defs": definitions}}])
        (call,) = read(XML, reply, tools=tools)[2]
        assert call.arguments == {"city": value} and type(call.arguments["city"]) is type(value)


def test_ids_never_repeat():
    ids = [call.id for _ in range(50) for call in parsed(JSON, [CALL * 2])[2]]
    assert len(set(ids)) == 100 and all(re.fullmatch("[a-zA-Z0-9]{9}", one) for one in ids)
