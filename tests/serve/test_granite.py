"""A real model calls a tool and uses its result, through each client."""

import dataclasses
import json

import pytest
from oracles import GRANITE, hub_model, need
from serving import serving

import ggml_cy as gg
from ggml_cy.text.tools import checked_tools

QUESTION = {"role": "user", "content": "What is the weather in Boston?"}


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return json.dumps({"city": city, "celsius": 23, "sky": "foggy"})


@pytest.fixture(scope="module")
def model():
    need("transformers")  # without the oracles, nothing is downloaded
    return gg.load(hub_model(GRANITE), progress=False)


@pytest.fixture(scope="module")
def server(model):
    with serving(model.path) as server:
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


def test_the_openai_client(server):
    with need("openai").OpenAI(base_url=server.url, api_key="none") as client:
        tools = [{"type": "function", "function": checked_tools([get_weather])["get_weather"]}]
        options = {"model": client.models.list().data[0].id, "tools": tools, "temperature": 0}
        message = client.chat.completions.create(messages=[QUESTION], **options).choices[0].message
        (call,) = message.tool_calls
        result = {
            "role": "tool",
            "tool_call_id": call.id,
            "content": get_weather(**json.loads(call.function.arguments)),
        }
        chunks = client.chat.completions.create(messages=[QUESTION, message, result], stream=True, **options)
        assert "23" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@pytest.mark.parametrize("streaming", [False, True])
def test_langchain(server, streaming):
    name = server.ask("/v1/models")[1]["data"][0]["id"]
    chat = need("langchain_openai").ChatOpenAI(
        model=name, base_url=server.url, api_key="none", temperature=0, streaming=streaming
    )
    tool = need("langchain_core.tools").tool(get_weather)
    first = chat.bind_tools([tool]).invoke([QUESTION])
    assert first.tool_calls[0]["args"] == {"city": "Boston"}
    assert "23" in chat.bind_tools([tool]).invoke([QUESTION, first, tool.invoke(first.tool_calls[0])]).content
