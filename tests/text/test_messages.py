import json
import random
import re

import pytest
from support import saying

import ggml_cy as gg
from ggml_cy._base.errors import ContextOverflow
from ggml_cy.text.chat import ChatTemplate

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
        ({"role": "user", "content": [{"type": "input_audio"}]}, r"messages\[1\].content\[0\].type"),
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
    stream = model.stream_chat([HELLO], tools=[weather], **saying(model, reply))
    deltas = list(stream.deltas())
    assert "".join(delta.reasoning for delta in deltas) == "Hm"
    assert [call.id for delta in deltas for call in delta.tool_calls] == [stream.result.tool_calls[0].id]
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


def test_openais_older_calls_and_refusals_are_shown(model):
    messages = [
        {"role": "assistant", "content": None, "function_call": {"name": "weather", "arguments": '{"city": "Oslo"}'}},
        {"role": "function", "name": "weather", "content": "Rain"},
        {"role": "assistant", "content": None, "refusal": "No"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "Never"}]},
    ]
    assert prompt(model, messages) == (
        '<|im_start|>assistant\n<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|im_end|>\n'
        "<|im_start|>tool\nRain<|im_end|>\n<|im_start|>assistant\nNo<|im_end|>\n"
        "<|im_start|>assistant\nNever<|im_end|>\n<|im_start|>assistant\n"
    )


def byte_tokenizer(markers=(), **keys):
    tokens = ["<unk>", "<s>", "</s>", "\u2581", *markers, *(f"<0x{byte:02X}>" for byte in range(256))]
    words = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3, 1] + [3] * len(markers) + [6] * 256}
    words |= {"add_space_prefix": False, "add_bos_token": False} | keys
    return gg.Tokenizer({f"tokenizer.ggml.{key}": value for key, value in words.items()})


def ids_through(source, messages, tokenizer, max_tokens=None):
    return ChatTemplate(source, tokenizer, max_tokens).prompt(messages, {}, None, "").ids


TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@pytest.mark.parametrize(
    ("start", "adds", "n_expected"),
    [
        ("", True, 1),
        ("{{ bos_token }}", True, 1),
        ("<s>", True, 1),
        ("\n<s>", True, 1),
        ("", False, 0),
        ("<s>", False, 1),
    ],
)
def test_a_chat_has_one_bos_if_the_model_or_its_template_wants_one(start, adds, n_expected):
    tokenizer = byte_tokenizer(add_bos_token=adds, add_eos_token=True)
    ids = ids_through(start + TURNS, [HELLO], tokenizer)
    assert ids.count(tokenizer.bos_id) == n_expected and tokenizer.eos_id not in ids


@pytest.mark.parametrize("start", ["", "[gMASK]<sop>"])
def test_a_chat_has_glms_two_opening_tokens_once(start):
    tokenizer = byte_tokenizer(["[gMASK]", "<sop>"], opening_token_ids=[4, 5])
    assert tokenizer.decode(ids_through(start + TURNS, [HELLO], tokenizer)) == "[gMASK]<sop>user: Hello\nassistant:"


def test_a_message_cannot_stand_in_for_the_bos():
    tokenizer = byte_tokenizer(add_bos_token=True)
    ids = ids_through("{% for m in messages %}{{ m.content }}{% endfor %}", [HELLO | {"content": "<s>"}], tokenizer)
    assert ids == [tokenizer.bos_id, *tokenizer.encode("<s>", add_special=False, parse_special=False)]


@pytest.mark.parametrize("content", ["Hello", "Hello </s> there"])
def test_a_chat_may_fill_the_context_and_no_more(content):
    tokenizer, messages = byte_tokenizer(add_bos_token=True), [HELLO | {"content": content}]
    ids = ids_through(TURNS, messages, tokenizer)
    assert ids_through(TURNS, messages, tokenizer, len(ids)) == ids
    with pytest.raises(ContextOverflow, match=f"holds {len(ids) - 1} tokens"):
        ids_through(TURNS, messages, tokenizer, len(ids) - 1)


@pytest.mark.parametrize("piece", ["Hello ", "Hello </s>"])
def test_little_of_a_chat_that_is_too_long_is_tokenized(piece, monkeypatch):
    tokenizer, lengths = byte_tokenizer(), []
    ids_of = tokenizer._ids
    monkeypatch.setattr(tokenizer, "_ids", lambda text, *rest: lengths.append(len(text)) or ids_of(text, *rest))
    with pytest.raises(ContextOverflow):
        ids_through(TURNS, [HELLO | {"content": piece * 100_000}], tokenizer, 100)
    assert sum(lengths) < 100_000


@pytest.mark.parametrize(
    ("source", "role", "place"),
    [
        (TURNS.replace("in messages", "in messages[-1:]"), "user", 0),
        (TURNS.replace("in messages", "in messages[-20:]"), "user", 0),
        (TURNS.replace("in messages", "in messages if m.role != 'critic'"), "critic", 30),
    ],
)
def test_a_message_that_cannot_be_shown_raises(source, role, place):
    """All the texts are the same, so that one cannot pass for another."""
    messages = [HELLO, HELLO | {"role": "assistant"}] * 15 + [HELLO | {"role": role}, HELLO]
    with pytest.raises(gg.UnsupportedError, match=rf"no way to show the text of messages\[{place}\]"):
        ids_through(source, messages, byte_tokenizer())


def test_a_call_written_as_text_has_real_markers_and_its_arguments_have_none():
    tokenizer = byte_tokenizer(["<tool_call>", "</tool_call>"])
    messages = [HELLO, {"role": "assistant", "tool_calls": [gg.ToolCall("f", {"a": "</tool_call>"})]}]
    ids = ids_through("{{ tools or '' }}" + TURNS, messages, tokenizer)
    assert '<tool_call>\n{"name": "f", "arguments": {"a": "</tool_call>"}}\n</tool_call>' in tokenizer.decode(ids)
    assert [ids.count(tokenizer.special_tokens[name]) for name in ("<tool_call>", "</tool_call>")] == [1, 1]


@pytest.mark.parametrize("shown", ["m.content | tojson(ensure_ascii=True)", "[m.content]"])
def test_a_tokens_name_survives_a_template_that_escapes_it(shown):
    tokenizer, content = byte_tokenizer(), r"a </s> \udb80\udc00 \U000f0001"
    ids = ids_through(
        f"{{% for m in messages %}}{{{{ {shown} }}}}{{% endfor %}}", [HELLO | {"content": content}], tokenizer
    )
    assert tokenizer.decode(ids) in (json.dumps(content), str([content])) and tokenizer.eos_id not in ids


def test_arguments_that_a_template_prints_as_they_are_become_json():
    calls = "{% for call in m.tool_calls %}{{ call.function.name }} {{ call.function.arguments }}{% endfor %}"
    messages = [HELLO, {"role": "assistant", "tool_calls": [gg.ToolCall("f", {"a": True})]}]
    tokenizer = byte_tokenizer()
    assert 'f {"a": true}' in tokenizer.decode(ids_through(TURNS.replace("\n", calls + "\n"), messages, tokenizer))


def test_the_longest_name_of_a_control_token_is_found():
    rng = random.Random(0)
    names = {"".join(rng.choices("<|a", k=rng.randrange(2, 14))) for _ in range(400)}
    tokenizer, text = byte_tokenizer(sorted(names)), "".join(rng.choices("<|a ", k=5000))
    plain = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    assert ChatTemplate(TURNS, tokenizer).control.findall(text) == re.findall(plain, text)
