"""Mixed requests for a server, over all its protocols: sound ones, bad ones, and clients that leave."""

import collections
import contextlib
import copy
import random
from concurrent.futures import ThreadPoolExecutor

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PARAMETERS = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
TOOL = {"type": "function", "function": {"name": "pick", "description": "Picks", "parameters": PARAMETERS}}
CALL = {"id": "a", "type": "function", "function": {"name": "pick", "arguments": '{"n": 1}'}}
TURNS = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "a", "content": "2"}]
AWKWARD = [None, True, -1, 0, 1.5, 10**30, 10**400, float("nan"), "", "x", "\ud800", "\0", [], [[]], [None], ["a"], [1]]
AWKWARD += [{}, {"a": 1}, {"type": []}, {"1": "x"}, {"type": "function"}, "x " * 40_000]
LENGTHS = "max_tokens", "max_output_tokens", "num_predict", "options"  # which a bad request keeps, to stay short


def openais(chance, text, length):
    body = {"max_tokens": length}
    body |= chance.choice([{}, {"n": 2, "seed": 1}, {"stop": ["e"]}, {"logit_bias": {"5": 3}, "presence_penalty": 1}])
    if chance.random() < 0.3:
        return COMPLETIONS, body | {"prompt": chance.choice([text, [text, "a"], [5, 6]]), "logprobs": 2}
    messages = [{"role": "user", "content": chance.choice([text, [{"type": "text", "text": text}]])}]
    extras = [
        {"logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}, "reasoning_effort": "low"},
        {"tools": [TOOL], "tool_choice": chance.choice(["auto", "required"]), "messages": messages + TURNS},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": PARAMETERS}}},
        {"regex": f"[a-z]{{{chance.randrange(1, 999)}}}"},
    ]
    return CHAT, body | {"messages": messages} | chance.choice(extras)


def responses(chance, text, length):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": text}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "a", **CALL["function"]},
        {"type": "function_call_output", "call_id": "a", "output": "2"},
    ]
    tools = [{"type": "function", **TOOL["function"]}, {"type": "custom", "name": "say", "format": {"definition": "a"}}]
    extras = [
        {"instructions": "Be brief.", "reasoning": {"effort": "none", "summary": "auto"}, "metadata": {"a": "b"}},
        {"input": items, "tools": tools, "tool_choice": chance.choice(["auto", {"type": "function", "name": "pick"}])},
        {"text": {"format": {"type": "json_schema", "schema": PARAMETERS}}, "store": False, "top_logprobs": 1},
    ]
    return "/v1/responses", {"input": text, "max_output_tokens": length} | chance.choice(extras)


def anthropics(chance, text, length):
    messages = [{"role": "user", "content": text}]
    turns = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "pick", "input": {"n": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "2", "is_error": True}]},
    ]
    extras = [
        {"system": "Be brief.", "thinking": {"type": "enabled", "budget_tokens": 1024}, "stop_sequences": ["e"]},
        {
            "messages": messages + turns,
            "tools": [{"name": "pick", "input_schema": PARAMETERS}],
            "tool_choice": {"type": "any"},
        },
        {"messages": [*messages, {"role": "assistant", "content": "It is"}], "top_k": 5},
        {"output_config": {"effort": "max", "format": {"type": "json_schema", "schema": PARAMETERS}}},
    ]
    route = "/v1/messages/count_tokens" if chance.random() < 0.2 else "/v1/messages"
    return route, {"messages": messages, "max_tokens": length} | chance.choice(extras)


def ollamas(chance, text, length):
    body = {"options": {"num_predict": length, "seed": 1, "stop": ["e"], "num_ctx": 99}, "keep_alive": "5m"}
    if chance.random() < 0.4:
        return "/api/generate", body | {"prompt": text} | chance.choice(
            [{"raw": True}, {"context": [5]}, {"system": "Hi"}]
        )
    messages = [{"role": "user", "content": text, "images": []}]
    extras = [
        {"think": False, "logprobs": True},
        {"tools": [TOOL], "messages": messages + TURNS},
        {"format": PARAMETERS},
    ]
    return "/api/chat", body | {"messages": messages} | chance.choice(extras)


def others(chance, text, length):
    tokens = ("/tokenize", {"content": text, "with_pieces": True}), ("/detokenize", {"tokens": [5, length]})
    return chance.choice([*tokens, ("/api/show", {})])


def sound_request(chance, length):
    text = f"Tell me about the number {chance.randrange(10 ** chance.randrange(1, 6))}."
    (protocol,) = chance.choices([openais, responses, anthropics, ollamas, others], [3, 2, 2, 2, 1])
    path, body = protocol(chance, text, length)
    return path, copy.deepcopy(body) | {"stream": chance.random() < 0.5}


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


def send_one(server, seed):
    chance = random.Random(seed)
    kind = chance.choice(["sound", "sound", "bad", "bad", "left"])
    path, body = sound_request(chance, 500 if kind == "left" else chance.randrange(1, 24))
    if kind == "left":
        with contextlib.closing(server.open(path, body)) as connection:
            if body["stream"] and chance.random() < 0.7:
                connection.getresponse().read(200)
        return kind, None
    if kind == "bad":
        owner, key = chance.choice([place for place in places_in(body) if place[1] not in LENGTHS])
        owner[key] = chance.choice(AWKWARD)
    status, answer = server.ask(path, body)
    assert status == 200 or (kind == "bad" and 400 <= status < 500 and answer["error"]), (path, body, answer)
    last = answer[-1] if isinstance(answer, list) else answer
    assert kind == "bad" or not (last.get("error") or last.get("type") == "response.failed"), (path, body, last)
    return kind, status


def send_many(server, seeds):
    with ThreadPoolExecutor(16) as pool:
        outcomes = collections.Counter(pool.map(lambda seed: send_one(server, seed), seeds))
    assert server.comes_to("requests", 0) and server.comes_to("live_pages", 0)
    assert server.metric('responses_total{status="5') == 0
    return outcomes
