"""Giving freed memory back to the system.

glibc keeps what is freed in each thread's own heap. So a closed model would seem to keep much of its memory, and a
server, whose plans come and go with the lengths of prompts, would seem to grow for thousands of requests.
"""

import ctypes
import sys
import threading
import time

SECONDS_BETWEEN = 1
M_ARENA_MAX = -8


def _call_glibc(name: str, *arguments: object) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):  # musl may lack it
        function(*arguments)


def trim_heap() -> None:
    _call_glibc("malloc_trim", ctypes.c_size_t(0))


def share_one_heap() -> None:
    """For a program with many threads, before it starts them. The heaps of other threads are never fully trimmed."""
    _call_glibc("mallopt", M_ARENA_MAX, 1)


class HeapTrimmer:
    """On a thread of its own, as a large heap takes a while."""

    def __init__(self) -> None:
        self._due = 0.0

    def trim_soon(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + SECONDS_BETWEEN
            timer = threading.Timer(SECONDS_BETWEEN, trim_heap)
            timer.daemon = True
            timer.start()
