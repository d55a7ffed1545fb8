"""Giving freed memory back to the system.

Plans come and go with the lengths of prompts. glibc keeps what they free in each thread's own heap, so a server would
seem to grow for thousands of requests.
"""

import ctypes
import sys
import time

SECONDS_BETWEEN = 1


class HeapTrimmer:
    def __init__(self) -> None:
        self.trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
        self.due = 0.0

    def trim_if_due(self) -> None:
        if self.trim and time.monotonic() >= self.due:
            self.trim(ctypes.c_size_t(0))
            self.due = time.monotonic() + SECONDS_BETWEEN
