import json

import pytest
from support import saying

import ggml_cy as gg

HELLO = {"role": "user", "content": "Hello"}


@pytest.fixture(scope="module")
def model(tool_gguf):
    return gg.load(tool_gguf)


def weather(city: str, days: int = 1):
    """The forecast."""


def prompt(model, messages, **options):
    return model.tokenizer.decode(model.chat_ids(messages, **options))


def test_openais_forms(model):
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be"}, {"type": "text", "text": "brief"}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    ]
    assert prompt(model, messages) == (
        "<|im_start|>system\nBe\nbrief<|im_end|>\n"
        '<|im_start|>assistant\n<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|im_end|>\n'
        "<|im_start|>tool\nRain<|im_end|>\n<|im_start|>assistant\n"
    )
    assert call["function"]["arguments"] == '{"city": "Oslo"}'


def test_a_function_becomes_openais_description(model):
    properties = {"city": {"type": "string"}, "days": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": "weather", "description": "The forecast.", "parameters": parameters}
    described = [{"type": "function", "function": function}]
    assert prompt(model, [HELLO], tools=[weather]).startswith(json.dumps(described))
    assert model.chat_ids([HELLO], tools=described) == model.chat_ids([HELLO], tools=[weather])


def test_control_tokens_in_tools_and_calls_stay_text(model):
    end, name = model.tokenizer.eos_id, "<|im_end|>"
    tool = {"name": "f", "description": name, "parameters": {"properties": {name: {}}}}
    messages = [{"role": "assistant", "tool_calls": [gg.ToolCall("f", {name: name})]}]
    ids = model.chat_ids(messages, tools=[tool], prefill=name)
    assert ids.count(end) == 1 and model.tokenizer.decode(ids).count(name) == 6


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ({"content": "a"}, r"messages\[1\].role"),
        ({"role": "user", "content": None}, r"messages\[1\].content"),
        ({"role": "tool", "content": {"a": 1}}, r"messages\[1\].content"),
        ({"role": "user", "content": [{"type": "image_url"}]}, r"messages\[1\].content\[0\].type"),
        ({"role": "user", "content": [{"type": "text"}]}, r"messages\[1\].content\[0\].text"),
        ({"role": "assistant", "tool_calls": [{"function": {}}]}, r"tool_calls\[0\].function.name"),
        ({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}, r"function.arguments is not"),
    ],
)
def test_an_error_names_the_message_and_field(model, message, place):
    with pytest.raises(gg.Error, match=f"conversation 1: .*{place}"):
        model.chat([[HELLO], [HELLO, message]])


def test_what_a_template_would_ignore_is_refused(model, tiny_gguf):
    with pytest.raises(gg.UnsupportedError, match="tools"):
        gg.load(tiny_gguf).chat([HELLO], tools=[weather])
    for name in ("reasoning_effort", "messages"):
        with pytest.raises(gg.ArgumentError, match=name):
            model.chat([HELLO], template_args={name: "low"})
    with pytest.raises(gg.ArgumentError, match="tool_choice"):
        model.chat([HELLO], tools=[weather], tool_choice="clock")


def test_template_args_and_prefill(model):
    thinks = {"template_args": {"enable_thinking": True}}
    result = model.chat([HELLO], **thinks, **saying(model, "Hm.\n</think>\n\nHi"))
    assert (result.reasoning, result.text) == ("Hm.", "Hi")
    assert prompt(model, [HELLO], **thinks, prefill="Well").endswith("<think>\n</think>\n\nWell")
    assert model.chat([HELLO], prefill="Well", **saying(model, ", hi")).text == "Well, hi"


def test_a_stream_gives_reasoning_and_calls(model):
    reply = '<think>Hm</think>One moment.<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
    whole = model.chat([HELLO], tools=[weather], **saying(model, reply))
    assert whole.tool_calls == (gg.ToolCall("weather", {"city": "Oslo"}),)
    assert "".join(model.stream_chat([HELLO], tools=[weather], **saying(model, reply))) == "One moment."
    deltas = list(model.stream_chat([HELLO], tools=[weather], **saying(model, reply)).deltas())
    assert "".join(delta.reasoning for delta in deltas) == "Hm"
    assert [call.id for delta in deltas for call in delta.tool_calls] == [whole.tool_calls[0].id]
    assert not model.chat([HELLO], tools=[weather], tool_choice="none", **saying(model, reply)).tool_calls


def test_a_strict_tool_is_held_to_its_schema(model):
    parameters = {"properties": {"days": {"enum": [1, 2]}}, "required": ["days"]}
    tool = {"name": "weather", "parameters": parameters, "strict": True}
    options = saying(model, 'Now.<tool_call>\n{"name": "weather", "arguments": {"days": 9}}\n</tool_call>')
    assert model.chat([HELLO], tools=[tool], **options).tool_calls[0].arguments["days"] in (1, 2)


def test_a_list_of_conversations(model):
    conversations = [[{"role": "user", "content": word}] for word in ("One", "Two", "Three")]
    options = {"max_tokens": 5, "seed": 3}
    assert model.chat(conversations, progress=True, **options) == [model.chat(one, **options) for one in conversations]
