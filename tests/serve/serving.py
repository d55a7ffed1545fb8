"""Running `ggml-cy serve` on a free port of the loopback address, and talking to it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import threading

import uvicorn
from oracles import need
from support import saying, soon
from systems import ask_to_stop, start_python

from ggml_cy.text.messages import checked_messages

USUAL = re.compile(r"ggml-cy: ([A-Z]+ /.* [234]\d\d seconds=|the .* has no effect|loaded |closed )")


class Server:
    def __init__(self, process, port):
        self.process, self.port, self.root = process, port, f"http://127.0.0.1:{port}"
        self.url = f"{self.root}/v1"
        self.log = []

    def open(self, path, body=None, headers=(), method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, dict(headers))
        return connection

    def ask(self, *arguments, **options):
        """The status, and the body as JSON, as a list of events or as text."""
        with contextlib.closing(self.open(*arguments, **options)) as connection:
            response = connection.getresponse()
            text, kind = response.read().decode(), response.getheader("content-type", "")
        if "event-stream" in kind:
            return response.status, [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]
        if "ndjson" in kind:
            return response.status, list(map(json.loads, text.splitlines()))
        return response.status, json.loads(text) if "json" in kind else text

    def metric(self, name, headers=()):
        text = self.ask("/metrics", headers=headers)[1]
        return sum(map(float, re.findall(rf"^ggml_cy_{name}\S* (\S+)$", text, re.MULTILINE)))

    def comes_to(self, name, value, headers=()):
        return soon(lambda: self.metric(name, headers) == value)

    def gets_busy(self):
        return soon(lambda: self.metric("requests") > 0)

    def has_logged(self, pattern):
        return soon(lambda: any(re.search(pattern, line) for line in self.log))


@contextlib.contextmanager
def serving(*arguments, status=0, expected_errors="(?!)"):
    command = ["-m", "ggml_cy", "serve", *arguments, "--port", "0"]
    with start_python(*command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            address = next(line for line in process.stderr if line.startswith("Serving"))
            server = Server(process, int(re.search(r"127\.0\.0\.1:(\d+)", address)[1]))
            reader = threading.Thread(target=server.log.extend, args=(process.stderr,))
            reader.start()
            yield server
            ask_to_stop(process)
            assert process.wait(60) == status
            reader.join()
            unusual = [line for line in server.log if not (USUAL.match(line) or re.search(expected_errors, line))]
            assert not unusual, "".join(unusual)
        finally:
            process.kill()


@contextlib.contextmanager
def on_a_thread(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Server(None, listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


def openai_client(server):
    return need("openai").OpenAI(base_url=server.url, api_key="none", max_retries=0, _strict_response_validation=True)


def anthropic_client(server):
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    return need("anthropic").Anthropic(base_url=server.root, **options)


class Script:
    """Has a model write `reply` in each chat, and keeps the `messages` and `options` of the last."""

    def __init__(self, model):
        self.model, self.reply, self.start = model, "Hi", model.astream_chat
        self.before_each_token = lambda: None
        model.astream_chat = self

    def _wait(self, tokens, logits):
        self.before_each_token()
        return logits

    def __call__(self, messages, **options):
        self.messages, self.options = checked_messages(messages), options
        processors = [*saying(self.model, self.reply)["logits_processors"], self._wait]
        return self.start(messages, **options, logits_processors=processors)
