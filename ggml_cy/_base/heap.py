"""Giving freed memory back to the system.

glibc keeps what is freed in each thread's own heap. So a closed model would seem to keep much of its memory, and a
server, whose plans come and go with the lengths of prompts, would seem to grow for thousands of requests.
"""

import ctypes
import sys
import threading
import time

SECONDS_BETWEEN = 1


def trim_heap() -> None:
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):  # musl has none
        trim(ctypes.c_size_t(0))


class HeapTrimmer:
    """On a thread of its own, as a large heap takes a while."""

    def __init__(self) -> None:
        self.due = 0.0

    def trim_if_due(self) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + SECONDS_BETWEEN
            threading.Thread(target=trim_heap).start()
