"""A real model calls a tool and uses its result, through each client."""

import asyncio
import dataclasses
import functools
import json
import operator
import os
import subprocess
from pathlib import Path

import pytest
from oracles import GRANITE, hub_model, need, program
from serving import anthropic_client, openai_client, serving

import ggml_cy as gg
from ggml_cy.text.tools import checked_tools

QUESTION = {"role": "user", "content": "What is the weather in Boston?"}


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return json.dumps({"city": city, "celsius": 23, "sky": "foggy"})


TOOL = checked_tools([get_weather])["get_weather"]


@pytest.fixture(scope="module")
def model():
    need("transformers")  # without the oracles, nothing is downloaded
    return gg.load(hub_model(GRANITE), progress=False)


@pytest.fixture(scope="module")
def name():
    return GRANITE


@pytest.fixture(scope="module")
def server(model):
    """It finds the model in the cache."""
    with serving("--alias", f"claude-*={GRANITE}", "--alias", f"local={GRANITE}") as server:
        yield server


def test_python(model):
    first = model.chat([QUESTION], tools=[get_weather], temperature=0)
    (call,) = first.tool_calls
    assert call == gg.ToolCall("get_weather", {"city": "Boston"}) and first.text == ""
    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(**call.arguments)}
    assert "23" in model.chat([QUESTION, first.message, result], tools=[get_weather], temperature=0).text


def test_extraction(model):
    @dataclasses.dataclass
    class Person:
        name: str
        age: int

    question = {"role": "user", "content": "Give the name and age as JSON: Maria is 41 years old."}
    assert model.chat([question], schema=Person, temperature=0).parsed == Person("Maria", 41)


def test_openais_chat(server, name):
    with openai_client(server) as client:
        options = {"model": name, "tools": [{"type": "function", "function": TOOL}], "temperature": 0}
        with client.chat.completions.stream(messages=[QUESTION], **options) as stream:
            n_pieces = sum(event.type == "tool_calls.function.arguments.delta" for event in stream)
            message = stream.get_final_completion().choices[0].message
        (call,) = message.tool_calls
        assert n_pieces > 1
        output = get_weather(**json.loads(call.function.arguments))
        result = {"role": "tool", "tool_call_id": call.id, "content": output}
        chunks = client.chat.completions.create(messages=[QUESTION, message, result], stream=True, **options)
        assert "23" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_openais_responses(server, name):
    with openai_client(server) as client:
        options = {"model": name, "tools": [{"type": "function", **TOOL}], "temperature": 0}
        with client.responses.stream(input=[QUESTION], **options) as stream:
            first = stream.get_final_response()
        (call,) = first.output
        output = get_weather(**json.loads(call.arguments))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        with client.responses.stream(input=[result], previous_response_id=first.id, **options) as stream:
            second = stream.get_final_response()
    assert "23" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_anthropics_messages(server):
    tool = {"name": TOOL["name"], "description": TOOL["description"], "input_schema": TOOL["parameters"]}
    options = {"model": "claude-any", "tools": [tool], "max_tokens": 32000, "extra_body": {"temperature": 0}}
    with anthropic_client(server) as client:
        with client.messages.stream(messages=[QUESTION], **options) as stream:
            first = stream.get_final_message()
        (call,) = first.content
        result = {"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)}
        messages = [QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        with client.messages.stream(messages=messages, **options) as stream:
            assert first.stop_reason == "tool_use" and "23" in "".join(stream.text_stream)


def test_ollamas_chat(server, name):
    client = need("ollama").Client(server.root)
    options = {"tools": [get_weather], "options": {"temperature": 0}, "stream": True}
    (message,) = [part.message for part in client.chat(name, [QUESTION], **options) if part.message.tool_calls]
    result = {"role": "tool", "tool_name": "get_weather"}
    result["content"] = get_weather(**message.tool_calls[0].function.arguments)
    assert "23" in "".join(part.message.content for part in client.chat(name, [QUESTION, message, result], **options))
    assert client.show(name).capabilities == ["completion", "tools", "insert"]


def test_filling_in_the_middle(server, name):
    before, after = "def ", "(a, b):\n    return a * b\n\n\nprint(frobnicate(2, 3))\n"
    body = {"model": name, "prompt": before, "suffix": after, "temperature": 0, "max_tokens": 30}
    (choice,) = server.ask("/v1/completions", body)[1]["choices"]
    assert choice["text"].startswith("frobnicate")  # a name that only the suffix has
    theirs = need("ollama").Client(server.root).generate(name, before, after, options={"temperature": 0})
    assert theirs.response == choice["text"]


def test_openai_agents(server, name):
    agents = need("agents")
    agents.set_tracing_disabled(True)

    async def run():
        async with need("openai").AsyncOpenAI(base_url=server.url, api_key="none") as client:
            agent = agents.Agent(
                "weather",
                model=agents.OpenAIResponsesModel(name, client),
                tools=[agents.function_tool(get_weather)],
                model_settings=agents.ModelSettings(temperature=0),
            )
            result = agents.Runner.run_streamed(agent, QUESTION["content"])
            return [event.name async for event in result.stream_events() if hasattr(event, "name")], result.final_output

    events, answer = asyncio.run(run())
    assert "tool_output" in events and "23" in answer


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_pydantic_ai(server, name, provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url if provider == "openai" else server.root)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "none")
    settings = {
        "temperature": 0,
        "extra_headers": {"anthropic-version": "2023-06-01"},
    }  # later ones have no temperature
    agent = need("pydantic_ai").Agent(f"{provider}:{name}", tools=[get_weather], model_settings=settings)

    async def run():
        async with agent.run_stream(QUESTION["content"]) as result:
            return await result.get_output()

    assert "23" in asyncio.run(run())


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "ollama"])
def test_langchain(server, name, protocol):
    options = {"model": name, "temperature": 0}
    if protocol == "ollama":
        chat = need("langchain_ollama").ChatOllama(base_url=server.root, validate_model_on_init=True, **options)
    elif protocol == "anthropic":
        chat = need("langchain_anthropic").ChatAnthropic(base_url=server.root, api_key="none", **options)
    else:
        options["use_responses_api"] = protocol == "responses"
        chat = need("langchain_openai").ChatOpenAI(base_url=server.url, api_key="none", **options)
    tool = need("langchain_core.tools").tool(get_weather)
    first = functools.reduce(operator.add, chat.bind_tools([tool]).stream([QUESTION]))
    assert first.tool_calls[0]["args"] == {"city": "Boston"}
    messages = [QUESTION, first, tool.invoke(first.tool_calls[0])]
    assert "23" in "".join(chunk.text for chunk in chat.bind_tools([tool]).stream(messages))
    assert "23" in chat.bind_tools([tool]).invoke(messages).text


@pytest.mark.long
def test_codex(server, tmp_path):
    """Its settings keep it from calling anything but this server."""
    config = (Path(__file__).parent / "codex.toml").read_text().replace("http://127.0.0.1:8000/v1", server.url)
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text(config)
    (tmp_path / "empty").mkdir()

    def turn(*arguments):
        command = [program("codex"), "exec", "--skip-git-repo-check", "--json", *arguments]
        options = {"env": os.environ | {"CODEX_HOME": str(home)}, "cwd": tmp_path / "empty", "timeout": 300}
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, **options).stdout
        last = json.loads(output.splitlines()[-1])
        assert last["type"] == "turn.completed", output
        return last["usage"]

    first = turn("Say hello. Use no tools.")
    second = turn("resume", "--last", "Now say goodbye. Use no tools.")
    assert first["input_tokens"] > 5000
    assert second["cached_input_tokens"] - first["cached_input_tokens"] > 5000
