"""`ggml-cy chat` on real weights."""

import json
import subprocess
import sys

import pytest
from oracles import GRANITE, SMOLLM, hub_model, need

NAME = {"type": "string", "maxLength": 40}
PERSON = {"type": "object", "properties": {"name": NAME, "city": NAME}, "required": ["name", "city"]}
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def answer(model, prompt, *flags):
    need("transformers")  # without the oracles, nothing is downloaded
    command = [sys.executable, "-m", "ggml_cy", "chat", hub_model(model), "-p", prompt, "--temperature", "0", *flags]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout


@pytest.mark.parametrize("model", [SMOLLM, GRANITE])
def test_json_keeps_accents(model, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(PERSON))
    # For these names each token wins by a wide margin. For "José Müller", Granite's is a tie with a wrong escape.
    prompt = "René lives in Montréal. Give the name and the city as JSON."
    assert json.loads(answer(model, prompt, "--schema", path)) == {"name": "René", "city": "Montréal"}


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_two_calls_in_one_turn(choice, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps([{"type": "function", "function": WEATHER}]))
    prompt = "What is the weather in Orléans and in Montréal?"
    lines = answer(GRANITE, prompt, "--tools", path, "--tool-choice", choice).strip().splitlines()
    calls = [json.loads(line) for line in lines]
    assert [call["arguments"] for call in calls] == [{"city": "Orléans"}, {"city": "Montréal"}]
    assert calls[0]["id"] != calls[1]["id"]
