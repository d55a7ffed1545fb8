"""The official clients, with strict validation, against a model that writes what it is told to."""

import contextlib
import json
import threading

import pytest
from oracles import need
from serving import Script, anthropic_client, on_a_thread, openai_client
from traffic import CHAT, PARAMETERS, TOOL

import ggml_cy as gg
from ggml_cy.serve import create_app, exchange, response_store

HELLO = [{"role": "user", "content": "Hello"}]
NOTE = {"type": "object", "properties": {"text": {"type": "string"}}}
TEXT = 'A "long" note,\nwith é in it.'
CALL = f"<tool_call>{json.dumps({'name': 'note', 'arguments': {'text': TEXT}})}</tool_call>"
ALL = f"Hm, well.</think>Noted.{CALL}{CALL}"
FUNCTION = {"name": "note", "parameters": NOTE}
BODIES = {
    CHAT: {"messages": HELLO, "tools": [{"type": "function", "function": FUNCTION}]},
    "/v1/responses": {"input": "Hello", "tools": [{"type": "function", **FUNCTION}]},
    "/v1/messages": {"messages": HELLO, "tools": [{"name": "note", "input_schema": NOTE}], "max_tokens": 200},
    "/api/chat": {"messages": HELLO, "tools": [{"type": "function", "function": FUNCTION}]},
}


@pytest.fixture(scope="module")
def shared_script(tool_gguf):
    return Script(gg.load(tool_gguf, n_threads=1))


@pytest.fixture
def script(shared_script):
    shared_script.reply, shared_script.before_each_token = "Hi", lambda: None
    return shared_script


@pytest.fixture(scope="module")
def server(shared_script):
    with on_a_thread(create_app({"tiny": shared_script.model}, aliases={"claude-*": "tiny", "gpt": "tiny"})) as server:
        yield server


@pytest.fixture(scope="module")
def openai(server):
    with openai_client(server) as client:
        yield client


@pytest.fixture(scope="module")
def anthropic(server):
    with anthropic_client(server) as client:
        yield client


@pytest.fixture(scope="module")
def ollama(server):
    return need("ollama").Client(server.root)


def outline(messages):
    return [
        (one["role"], one["content"], one.get("reasoning_content"), [c["function"] for c in one.get("tool_calls", ())])
        for one in messages
    ]


MADE = {"name": "note", "arguments": {"text": TEXT}}
ROUND_TRIP = [
    ("system", "Be brief.", None, []),
    ("user", "Hello", None, []),
    ("assistant", "Noted.", "Hm, well.", [MADE, MADE]),
    ("tool", "0", None, []),
    ("tool", "1", None, []),
]


def test_chat_streams_the_arguments(openai, script):
    script.reply = ALL
    with openai.chat.completions.stream(model="gpt", reasoning_effort="high", **BODIES[CHAT]) as stream:
        n_pieces = sum(event.type == "tool_calls.function.arguments.delta" for event in stream)
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.message.reasoning_content) == ("Noted.", "Hm, well.")
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == [{"text": TEXT}] * 2
    assert n_pieces > 20 and choice.finish_reason == "tool_calls"
    with openai.chat.completions.stream(model="gpt", parallel_tool_calls=False, **BODIES[CHAT]) as stream:
        assert len(stream.get_final_completion().choices[0].message.tool_calls) == 1


# ---- Responses


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("earlier", ["items", "references", "id"])
def test_responses(openai, script, is_streamed, earlier):
    script.reply = ALL
    options = {"model": "tiny", "instructions": "Be brief.", "reasoning": {"effort": "low", "summary": "auto"}}
    if is_streamed:
        events = list(openai.responses.create(**options, **BODIES["/v1/responses"], stream=True))
        assert [event.sequence_number for event in events] == list(range(len(events)))
        first = events[-1].response
        for i, text in enumerate(["Hm, well." * 2, "Noted.", *(call.arguments for call in first.output[2:])]):
            own = [event.delta for event in events if hasattr(event, "delta") and event.output_index == i]
            assert sorted("".join(own)) == sorted(text) and len(own) > 2
        assert [event.item for event in events if event.type == "response.output_item.done"] == first.output
    else:
        first = openai.responses.create(**options, **BODIES["/v1/responses"])
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    assert first.output[0].summary[0].text == first.output[0].content[0].text == "Hm, well."
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens
    assert openai.responses.retrieve(first.id) == first

    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": str(i)}
        for i, call in enumerate(first.output[2:])
    ]
    request = {
        "items": {"input": HELLO + first.output + results},
        "references": {"input": HELLO + [{"type": "item_reference", "id": item.id} for item in first.output] + results},
        "id": {"input": results, "previous_response_id": first.id},
    }[earlier]
    openai.responses.create(**options, **request, tools=BODIES["/v1/responses"]["tools"], max_output_tokens=1)
    assert outline(script.messages) == ROUND_TRIP


def test_the_store_is_bounded(server, openai, script, monkeypatch):
    def follow(response):
        return server.ask("/v1/responses", {"input": "More", "previous_response_id": response.id, "store": False})

    monkeypatch.setattr(response_store, "MOST_RESPONSES", 2)
    oldest, deleted, kept = (openai.responses.create(model="tiny", input="Hello") for _ in range(3))
    unstored = openai.responses.create(model="tiny", input="Hello", store=False)
    openai.responses.delete(deleted.id)
    assert [follow(one)[0] for one in (oldest, deleted, unstored, kept)] == [404, 404, 404, 200]
    assert follow(oldest)[1]["error"]["code"] == "previous_response_not_found"
    assert server.ask("/v1/responses", {"input": [{"id": oldest.output[0].id}]})[0] == 404
    assert server.ask("/v1/responses", {"input": [{"id": kept.output[0].id}] * 2})[0] == 400
    monkeypatch.setattr(response_store, "MOST_BYTES", 1500)
    large = [openai.responses.create(model="tiny", input="a" * 500) for _ in range(2)]
    assert [follow(one)[0] for one in large] == [404, 200]


def test_groups_of_tools_and_other_kinds(openai, script):
    group = {"type": "namespace", "name": "files", "description": "Files", "tools": [{"type": "function", **FUNCTION}]}
    tools = [{"type": "web_search"}, group, {"type": "custom", "name": "patch"}]
    script.reply = CALL + '<tool_call>{"name": "patch", "arguments": {"input": "+ a"}}</tool_call>'
    with openai.responses.stream(model="tiny", input="Hello", tools=tools) as stream:
        grouped, custom = stream.get_final_response().output
    assert (grouped.name, grouped.namespace, custom.type, custom.input) == ("note", "files", "custom_tool_call", "+ a")
    assert [tool["name"] for tool in script.options["tools"]] == ["patch", "note"]


def test_a_response_with_logprobs_that_is_cut(openai, script):
    script.reply = "Hello there, you"
    response = openai.responses.create(model="tiny", input="Hello", max_output_tokens=3, top_logprobs=2)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    entries = response.output[0].content[0].logprobs
    assert "".join(entry.token for entry in entries) == response.output_text and len(entries[0].top_logprobs) == 2


def test_codex_is_told_of_an_overflow_in_an_event(server, script):
    body = {"input": "a " * 3000, "stream": True}
    assert server.ask("/v1/responses", body)[0] == 400
    events = server.ask("/v1/responses", body, {"User-Agent": "codex_exec/1"})[1]
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"


# ---- Messages


@pytest.mark.parametrize("is_streamed", [False, True])
def test_messages(anthropic, script, is_streamed):
    script.reply = ALL
    system = [{"type": "text", "text": "x-anthropic-billing-header: 1"}, {"type": "text", "text": "Be brief."}]
    options = BODIES["/v1/messages"] | {"model": "claude-any", "system": system, "thinking": {"type": "adaptive"}}
    if is_streamed:
        with anthropic.messages.stream(**options) as stream:
            assert sum(event.type == "input_json" for event in stream) > 20
            first = stream.get_final_message()
    else:
        first = anthropic.messages.create(**options)
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert first.stop_reason == "tool_use"
    counted = anthropic.messages.count_tokens(**{key: one for key, one in options.items() if key != "max_tokens"})
    assert counted.input_tokens == first.usage.input_tokens + first.usage.cache_read_input_tokens

    calls = enumerate(first.content[2:])
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": str(i)} for i, call in calls]
    messages = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    assert anthropic.messages.create(**options | {"messages": messages, "max_tokens": 1}).stop_reason == "max_tokens"
    assert outline(script.messages) == ROUND_TRIP


def test_a_prefill_and_a_stop_sequence(anthropic, script):
    script.reply = " two three four"
    messages = [*HELLO, {"role": "assistant", "content": "One"}]
    answer = anthropic.messages.create(model="tiny", max_tokens=99, messages=messages, stop_sequences=["four", " thr"])
    assert (answer.content[0].text, answer.stop_reason, answer.stop_sequence) == (" two", "stop_sequence", " thr")
    assert script.options["prefill"] == "One"


def test_tokens_are_counted_past_the_context(anthropic):
    long = [{"role": "user", "content": "a " * 3000}]
    assert anthropic.messages.count_tokens(model="tiny", messages=long).input_tokens > 3000
    with pytest.raises(need("anthropic").BadRequestError, match="prompt is too long"):
        anthropic.messages.create(model="tiny", messages=long, max_tokens=1)
    assert [model.id for model in anthropic.models.list()] == ["gpt", "tiny"]


# ---- Ollama


@pytest.mark.parametrize("is_streamed", [False, True])
def test_ollamas_chat(ollama, script, is_streamed):
    script.reply = ALL
    messages, tools = [{"role": "system", "content": "Be brief."}, *HELLO], BODIES["/api/chat"]["tools"]
    answer = ollama.chat("tiny:latest", messages, tools=tools, think=True, stream=is_streamed, options={"num_ctx": 9})
    parts = list(answer) if is_streamed else [answer]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].done_reason == "stop" and parts[-1].eval_count > 20 and parts[-1].eval_duration > 0
    message = {key: "".join(part.message.get(key) or "" for part in parts) for key in ("content", "thinking")}
    message |= {"role": "assistant", "tool_calls": [call for part in parts for call in part.message.tool_calls or ()]}
    results = [{"role": "tool", "tool_name": "note", "content": str(i)} for i in range(2)]
    assert ollama.chat("tiny", [*messages, message, *results], options={"num_predict": 1}).done_reason == "length"
    assert outline(script.messages) == ROUND_TRIP


def test_ollamas_generate(ollama, script):
    model, options = script.model, {"temperature": 0, "num_predict": 5, "repeat_penalty": 1.5}
    ours = {"temperature": 0, "max_tokens": 5, "repetition_penalty": 1.5}
    assert ollama.generate("tiny", "One", raw=True, options=options).response == model.generate("One", **ours).text
    first = ollama.generate("tiny", "Hello", system="Be brief.")
    assert first.response == "Hi" and outline(script.messages) == ROUND_TRIP[:2]
    second = ollama.generate("tiny", "Hello", context=first.context, options=options)
    assert second.response == model.generate([*first.context, *model.chat_ids(HELLO)], **ours).text


def test_ollamas_lists(ollama, server, tool_gguf):
    assert [one.model for one in ollama.list().models] == ["gpt:latest", "tiny:latest"]
    (running,) = ollama.ps().models
    assert (running.size, running.context_length) == (tool_gguf.stat().st_size, 2000)
    shown = ollama.show("gpt")
    assert shown.capabilities == ["completion", "tools", "thinking"] and shown.details.quantization_level == "F32"
    assert shown.modelinfo["llama.context_length"] == 2000
    assert [one.status for one in ollama.pull("tiny", stream=True)] == [ollama.pull("tiny").status] == ["success"]
    with pytest.raises(need("ollama").ResponseError, match="there is no model"):
        ollama.pull("openai-community/gpt2")
    assert server.ask("/api/version")[1] == {"version": "0.24.0"} and server.ask("/", method="HEAD")[0] == 200


# ---- All of them


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": PARAMETERS}}}),
        ("/v1/responses", {"text": {"format": {"type": "json_schema", "name": "n", "schema": PARAMETERS}}}),
        ("/v1/messages", {"output_config": {"format": {"type": "json_schema", "schema": PARAMETERS}}}),
        ("/api/chat", {"format": PARAMETERS, "stream": False}),
    ],
)
def test_structured_output(server, script, route, fields):
    script.reply = '{"n": 2}'
    status, answer = server.ask(route, BODIES[route] | {"tools": None} | fields)
    assert status == 200 and script.options["schema"] == PARAMETERS and r"{\"n\": 2}" in json.dumps(answer)


@pytest.mark.parametrize(
    ("route", "fields", "name"),
    [
        ("/v1/responses", {"background": True}, "background"),
        (
            "/v1/responses",
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "input[0].content[0].type",
        ),
        ("/v1/responses", {"reasoning": {"effort": "some"}}, "effort"),
        ("/v1/messages", {"mcp_servers": [{}]}, "mcp_servers"),
        ("/v1/messages", {"messages": [{"role": "user"}]}, "messages[0].content is missing"),
        ("/api/chat", {"options": {"mirostat": 2}}, "mirostat"),
        ("/api/chat", {"keep_alive": "soon"}, "keep_alive"),
        ("/api/chat", {"format": "xml"}, "format"),
    ],
)
def test_what_cannot_be_given_is_refused_by_name(server, route, fields, name):
    status, answer = server.ask(route, BODIES[route] | fields)
    message = answer["error"] if route == "/api/chat" else answer["error"]["message"]
    assert status == 400 and name in message and (answer.get("type") == "error") == (route == "/v1/messages")


@pytest.mark.parametrize("route", BODIES)
def test_a_call_that_proves_malformed_is_never_made(server, script, route):
    script.reply = '<tool_call>{"name": "note", "arguments": {"text": "a", "text": "b"}}</tool_call>'
    status, whole = server.ask(route, BODIES[route] | {"stream": False})
    assert status == 200 and json.dumps(script.reply) in json.dumps(whole)
    events = server.ask(route, BODIES[route] | {"stream": True})[1]
    if route == "/api/chat":  # whose calls come whole
        assert "".join(event["message"]["content"] for event in events) == script.reply
    else:
        assert "in doubt" in json.dumps(events[-1])


def test_a_call_that_is_cut_off(server, script):
    script.reply = CALL
    n_tokens = len(script.model.tokenizer.encode(CALL)) - 9
    events = server.ask("/v1/responses", BODIES["/v1/responses"] | {"stream": True, "max_output_tokens": n_tokens})[1]
    (call,) = events[-1]["response"]["output"]
    assert events[-1]["type"] == "response.incomplete" and call["status"] == "incomplete"
    chunks = server.ask(CHAT, BODIES[CHAT] | {"stream": True, "max_tokens": n_tokens, "stop": "note"})[1]
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("route", "sign"),
    [
        (CHAT, b": keep-alive"),
        ("/v1/responses", b"event: response.in_progress"),
        ("/v1/messages", b"event: ping"),
        ("/api/chat", b'"content": ""'),
    ],
)
def test_a_stream_that_waits_shows_signs_of_life(server, script, route, sign, monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.01)
    has_seen = threading.Event()
    script.before_each_token = lambda: has_seen.wait(60)
    connection, n_signs = server.open(route, BODIES[route] | {"stream": True}), 0
    for line in connection.getresponse():
        n_signs += sign in line and not has_seen.is_set()
        if n_signs == 3:
            has_seen.set()
    connection.close()
    assert n_signs == 3


def test_deep_nesting_is_no_failure_of_ours(server, script):
    for depth in range(940, 1000, 3):
        body = '{"input": "Hello", "max_output_tokens": 1, "metadata": ' + "[" * depth + "]" * depth + "}"
        with contextlib.closing(server.open("/v1/responses", body)) as connection:
            assert connection.getresponse().status in (200, 400)


def test_a_forced_tool(server, script):
    pick = TOOL["function"]
    script.reply = '<tool_call>{"name": "pick", "arguments": {"n": 2}}</tool_call>'
    body = {
        "input": "Hello",
        "tools": [{"type": "function", **pick}],
        "tool_choice": {"type": "function", "name": "pick"},
    }
    assert server.ask("/v1/responses", body)[1]["output"][0]["arguments"] == '{"n": 2}'
    assert script.options["tool_choice"] == {"function": {"name": "pick"}}
    body = {"messages": HELLO, "tools": [{"name": "pick", "input_schema": PARAMETERS}], "tool_choice": {"type": "any"}}
    assert server.ask("/v1/messages", body)[1]["content"][0]["input"] == {"n": 2}
    assert script.options["tool_choice"] == "required"
