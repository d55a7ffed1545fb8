"""Each family's reasoning and tool calls are read back from what its own template writes."""

import importlib.util
import random
import re
from pathlib import Path
from typing import Annotated

import pytest
from oracles import missing
from support import saying
from tiny_models import write_llama

import ggml_cy as gg
from ggml_cy.text.chat import ChatTemplate, render
from ggml_cy.text.markup import markup_of
from ggml_cy.text.replies import MessageParser, ReplyParser
from ggml_cy.text.tools import checked_tools


def find_flights(city: str, seats: int = 1, code: str = "", filters: dict | None = None):
    """Finds flights."""


def clock():
    """Tells the time."""


def book(seat: Annotated[str, {"pattern": "^[A-F][0-9]$"}], count: Annotated[int, {"minimum": 1, "maximum": 4}]):
    """Books seats."""


TOOLS = checked_tools([find_flights, clock])
ARGUMENTS = {"city": 'São "Paulo" {x}, <b>', "seats": 2, "code": "007", "filters": {"a": [1.5, True, None, "s"]}}
CALLS = [gg.ToolCall("find_flights", ARGUMENTS, "abcdefgh0"), gg.ToolCall("clock", {}, "abcdefgh1")]
QUESTION = [{"role": "user", "content": "Go"}]
END = re.compile(r"(<\|(im_end|eot_id|call|return|eot|tool_response)\|?>|</s>|<turn\|>|<｜end▁of▁sentence｜>).*", re.S)

# The name of a template in TRL, the calls that it can write, and whether it writes reasoning.
FAMILIES = {
    "qwen2_5": (2, False),
    "qwen3": (2, True),
    "qwen3_5_think": (2, True),
    "qwen3_coder": (2, False),
    "qwen3_coder_v2": (2, False),
    "gemma4_v5": (2, True),
    "gemma4_v2": (2, False),
    "gptoss": (1, True),
    "mistral_medium_3_5": (2, True),
    "llama3_1": (1, False),
    "llama3_2": (1, False),
    "lfm2_2_5": (2, True),
    "lfm2_2_5_v3": (2, True),
    "glm4moe": (2, True),
    "glm4_7": (2, True),
    "olmo3_instruct": (2, False),
    "deepseekv3_v4": (2, False),
    "deepseekv3_v5": (2, False),
    "muse_glimmer": (2, True),
}


def template_of(name):
    trl = importlib.util.find_spec("trl") or missing("the trl package")
    return (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def parsed(template, pieces, mode="start", tools=TOOLS):
    markup = markup_of(template)
    parser = (MessageParser if markup.next_message else ReplyParser)(markup, tools, mode)
    text, reasoning, calls = "", "", []
    for i, piece in enumerate(pieces):
        parser = parser.after(piece, i == len(pieces) - 1)
        text, reasoning, calls = text + parser.text, reasoning + parser.reasoning, [*calls, *parser.calls]
    return text, reasoning, calls


def check_every_cut(template, reply, expected, mode="start"):
    assert parsed(template, list(reply), mode) == expected
    for cut in range(len(reply) + 1):
        assert parsed(template, [reply[:cut], reply[cut:]], mode) == expected
        # A reply that ends there has no call that was not made, and is read alike in any pieces.
        short = parsed(template, [reply[:cut]], mode)
        assert short[2] == expected[2][: len(short[2])] and short == parsed(template, [*reply[:cut], ""], mode)


def written(template, tokenizer, message):
    """What the model would generate for a message, and the mode that its prompt leaves it in."""
    chat = ChatTemplate(template, tokenizer)
    variables = {"tools": [{"type": "function", "function": tool} for tool in TOOLS.values()], "eos_token": "</s>"}
    prompt = render(template, messages=QUESTION, add_generation_prompt=True, bos_token="", **variables)
    messages = chat._messages([*QUESTION, {"role": "assistant", **message}])
    whole = render(template, messages=messages, add_generation_prompt=False, bos_token="", **variables)
    start = prompt[prompt.rindex("Go") :]
    return END.sub("", whole[whole.rindex(start) + len(start) :]), chat._mode_after(prompt)


@pytest.mark.parametrize("name", FAMILIES)
def test_what_a_template_writes_is_read_back(name, model):
    template, (n_calls, reasons) = template_of(name), FAMILIES[name]
    reasoning = "Let me < think.\n\nYes." if reasons else ""
    for content, calls in ("", CALLS[:n_calls]), ("It is {late}.\n\n<Yes>", []):
        message = {"content": content, "tool_calls": calls, "reasoning_content": reasoning}
        reply, mode = written(template, model.tokenizer, message)
        check_every_cut(template, reply, (content, reasoning, calls), mode)


ONE = [gg.ToolCall("find_flights", {"city": "Oslo"})]
LISTED = '[{"name": "find_flights", "arguments": {"city": "Oslo"}, "id": "abcdefghi"}]'
CALL = '<tool_call>\n{"name": "find_flights", "arguments": {"city": "Oslo"}}\n</tool_call>'
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"


@pytest.mark.parametrize(
    ("sign", "reply", "text"),
    [
        ("<|tool_call|>", "<|tool_call|>" + LISTED, ""),
        ("[TOOL_CALLS]", "[TOOL_CALLS] " + LISTED, ""),
        ("[ARGS]", 'Wait.[TOOL_CALLS]find_flights[CALL_ID]abcdefghi[ARGS]{"city": "Oslo"}', "Wait."),
        ("<｜tool▁call▁begin｜>", DEEPSEEK.format("find_flights", '{"city": "Oslo"}'), ""),
        ("<tool_call>", CALL.replace('{"city": "Oslo"}', r'"{\"city\": \"Oslo\"}"'), ""),
        ("<tool_call>", f"Before.\n{CALL}\nAfter.", "Before.\nAfter."),
        ("<tool_call>", f"<tool_call>no</tool_call> {CALL}", "<tool_call>no</tool_call>"),
        (
            "<|channel|>analysis",
            '<|channel|>commentary to=functions.find_flights <|constrain|>json<|message|>{"city": "Oslo"}',
            "",
        ),
    ],
)
def test_other_forms(sign, reply, text):
    check_every_cut(sign, reply, (text, "", ONE))


def test_an_argument_may_hold_the_closing_marker():
    expected = [gg.ToolCall("find_flights", {"city": "</tool_call>"})]
    check_every_cut("<tool_call>", CALL.replace("Oslo", "</tool_call>"), ("", "", expected))


@pytest.mark.parametrize(
    ("sign", "reply"),
    [
        ("<tool_call>", CALL.replace("find_flights", "launch")),
        ("<tool_call>", " Well: " + CALL.replace('"Oslo"', "Oslo") + "\n"),
        ("<tool_call>", CALL.replace('"Oslo"', "NaN")),
        ("<tool_call>", CALL.replace('{"city": "Oslo"}', "[1]")),
        ("<tool_call>", CALL.removesuffix("</tool_call>")),
        ("<tool_call>", "<tool_call>" + "[" * 3000 + "</tool_call>"),
        ("<|tool_call_start|>", "<|tool_call_start|>[find_flights(city=open('x'))]<|tool_call_end|>"),
        ("<|tool_call_start|>", "<|tool_call_start|>[find_flights('Oslo')]<|tool_call_end|>"),
        ("<function=", "<tool_call><function=clock>stray</function></tool_call>"),
        ("Environment: ipython", '{"answer": 4}'),
        ("Environment: ipython", 'Write {"name": "clock", "parameters": {}}'),
    ],
)
def test_a_malformed_call_stays_text(sign, reply):
    assert parsed(sign, [reply]) == parsed(sign, list(reply)) == (reply, "", [])


def test_without_tools_a_call_is_text():
    assert parsed("<tool_call>", [CALL], tools={}) == (CALL, "", [])


@pytest.mark.parametrize("name", FAMILIES)
def test_damaged_replies(name, model):
    template, chance = template_of(name), random.Random(name)
    message = {"tool_calls": CALLS[: FAMILIES[name][0]], "reasoning_content": "Hm"}
    reply, mode = written(template, model.tokenizer, message)
    for _ in range(100):
        a, b, c, d = (chance.randrange(len(reply)) for _ in range(4))
        damaged = reply[:a] + reply[c:d][:30] + reply[max(a, b) if b % 2 else a + 1 :]
        assert parsed(template, [damaged], mode) == parsed(template, [*damaged, ""], mode)


MARKER = re.compile(r"<[|/｜]?[a-z_▁]+[|｜]?>|\[/?[A-Z_]+\]|<\|\"\|>")


@pytest.mark.parametrize("as_control_tokens", [False, True])
@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.endswith(("_v2", "3_2"))])
def test_through_a_model(name, as_control_tokens, tmp_path):
    """With random weights, only the grammar can make a call valid."""
    template = template_of(name)
    markers = (
        sorted(set(MARKER.findall(markup_of(template).markers(True) + "<|call|><|return|>")))
        if as_control_tokens
        else []
    )
    model = gg.load(write_llama(tmp_path / "model", template, markers, 8000), quantize="f32", progress=False)
    asked = [{"role": "system", "content": "Tools: find_flights, clock, book"}, *QUESTION]
    n_calls, reasons = FAMILIES[name]
    reasoning = "Hm." if reasons else ""

    reply, _ = written(template, model.tokenizer, {"tool_calls": CALLS[:n_calls], "reasoning_content": reasoning})
    result = model.chat(asked, tools=[find_flights, clock], **saying(model, reply))
    assert (result.text, result.reasoning, list(result.tool_calls)) == ("", reasoning, CALLS[:n_calls])
    model.chat_ids([*asked, result.message, {"role": "tool", "tool_call_id": result.tool_calls[0].id, "content": "5"}])

    closing = markup_of(template).thinking[1] if reasons else ""
    thought = reply[: reply.index(closing) + len(closing)].lstrip("\n") if reasons else ""
    options = saying(model, thought) | {"max_tokens": 200, "temperature": 1, "seed": 1}
    forced = model.chat(asked, tools=[clock, book], tool_choice="book", **options)
    (call,) = forced.tool_calls
    assert re.fullmatch("[A-F][0-9]", call.arguments["seat"]) and 1 <= call.arguments["count"] <= 4
    assert (forced.text, forced.reasoning, forced.finish_reason) == ("", reasoning, "eos")

    chosen = model.chat(asked, choices=["yes", "no"], **options | saying(model, thought) | {"max_tokens": 200})
    assert chosen.parsed in ("yes", "no") and chosen.reasoning == reasoning
    assert model.chat(asked, choices=["yes sir", "no"], prefill="yes ").text == "yes sir"

    strict = {"name": "clock", "strict": True}
    reply, _ = written(template, model.tokenizer, {"content": "It is late.", "reasoning_content": reasoning})
    assert model.chat(asked, tools=[strict], **saying(model, reply)).text == "It is late."
