"""Mixed requests for a server: sound ones, bad ones, and clients that leave.

For a long soak, on Linux: PYTHONPATH=tests python tests/serve/traffic.py MODEL
"""

import argparse
import collections
import contextlib
import copy
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import serving

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PARAMETERS = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
TOOL = {"type": "function", "function": {"name": "pick", "description": "Picks", "parameters": PARAMETERS}}
CALL = {"id": "a", "type": "function", "function": {"name": "pick", "arguments": '{"n": 1}'}}
TURNS = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "a", "content": "2"}]
AWKWARD = [None, True, -1, 0, 1.5, 10**30, 10**400, float("nan"), "", "x", "\ud800", "\0", [], [[]], [None], ["a"], [1]]
AWKWARD += [{}, {"a": 1}, {"type": []}, {"1": "x"}, {"type": "function"}, "x " * 40_000]


def sound_request(chance):
    text = f"Tell me about the number {chance.randrange(10 ** chance.randrange(1, 6))}."
    body = {"max_tokens": chance.randrange(1, 24), "stream": chance.random() < 0.5}
    body |= chance.choice([{}, {"n": 2, "seed": 1}, {"stop": ["e"]}, {"logit_bias": {"5": 3}, "presence_penalty": 1}])
    if chance.random() < 0.3:
        return COMPLETIONS, body | {"prompt": chance.choice([text, [text, "a"], [5, 6]]), "logprobs": 2}
    messages = [{"role": "user", "content": chance.choice([text, [{"type": "text", "text": text}]])}]
    extras = [
        {"logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}},
        {"tools": [TOOL], "tool_choice": chance.choice(["auto", "required"]), "messages": messages + TURNS},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": PARAMETERS}}},
        {"regex": f"[a-z]{{{chance.randrange(1, 999)}}}"},
    ]
    return CHAT, body | {"messages": messages} | chance.choice(extras)


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


def send_one(server, seed):
    chance = random.Random(seed)
    path, body = copy.deepcopy(sound_request(chance))
    kind = chance.choice(["sound", "sound", "bad", "bad", "left"])
    if kind == "left":
        with contextlib.closing(server.open(path, body | {"max_tokens": 500, "ignore_eos": True})) as connection:
            if body["stream"] and chance.random() < 0.7:
                connection.getresponse().read(200)
        return kind, None
    if kind == "bad":
        owner, key = chance.choice([place for place in places_in(body) if place[1] != "max_tokens"])
        owner[key] = chance.choice(AWKWARD)
    status, answer = server.ask(path, body)
    assert status == 200 or (kind == "bad" and 400 <= status < 500 and answer["error"]["message"]), (body, answer)
    assert kind == "bad" or "error" not in (answer[-1] if body["stream"] else answer)
    return kind, status


def send_many(server, seeds):
    with ThreadPoolExecutor(16) as pool:
        outcomes = collections.Counter(pool.map(lambda seed: send_one(server, seed), seeds))
    assert server.comes_to("requests", 0) and server.comes_to("live_pages", 0)
    assert server.metric('responses_total{status="5') == 0
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one whose template has tools")
    parser.add_argument("--requests", type=int, default=2000)
    options = parser.parse_args()
    with serving(options.model, "--context-length", 1024) as server:
        for start in range(0, options.requests, 250):
            outcomes = send_many(server, range(start, start + 250))
            memory = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
            print(f"{start + 250} requests, {int(memory[1]) / 1024:.0f} MiB: {dict(outcomes)}", flush=True)
