"""Reasoning, stop strings and forced calls, in the markup of published templates."""

import re
from typing import Annotated

import pytest
from oracles import llama_cpp_files
from replies import FAMILIES, QUESTION, clock, find_flights, parsed, read, template_of, trl_templates, written
from support import saying
from tiny_models import write_llama

import ggml_cy as gg
from ggml_cy.text.markup import markup_of
from ggml_cy.text.tools import checked_tools

THOUGHT, ANSWER = "Let me < think.\n\nYes.", "It is {late}.\n\n<Yes>"
CALL = gg.ToolCall("find_flights", {"city": "São Paulo", "seats": 2, "is_direct": True, "cabin": "1.10"})


def test_no_published_template_leaks_reasoning_or_loses_a_call():
    n_thinking = n_calling = 0
    for path in [*llama_cpp_files("models/templates/*.jinja"), *trl_templates("*.jinja")]:
        template = path.read_text("utf-8")
        # TRL's own variants, models of speech and pictures, and templates that need other variables.
        if re.search("training|tts|ASR|idefics|llava|smolvlm|translate|firefunction|command-r-plus", path.name):
            continue
        reply, mode = written(template, ANSWER, reasoning=THOUGHT)
        if THOUGHT in reply:
            text, reasoning, _ = read(template, reply, mode)
            assert (text.strip(), reasoning) == (ANSWER, THOUGHT), path.name
            n_thinking += 1
        if markup_of(template).calls:
            reply, mode = written(template, calls=[CALL], reasoning=THOUGHT)
            if "Paulo" in reply:
                assert parsed(template, [reply], mode)[2] == [CALL], path.name
                n_calling += 1
    assert n_thinking > 60 and n_calling > 80


GEMMA = frozenset(["<|channel>", "<channel|>"])


@pytest.mark.parametrize(
    ("sign", "mode", "reply", "text", "reasoning"),
    [
        ("<think>", "text", "<think>\nHm.\n</think>\n\nFour.", "Four.", "Hm."),
        ("<think>", "reasoning", "<think>\nHm.\n</think>\n\nFour.", "Four.", "Hm."),
        ("<think>", "reasoning", "Hm.</think>Four.\n<think>Yes.</think>\n", "Four.\n", "Hm.\n\nYes."),
        ("<think>", "text", "Four.</think>", "Four.", ""),
        ("<think>", "start", "Use <think> and `</think>` tags.", "Use <think> and `</think>` tags.", ""),
        ("<think>", "start", "```\n<think>\n```", "```\n<think>\n```", ""),
        ("<|channel>thought", "text", "Four. <|channel>thought Hm.<channel|>", "Four. ", "Hm."),
        ("<|channel>thought", "text", "Four.<channel|>", "Four.", ""),
        ("<think><response></response>", "start", "<think>Hm.</think><response>Four.</response>", "Four.", "Hm."),
        ("<|channel|>analysis", "start", "<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>4", "4", "Hm."),
        ("<|channel|>analysis", "start", "<|channel|>final Four.", "Four.", ""),
        ("<|channel|>analysis", "start", "Four.", "Four.", ""),
    ],
)
def test_reasoning_in_unusual_places(sign, mode, reply, text, reasoning):
    for tools in {}, checked_tools([clock]):
        assert read(sign, reply, mode, tools=tools, control_tokens=GEMMA) == (text, reasoning, [])


def test_a_constrained_answer_is_not_searched_for_markup():
    answer = 'a\n<think>b</think>\n<tool_call>{"name": "clock"}</tool_call>'
    assert read("<think><tool_call>", f"<think>Hm.</think>{answer}", is_constrained=True) == (answer, "Hm.", [])


def test_a_constrained_answer_keeps_its_first_space():
    for reply, reasoning in ("<think>Hm.</think>\n\n yes", "Hm."), ("\n yes", ""):
        assert read("<think>", reply, is_constrained=True) == (" yes", reasoning, [])


def test_a_call_ends_open_reasoning_only_if_it_ends_the_reply():
    call, sign = '<tool_call>{"name": "clock"}</tool_call>', "<think><tool_call>"
    assert read(sign, f"Or {call}? No.\n{call}\n{call}\n", "reasoning") == (
        "",
        f"Or {call}? No.",
        [gg.ToolCall("clock", {})] * 2,
    )
    assert read(sign, f"Or {call}</think>No.", "reasoning") == ("No.", f"Or {call}", [])
    assert read(sign, f"Or {call}", "reasoning", has_ended=False) == ("", f"Or {call}", [])


# ---- Through a model


def test_a_stop_string_applies_to_the_answer_alone(tool_gguf):
    model = gg.load(tool_gguf)
    call = '<tool_call>{"name": "find_flights", "arguments": {"city": "END"}}</tool_call>'
    reply = f"END<|im_start|>\n</think>\n\nOne.{call}Two.END{call}"
    options = {"tools": [find_flights], "template_args": {"enable_thinking": True}}
    result = model.chat(QUESTION, stop=["END", "\n\n", "<|im_start|>"], **options, **saying(model, reply))
    assert (result.reasoning, result.text, result.finish_reason) == ("END", "One.Two.", "stop")
    assert result.tool_calls == (gg.ToolCall("find_flights", {"city": "END"}),)
    assert model.chat(QUESTION, stop="\n", prefill="1\n2", **saying(model, "3\n4")).text == "1\n23"


@pytest.mark.parametrize("markers", [["<|tool_call_start|>", "<|tool_call_end|>"], []])
def test_markers_that_only_the_vocabulary_has(markers, tmp_path):
    template = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}assistant: "
    model = gg.load(write_llama(tmp_path / "model", template, markers), quantize="f32", progress=False)
    options = saying(model, "<|tool_call_start|>[clock()]<|tool_call_end|>")
    if markers:
        assert model.chat(QUESTION, tools=[clock], **options).tool_calls == (gg.ToolCall("clock", {}),)
    else:
        with pytest.raises(gg.UnsupportedError, match="no known form"):
            model.chat(QUESTION, tools=[clock], **options)


def book(seat: Annotated[str, {"pattern": "^[A-F][0-9]$"}], count: Annotated[int, {"minimum": 1, "maximum": 4}]):
    """Books seats."""


def pay(count: Annotated[int, {"minimum": 1, "maximum": 4}], is_card: bool = False):
    """Pays."""


MARKER = re.compile(r"<[|/｜]?[a-zA-Z_▁:]+[|｜]?>|\[/?[A-Z_]+\]|<\|\"\|>")


@pytest.mark.parametrize("as_control_tokens", [False, True])
@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.endswith("_v2")])
def test_through_a_model(name, as_control_tokens, tmp_path):
    """With random weights, only the grammar can make a call valid."""
    template, calls = template_of(name), [CALL, gg.ToolCall("clock", {})][: FAMILIES[name]]
    markup = markup_of(template)
    markers = sorted(set(MARKER.findall(markup.markers(True) + "<|call|><|return|><|calls|><|flush|>")))
    folder = write_llama(tmp_path / "model", template, markers if as_control_tokens else [], 16000)
    model = gg.load(folder, quantize="f32", progress=False, n_threads=1)
    asked = [{"role": "system", "content": "Tools: find_flights, clock, book, pay"}, *QUESTION]
    reply, mode = written(template, calls=calls, reasoning="Hm.")
    reasoning = "Hm." if "Hm." in reply else ""
    if mode != markup.mode_after(model.tokenizer.decode(model.chat_ids(asked))):  # the prompt opens an empty thought
        reply = markup.thinking[0][1] + reply
    if not as_control_tokens and "<|end|>" in reply and not markup.call_headers:
        pytest.skip("<|end|> ends this model's text unless its vocabulary has other end tokens")

    # What the family usually writes gets through, whether or not a grammar holds it.
    strict = [tool | {"strict": True} for tool in checked_tools([find_flights, clock]).values()]
    usual = {"tools": [find_flights, clock]}
    for options in usual, usual | {"tool_choice": "required"}, usual | {"choices": ["no"]}, {"tools": strict}:
        result = model.chat(asked, **options, **saying(model, reply))
        assert (result.text.strip(), result.reasoning, list(result.tool_calls)) == ("", reasoning, calls), options
    model.chat_ids([*asked, result.message, {"role": "tool", "tool_call_id": result.tool_calls[0].id, "content": "5"}])

    closing = next((closing for _, closing in markup.thinking if closing in reply), "")
    thought = reply[: reply.index(closing) + len(closing)].lstrip("\n")
    for tool in book, pay:
        options = saying(model, thought or markup.calls.opening) | {"max_tokens": 300, "temperature": 1, "seed": 1}
        forced = model.chat(asked, tools=[clock, tool], tool_choice=tool, **options)
        (call,) = forced.tool_calls
        assert re.fullmatch("[A-F][0-9]", call.arguments.get("seat", "A0")) and 1 <= call.arguments["count"] <= 4
        assert (forced.text, forced.reasoning, forced.finish_reason) == ("", reasoning, "eos")

    chosen = model.chat(asked, choices=["yes", "no"], **saying(model, thought or "y") | {"max_tokens": 300})
    assert chosen.parsed in ("yes", "no") and chosen.reasoning == reasoning
    assert model.chat(asked, choices=["yes sir", "no"], prefill="yes ").text == "yes sir"

    answer = thought + markup.next_message + markup.answer_header + "It is late."
    assert model.chat(asked, tools=strict, **saying(model, answer)).text == "It is late."
