"""Running `ggml-cy serve` on a free port of the loopback address, and talking to it."""

import contextlib
import http.client
import json
import re
import subprocess

from support import soon
from systems import ask_to_stop, start_python


class Server:
    def __init__(self, process, port):
        self.process, self.port, self.url = process, port, f"http://127.0.0.1:{port}/v1"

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
            return response.status, [json.loads(line[6:]) for line in text.split("\n\n") if line.startswith("data: {")]
        return response.status, json.loads(text) if "json" in kind else text

    def metric(self, name):
        return sum(map(float, re.findall(rf"^ggml_cy_{name}\S* (\S+)$", self.ask("/metrics")[1], re.MULTILINE)))

    def comes_to(self, name, value):
        return soon(lambda: self.metric(name) == value)

    def gets_busy(self):
        return soon(lambda: self.metric("requests") > 0)


@contextlib.contextmanager
def serving(*arguments):
    command = ["-m", "ggml_cy", "serve", *arguments, "--port", "0"]
    with start_python(*command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            address = next(line for line in process.stderr if line.startswith("Serving"))
            yield Server(process, int(re.search(r"127\.0\.0\.1:(\d+)", address)[1]))
            ask_to_stop(process)
            status, log = process.wait(60), process.stderr.read()
            assert status == 0 and log == "", log
        finally:
            process.kill()
