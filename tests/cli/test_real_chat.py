"""`ggml-cy chat` on real weights."""

import json

import pytest
from oracles import GRANITE, SMOLLM, hub_model, need

from ggml_cy.cli import main

NAME = {"type": "string", "maxLength": 40}
PERSON = {"type": "object", "properties": {"name": NAME, "city": NAME}, "required": ["name", "city"]}
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def answer(model, prompt, capsys, *flags):
    need("transformers")  # without the oracles, nothing is downloaded
    assert main(["chat", hub_model(model), "-p", prompt, "--temperature", "0", *map(str, flags)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("model", [SMOLLM, GRANITE])
def test_json_keeps_accents(model, tmp_path, capsys):
    (path := tmp_path / "schema.json").write_text(json.dumps(PERSON))
    prompt = "José Müller lives in São Paulo. Give the name and the city as JSON."
    assert json.loads(answer(model, prompt, capsys, "--schema", path)) == {"name": "José Müller", "city": "São Paulo"}


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_two_calls_in_one_turn(choice, tmp_path, capsys):
    (path := tmp_path / "tools.json").write_text(json.dumps([{"type": "function", "function": WEATHER}]))
    prompt = "What is the weather in Málaga and in Zürich?"
    lines = answer(GRANITE, prompt, capsys, "--tools", path, "--tool-choice", choice).strip().splitlines()
    calls = [json.loads(line) for line in lines]
    assert [call["arguments"] for call in calls] == [{"city": "Málaga"}, {"city": "Zürich"}]
    assert calls[0]["id"] != calls[1]["id"]
