"""No client holds up another, or the server's end."""

import contextlib
import json
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import Script, on_a_thread, serving
from speech import write_random_whisper
from support import soon
from systems import ask_to_stop
from test_other_models import form
from traffic import CHAT, COMPLETIONS

import ggml_cy as gg
from ggml_cy.serve import create_app, exchange, records

SHORT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
ENDLESS = {"prompt": "a", "ignore_eos": True, "n": 128, "stream": True}


def half_a_request(server, route=CHAT):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 80000\r\n\r\n{{".encode())
    return client


def test_a_body_has_a_place_from_its_first_byte_and_a_time_limit(model, monkeypatch):
    with on_a_thread(create_app({"tiny": model}, max_requests=2)) as server:
        with half_a_request(server), half_a_request(server, "/api/chat"):
            assert soon(lambda: server.ask(CHAT, SHORT)[0] == 429)
        assert soon(lambda: server.ask(CHAT, SHORT)[0] == 200)
        monkeypatch.setattr(exchange, "BODY_SECONDS", 0.2)
        with half_a_request(server) as silent, half_a_request(server) as dripping:
            dripping.settimeout(0.05)
            answer = b""
            while not answer:
                with contextlib.suppress(TimeoutError):
                    dripping.sendall(b" ")
                    answer = dripping.recv(12)
            assert answer == silent.recv(12) == b"HTTP/1.1 408"
        assert server.comes_to('responses_total{status="408"', 2)


def test_a_full_queue_holds_up_no_other_model(model, tiny_gguf):
    script, may_go = Script(gg.load(tiny_gguf, n_threads=1)), threading.Event()
    script.before_each_token = lambda: may_go.wait(60)
    app = create_app({"busy": script.model, "idle": model}, max_requests=40)
    with on_a_thread(app) as server, ThreadPoolExecutor(40) as pool:
        waiting = [pool.submit(server.ask, CHAT, SHORT | {"model": "busy"}) for _ in range(40)]
        try:
            assert server.comes_to("requests", 40)
            assert [server.ask(CHAT, SHORT | {"model": name})[0] for name in ("busy", "idle")] == [429, 200]
        finally:
            may_go.set()
        assert {one.result()[0] for one in waiting} == {200}


@pytest.mark.slow
def test_a_stream_that_is_not_read_loses_its_place(tool_gguf, monkeypatch):
    monkeypatch.setattr(exchange, "READER_SECONDS", 0.2)
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.2)
    app, body = create_app({"tiny": gg.load(tool_gguf, n_threads=1)}), ENDLESS | {"logprobs": 20}
    with on_a_thread(app) as server, contextlib.closing(server.open(COMPLETIONS, body)):
        assert server.comes_to(f'responses_total{{status="{records.CLIENT_LEFT}"', 1)
        assert server.comes_to("requests", 0)


@pytest.mark.slow
def test_the_end_comes_in_time(tool_gguf):
    with serving(tool_gguf, "--stop-seconds", 8, "--parallel", 1, expected_errors=" 503 ") as server:
        with half_a_request(server) as stalled, contextlib.closing(server.open(COMPLETIONS, ENDLESS)) as running:
            assert server.gets_busy()
            ask_to_stop(server.process)
            last = running.getresponse().read().splitlines()[-2]
            assert json.loads(last[6:])["error"]["message"] == "the server is stopping"
            assert stalled.recv(12) == b"HTTP/1.1 503"
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_a_second_signal_ends_it_at_once(tiny_gguf):
    status = 128 + (signal.SIGBREAK if sys.platform == "win32" else signal.SIGTERM)
    with serving(tiny_gguf, "--stop-seconds", 999, status=status) as server, half_a_request(server):
        assert server.ask("/health")[0] == 200
        assert soon(lambda: ask_to_stop(server.process) or server.process.poll() is not None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_a_full_disk(tmp_path):
    import resource

    with serving(write_random_whisper(tmp_path / "speech"), expected_errors="cannot be kept| 507 ") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        status, answer = server.ask("/v1/audio/transcriptions", *form(bytes(1_100_000)))
        assert status == 507 and "disk" in answer["error"]["message"]
        assert server.comes_to('responses_total{status="507"', 1)
