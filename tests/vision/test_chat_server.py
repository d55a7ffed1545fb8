"""Pictures in requests to the server."""

import asyncio
import base64
import io
import json
import socket
import threading

import pytest
from oracles import need
from PIL import Image
from serving import serving
from tiny_vision import picture, question, write_smolvlm
from traffic import AWKWARD, CHAT, COMPLETIONS

import ggml_cy as gg
from ggml_cy.models.language import pictures
from ggml_cy.serve import create_app

A = picture(20, 30)
MAX_BODY, MAX_UPLOAD = 200_000, 1_000_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_smolvlm(tmp_path_factory.mktemp("served") / "model")


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "-t", 1, "--max-body-bytes", MAX_BODY, "--max-upload-bytes", MAX_UPLOAD) as server:
        yield server


def part_of(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def request(*parts, role="user"):
    return {"messages": [{"role": role, "content": list(parts)}], "max_tokens": 1}


def test_with_openais_client(server, folder):
    model, messages = gg.load(folder, n_threads=1), request(part_of(A), {"type": "text", "text": "What?"})["messages"]
    options = {"messages": messages, "model": "model", "max_tokens": 5, "temperature": 0, "logprobs": True}
    with need("openai").OpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        for bound in (None, 4):
            expected = model.chat(
                [question(A, "What?")], max_tokens=5, temperature=0, logprobs=0, max_image_tokens=bound
            )
            whole = client.chat.completions.create(**options, n=2, extra_body={"max_image_tokens": bound})
            assert whole.usage.prompt_tokens == expected.n_prompt_tokens
            for choice in whole.choices:
                assert [one.logprob for one in choice.logprobs.content] == [one.logprob for one in expected.logprobs]
        chunks = client.chat.completions.create(**options, stream=True, extra_body={"max_image_tokens": 4})
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text


def bodies_with(url):
    """For each of the other protocols. Those that take bare base64 get what follows the comma, if there is one."""
    data, text = url.rpartition(",")[2], {"type": "text", "text": "What?"}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    ollamas = {"stream": False, "options": {"num_predict": 5, "temperature": 0}}
    parts = [{"type": "input_image", "image_url": url}, text | {"type": "input_text"}]
    return {
        "/v1/responses": {"input": [{"role": "user", "content": parts}], "max_output_tokens": 5, "temperature": 0},
        "/v1/messages": request({"type": "image", "source": source}, text) | {"max_tokens": 5, "temperature": 0},
        "/api/chat": {"messages": [{"role": "user", "content": "What?", "images": [data]}]} | ollamas,
        "/api/generate": {"prompt": "What?", "images": [data]} | ollamas,
    }


def test_the_other_protocols(server, folder, tmp_path):
    photo = picture(300, 300)  # which is over the limit of a body
    expected = gg.load(folder, n_threads=1).chat([question(photo, "What?")], max_tokens=5, temperature=0)
    for route, body in bodies_with(part_of(photo)["image_url"]["url"]).items():
        status, answer = server.ask(route, body)
        usage = answer.get("usage", {})
        n_prompt = answer.get("prompt_eval_count") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
        assert (status, n_prompt) == (200, expected.n_prompt_tokens) and json.dumps(expected.text) in json.dumps(answer)
    assert "vision" in server.ask("/api/show", {})[1]["capabilities"]
    Image.fromarray(A).save(path := tmp_path / "a.png")
    for name in str(path), path.as_uri():
        assert {server.ask(route, body)[0] for route, body in bodies_with(name).items()} == {400}


def test_no_shape_of_part_opens_a_path_or_a_url(server, tmp_path):
    """The file is a sound picture, so a request that opened it would succeed."""
    Image.fromarray(A).save(path := tmp_path / "a.png")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name in (str(path), path.as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/a.png", f"data:{path}"):
            parts = [
                {"type": kind, key: value}
                for kind in ("image", "image_url", "input_image", "file")
                for key in ("image", "path", "url", "image_url")
                for value in (name, {"url": name}, [name])
            ]
            bodies = [request(part) for part in parts]
            bodies += [request({"type": "image", "image": name}, role=role) for role in ("system", "tool", "assistant")]
            bodies += [
                {"messages": [{"role": "assistant", "refusal": [{"type": "image", "image": name}]}, question("Hi")]},
                {"messages": [{"role": "user", "content": "Hi", "images": [name]}]},
                {"messages": [request({"type": "image", "image": name})["messages"]]},
            ]
            for body in bodies:
                assert server.ask(CHAT, body | {"max_tokens": 1})[0] == 400, body
        assert server.ask(COMPLETIONS, {"prompt": request({"type": "image", "image": str(path)})["messages"]})[0] == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    answers = [server.ask(CHAT, request({"type": "image", "path": str(one)})) for one in (path, tmp_path / "absent")]
    assert answers[0] == answers[1]  # nor does it tell which files exist


def test_a_bad_picture_fails_only_its_request(server):
    status, answer = server.ask(CHAT, request(part_of(A), {"type": "image_url", "image_url": "data:;base64,AAAA"}))
    assert status == 400 and "messages[0].content[1]: the file is not an image" in answer["error"]["message"]
    for value in AWKWARD:
        for part in {"image_url": value}, {"image_url": {"url": value}}, {"type": "image", "image": value}:
            assert server.ask(CHAT, request({"type": "image_url"} | part))[0] == 400
    assert server.ask(CHAT, request(part_of(A)))[0] == 200


def test_only_pictures_may_pass_the_limit_of_a_body(server):
    photo = part_of(picture(300, 300))
    assert MAX_BODY < len(json.dumps(photo)) < MAX_UPLOAD / 2
    assert server.ask(CHAT, request(photo, photo))[0] == 200
    assert server.ask(CHAT, request(photo) | {"user": "a" * MAX_BODY})[0] == 413
    assert server.ask(CHAT, iter([]), {"Content-Length": MAX_UPLOAD + 1})[0] == 413


def test_pictures_are_read_off_the_event_loop(folder, monkeypatch):
    threads, decode = [], pictures._decoded
    monkeypatch.setattr(pictures, "_decoded", lambda *given: threads.append(threading.get_ident()) or decode(*given))
    httpx = need("httpx")

    async def ask():
        transport = httpx.ASGITransport(create_app({"model": gg.load(folder, n_threads=1)}))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.post(CHAT, json=request(part_of(A)))

    assert asyncio.run(ask()).status_code == 200
    assert threads and threading.get_ident() not in threads
