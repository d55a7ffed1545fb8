"""The process around the server: its socket, its log, and how it ends."""

import contextlib
import logging
import logging.handlers
import os
import queue
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ggml_cy._base.checks import checked_count
from ggml_cy.cli.terminal import STOP_SIGNAL
from ggml_cy.media.extras import import_extra

MOST_UNWRITTEN_LINES = 10_000
LAST_SECONDS = 2  # of the time to stop, in which unfinished requests are told so


def listen(host: str, port: int) -> socket.socket:
    address = host, checked_count(port, "--port", 0, 65535)
    listener = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each token leaves at once
    return listener


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A client that has left, or has stopped reading, is reported as if it were our fault."""
    error = record.exc_info[1] if record.exc_info else None
    noise = "socket.send() raised exception.", "ASGI callable returned without completing response."
    return not isinstance(error, ConnectionResetError) and record.msg not in noise


@contextlib.contextmanager
def _logging_on_a_thread(is_quiet: bool) -> Iterator[None]:
    """A terminal or a pipe that is not read must not stop the server. Lines that pile up are dropped."""
    root, lines = logging.getLogger(), queue.Queue[logging.LogRecord]()
    writer, handler = logging.handlers.QueueListener(lines, *root.handlers), logging.handlers.QueueHandler(lines)
    handler.addFilter(lambda record: lines.qsize() < MOST_UNWRITTEN_LINES and _is_worth_logging(record))
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # a bad form is told to its client
    logging.getLogger("ggml_cy.serve").setLevel(logging.WARNING if is_quiet else logging.INFO)
    root.handlers = [handler]
    writer.start()
    try:
        yield
    finally:
        root.handlers = list(writer.handlers)
        writer.stop()


def _after(seconds: float, act: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, act)
    timer.daemon = True
    timer.start()


def run(app: Any, listener: socket.socket, abandon: Callable[[], None], stop_seconds: int, is_quiet: bool) -> None:
    """On a signal, live requests may finish. `abandon` ends those that take too long. A second signal ends it all."""
    uvicorn = import_extra("uvicorn", "serve")
    config = uvicorn.Config(app, log_config=None, log_level="warning", ws="none", server_header=False)
    server = uvicorn.Server(config)
    stop_gently = server.handle_exit

    def on_signal(number: int, frame: FrameType | None) -> None:
        if server.should_exit:
            os._exit(128 + number)
        server.should_exit = True
        if number == signal.SIGINT:  # so that it ends as other commands do
            stop_gently(number, frame)
        _after(stop_seconds - LAST_SECONDS, abandon)
        _after(stop_seconds, lambda: os._exit(1))

    server.handle_exit = on_signal
    signal.signal(STOP_SIGNAL, on_signal)  # for before and after uvicorn's own time
    with _logging_on_a_thread(is_quiet):
        server.run([listener])
