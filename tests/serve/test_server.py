import contextlib
import json
import socket

import pytest
from oracles import need
from serving import serving
from systems import ask_to_stop
from tiny_models import write_lora
from traffic import CHAT, COMPLETIONS, PARAMETERS, TOOL, send_many

import ggml_cy as gg
from ggml_cy.serve.app import EXCHANGES

HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"messages": HELLO, "max_tokens": 2}
LONG = {"prompt": "a", "max_tokens": 1900, "ignore_eos": True}


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    return write_lora(tmp_path_factory.mktemp("lora") / "lora.gguf")


@pytest.fixture(scope="module")
def server(tool_gguf, lora):
    with serving(tool_gguf, "--adapter", f"tuned={lora}", "-t", 1) as server:
        yield server


@pytest.fixture(scope="module")
def model(tool_gguf, lora):
    return gg.load(tool_gguf, adapter={"tuned": lora})


@pytest.fixture(scope="module")
def client(server):
    with need("openai").OpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


def test_chat(client, model):
    assert [one.id for one in client.models.list()] == ["tools", "tools:tuned"]
    assert client.models.retrieve("tools:tuned").id == "tools:tuned"
    for name, adapter in ("tools", None), ("tools:tuned", "tuned"):
        expected = [model.chat(HELLO, seed=seed, max_tokens=9, logprobs=2, adapter=adapter) for seed in (4, 5)]
        request = {"model": name, "messages": HELLO, "seed": 4, "n": 2, "max_completion_tokens": 9}
        whole = client.chat.completions.create(**request, logprobs=True, top_logprobs=2)
        for choice, result in zip(whole.choices, expected, strict=True):
            assert (choice.message.content, choice.finish_reason) == (result.text, "length")
            assert [one.logprob for one in choice.logprobs.content] == [one.logprob for one in result.logprobs]
            assert [one.logprob for one in choice.logprobs.content[0].top_logprobs] == [
                *result.logprobs[0].top.values()
            ]
        assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (expected[0].n_prompt_tokens, 18)

        *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
        for index, result in enumerate(expected):
            own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
            assert "".join(choice.delta.content or "" for choice in own) == result.text
            assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", "length")
        assert last.usage.total_tokens == whole.usage.total_tokens and last.choices == []


def test_completions(client, model):
    request = {"model": "tools", "prompt": ["One", "Two"], "temperature": 0, "logprobs": 1, "logit_bias": {"70": 2}}
    request["max_tokens"] = 16
    expected = model.generate(["One", "Two"], temperature=0, max_tokens=16, logit_bias={70: 2})
    whole = client.completions.create(**request)
    assert [choice.text for choice in whole.choices] == [result.text for result in expected]
    assert len(whole.choices[0].logprobs.tokens) == len(whole.choices[0].logprobs.text_offset) == 16
    chunks = [chunk.choices[0] for chunk in client.completions.create(**request, stream=True)]
    assert "".join(choice.text for choice in chunks if choice.index == 1) == expected[1].text


def test_structured_output_and_tools(client):
    class Coin(need("pydantic").BaseModel):
        is_heads: bool

    parsed = client.chat.completions.parse(
        model="tools", messages=HELLO, response_format=Coin, seed=0, extra_body={"prefill": "{"}
    )
    assert type(parsed.choices[0].message.parsed) is Coin

    request = {"model": "tools", "messages": HELLO, "tools": [TOOL], "tool_choice": "required", "temperature": 0}
    request["logit_bias"] = {"3": 50, "2": 100}  # a call at once, with no reasoning, and then the end
    (choice,) = client.chat.completions.create(**request).choices
    with client.chat.completions.stream(**request) as stream:
        (streamed,) = stream.get_final_completion().choices
    for one in (choice, streamed):
        (call,) = one.message.tool_calls
        assert (one.finish_reason, call.function.name) == ("tool_calls", "pick") and not one.message.content
        assert json.loads(call.function.arguments) in ({"n": 1}, {"n": 2})


def test_reasoning(server):
    _, answer = server.ask(
        CHAT, {"messages": HELLO, "max_tokens": 9, "seed": 0, "chat_template_kwargs": {"enable_thinking": True}}
    )
    message = answer["choices"][0]["message"]
    assert message["reasoning_content"] and message["content"] == ""


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("{", 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ("[]", 400, "JSON object"),
        ({}, 400, "messages is missing"),
        (SHORT | {"model": "/etc/hostname"}, 404, "no model"),
        (SHORT | {"typical_p": 0.5}, 400, "'typical_p' is not supported"),
        (SHORT | {"audio": {}}, 400, "'audio' is not supported"),
        (SHORT | {"adapter": "x.gguf"}, 400, "'adapter' is not supported"),
        (SHORT | {"temperature": -1, "stream": True}, 400, "temperature"),
        (SHORT | {"n": 999}, 400, "n must be"),
        ({"messages": [{"role": "user", "content": "a " * 3000}]}, 400, "prompt is too long"),
        (SHORT | {"response_format": {"type": "xml"}}, 400, "response_format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_have_openais_shape(server, body, status, message):
    got, answer = server.ask(CHAT, body)
    assert got == status and message in answer["error"]["message"]
    assert answer["error"].keys() == {"message", "type", "param", "code"}


def test_a_completion_goes_on_to_the_end_of_the_context(server):
    assert server.ask(COMPLETIONS, {"prompt": [5] * 1950, "ignore_eos": True})[1]["usage"]["completion_tokens"] == 51


def test_the_log_has_counts_and_names_but_no_content(server):
    body = {
        "messages": [{"role": "user", "content": "A secret"}],
        "max_tokens": 3,
        "temperature": 0,
        "ignore_eos": True,
    }
    plain = server.ask(CHAT, body)[1]
    for _ in range(2):
        labelled = server.ask(
            f"{CHAT}?secret", body | {"chat_id": "secret", "a\x1b[2J": 1, "store": True, "echo": False}
        )
        assert labelled[1]["choices"] == plain["choices"]
    n_prompt = plain["usage"]["prompt_tokens"]
    assert server.has_logged(
        f"POST {CHAT} 200 .*model=tools prompt_tokens={n_prompt} cached_tokens=[1-9].* generated_tokens=3"
    )
    log = "".join(server.log)
    assert log.count("'chat_id'") == 1 and "secret" not in log and "\x1b" not in log


def test_tokens(server, model):
    text, tokenizer = "Hé <|im_end|>", model.tokenizer
    ids = server.ask("/tokenize", {"content": text})[1]["tokens"]
    assert ids == tokenizer.encode(text, add_special=False)
    assert server.ask("/detokenize", {"tokens": ids})[1] == {"content": text}
    pieces = server.ask("/tokenize", {"content": "Hé", "with_pieces": True, "parse_special": False})[1]["tokens"]
    assert [one["piece"] for one in pieces] == ["H", [0xC3], [0xA9]]
    assert server.ask("/detokenize", {"tokens": [10**6]})[0] == 400
    assert "no tokens for filling" in server.ask(COMPLETIONS, {"prompt": "a", "suffix": "b"})[1]["error"]["message"]


def test_other_routes(server):
    assert server.ask("/health") == (200, {"status": "ok"})
    assert [server.ask(path)[1]["error"]["type"] for path in ("/nothing", CHAT)] == ["invalid_request_error"] * 2
    before = server.metric("generated_tokens_total")
    server.ask(COMPLETIONS, {"prompt": "a", "max_tokens": 7, "ignore_eos": True})
    assert server.comes_to("generated_tokens_total", before + 7)
    families = need("prometheus_client.parser").text_string_to_metric_families(server.ask("/metrics")[1])
    assert {family.type for family in families} == {"counter", "gauge"}


def test_nothing_that_a_request_names_is_opened(server, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(PARAMETERS))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/a", (tmp_path / "schema.json").as_uri()):
            image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
            schema = {"type": "json_schema", "json_schema": {"schema": {"$ref": url}}}
            for change in ({"messages": image}, {"response_format": schema}, {"model": url}):
                assert server.ask(CHAT, SHORT | change)[0] in (400, 404)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_hosts_and_origins_by_default(server):
    for host, status in {
        "localhost:1": 200,
        "[::1]:80": 200,
        "example.test": 403,
        "127.0.0.1.example.test": 403,
    }.items():
        assert server.ask("/v1/models", headers={"Host": host})[0] == status
    assert server.ask(CHAT, SHORT, {"Origin": "https://example.test"})[0] == 403


def test_a_key_and_allowed_names(tiny_gguf, tool_gguf):
    origin, key = "https://app.test", {"Authorization": "Bearer secret"}
    with serving(
        tiny_gguf, tool_gguf, "--api-key", "secret", "--allow-host", "llm.test", "--allow-origin", origin
    ) as server:
        assert server.ask("/health")[0] == 200 and server.ask("/metrics")[0] == 401
        assert server.ask("/v1/models", headers={"Authorization": "Bearer sécret"})[0] == 401
        assert server.ask(CHAT, SHORT | {"model": "tiny"}, key | {"Host": "LLM.test:80", "Origin": origin})[0] == 200
        assert server.ask(CHAT, SHORT, key)[0] == 404 and server.ask(CHAT, SHORT, key | {"Origin": "null"})[0] == 403
        for path in EXCHANGES:  # these bodies have no content type
            assert [server.ask(path, "{}", one)[0] for one in ({}, {"x-api-key": "wrong"})] == [401, 401]
            assert [server.ask(path, "{}", key | {name: "a.test"})[0] for name in ("Host", "Origin")] == [403, 403]
            assert server.ask(path, "{}", {"x-api-key": "secret"})[0] in (400, 404)
        for path in "/", "/api/tags", "/api/ps", "/api/version", "/v1/responses/a":
            assert server.ask(path)[0] == 401
        assert server.ask("/api/tags")[1] == {"error": "the API key is missing or wrong"}
        assert server.ask("/v1/messages", "{}")[1]["error"]["type"] == "authentication_error"
        assert server.comes_to('responses_total{status="403"', 2 * len(EXCHANGES) + 1, key)
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        with contextlib.closing(server.open(CHAT, headers=asking, method="OPTIONS")) as connection:
            assert connection.getresponse().getheader("access-control-allow-origin") == origin


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
def test_limits_and_a_client_that_leaves(tool_gguf, stream):
    with serving(tool_gguf, "--max-requests", 64, "--max-body-bytes", 500, "--parallel", 1) as server:
        assert server.ask(CHAT, " " * 501)[0] == server.ask(CHAT, iter([b" " * 300] * 2))[0] == 413
        with contextlib.closing(server.open(COMPLETIONS, LONG | {"n": 64, "stream": stream})):
            assert server.gets_busy()
            assert server.ask(CHAT, SHORT)[1]["error"]["type"] == "rate_limit_error"
        assert server.comes_to('responses_total{status="499"', 1) and server.comes_to("live_pages", 0)
        assert server.metric("generated_tokens_total") < 64 * 1900 and server.ask(CHAT, SHORT)[0] == 200


@pytest.mark.slow
def test_sigterm_lets_live_requests_finish(tool_gguf):
    with serving(tool_gguf) as server, contextlib.closing(server.open(COMPLETIONS, LONG | {"n": 4})) as connection:
        assert server.gets_busy()
        ask_to_stop(server.process)
        assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 4 * 1900
        assert server.process.wait(60) == 0


def test_mixed_traffic(server):
    outcomes = send_many(server, range(300))
    assert outcomes["sound", 200] > 90 and outcomes["bad", 400] > 50 and outcomes["left", None] > 40


def test_the_models_advice_is_not_masked(tool_gguf, model, tmp_path):
    options = {"max_tokens": 12, "seed": 1}
    (banned,) = model.chat(HELLO, max_tokens=1, temperature=0).tokens
    own = {"top_k": 1, "logit_bias": {banned: -1e9}}
    stop = model.chat(HELLO, **options, **own).text[4:7]
    advice = {"general.sampling.top_k": 1, "general.sampling.stop_strings": [stop]}
    with gg.GGUF(tool_gguf) as file:
        metadata = dict(file.metadata) | advice | {"tokenizer.ggml.suppress_tokens": [banned]}
        gg.write_gguf(tmp_path / "advised.gguf", dict(file.tensors), metadata)
    with serving(tmp_path / "advised.gguf", "-t", 1) as server:
        for fields, expected in [
            ({"top_k": None, "stop": None}, model.chat(HELLO, **options, **own, stop=stop)),
            ({"top_k": 40, "stop": [], "logit_bias": {banned: 0}}, model.chat(HELLO, **options)),
        ]:
            _, answer = server.ask(CHAT, {"messages": HELLO, **options, **fields})
            assert answer["choices"][0]["message"]["content"] == expected.text


def test_an_answer_that_breaks_its_schema(server):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    for is_strict, expected in [(False, 422), (True, 400)]:
        wanted = {"type": "json_schema", "json_schema": {"schema": schema, "strict": is_strict}}
        status, answer = server.ask(CHAT, {"messages": HELLO, "prefill": "[", "response_format": wanted})
        assert status == expected and "uniqueItems" in answer["error"]["message"]
