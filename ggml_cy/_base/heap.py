"""Giving freed memory back to the system.

glibc keeps what is freed in each thread's own heap. So a closed model would seem to keep much of its memory, and a
server, whose plans come and go with the lengths of prompts, would seem to grow for thousands of requests.
"""

import ctypes
import sys
import threading
import time

SECONDS_BETWEEN = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
HUGE_PAGE = 2 << 20


def _call_glibc(name: str, *arguments: object) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):  # musl may lack it
        function(*arguments)


def trim_heap() -> None:
    _call_glibc("malloc_trim", ctypes.c_size_t(0))


def keep_heap_small() -> None:
    """For a program with many threads, before it starts them.

    They share one heap, as the others are never fully trimmed. Large blocks stay out of it: they ask for huge pages,
    which would go on filling its gaps after those blocks are freed.
    """
    _call_glibc("mallopt", M_ARENA_MAX, 1)
    _call_glibc("mallopt", M_MMAP_THRESHOLD, HUGE_PAGE)
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 16 * HUGE_PAGE)  # the line above would leave it at 128 kB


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
