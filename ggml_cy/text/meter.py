"""The limits on a chat template's time and memory. Passing one raises OverflowError."""

import sys
import time
from collections.abc import Collection, Mapping
from typing import Any

MAX_SECONDS = 2  # of this thread's processor time, for a short conversation
MAX_SECONDS_EVER = 60
MANY_MESSAGES = 400  # which double the time
MAX_VALUE = 1 << 22  # characters in one value, or in the result
MAX_HELD = 1 << 26  # characters in all the values that are in use at one time
MAX_WORK = 1 << 28  # characters that one step may handle, and that all steps together may write out
ITEM_SIZE = 8
OBJECT_SIZE = 64
LONG_TEXT = 256  # characters
LONG_LIST = 32  # items


class Clock:
    """Real templates look through all messages for each one, so the time grows with the square of their number."""

    def __init__(self, n_messages: int = 0) -> None:
        self.seconds = min(MAX_SECONDS * (1 + (n_messages / MANY_MESSAGES) ** 2), MAX_SECONDS_EVER)
        self.deadline: float | None = None  # set by the first step, so that compiling does not count
        self.next_look = 0.0

    def check(self) -> None:
        # Processor time is costly to read, and never runs faster than the wall's.
        if time.monotonic() < self.next_look:
            return
        now = time.thread_time()
        if self.deadline is None:
            self.deadline = now + self.seconds
        if now > self.deadline:
            raise OverflowError(f"it runs for over {self.seconds:.2g} seconds")
        self.next_look = time.monotonic() + self.deadline - now


class Meter:
    """Weighs the values of one run of a template."""

    def __init__(self, clock: Clock, variables: Mapping[str, Any]) -> None:
        self.clock = clock
        self.written = 0
        self.made: dict[int, tuple[Any, int]] = {}  # values that may be in use, and their sizes, by id
        self.held, self.next_sweep = 0, MAX_VALUE
        # Lists and dicts cannot change, so each is weighed once. These are all in `variables`, or in `made`.
        self.known: dict[int, int] = {}
        for given in variables.values():
            if isinstance(given, list):
                for value in (*given, given):
                    self.known[id(value)] = self.size_of(value)

    def _weigh(self, value: Any) -> tuple[int, int, list[Any]]:
        """Its size, how much of that was weighed before, and the large values in the rest."""
        size, n_known, waiting = 0, 0, [value]
        large: list[Any] = []
        while waiting and size + n_known <= MAX_VALUE:
            item = waiting.pop()
            if isinstance(item, str):
                size += len(item)
                if len(item) > LONG_TEXT:
                    large.append(item)
            elif id(item) in self.known:
                n_known += self.known[id(item)]
            elif isinstance(item, int):
                size += item.bit_length() ** 2 // 256  # arithmetic is quadratic
            elif isinstance(item, Collection):
                size += ITEM_SIZE * len(item)
                if size <= MAX_VALUE and not isinstance(item, range):
                    waiting += [*item, *item.values()] if isinstance(item, Mapping) else item
                    if len(item) > LONG_LIST and item is not value:
                        large.append(item)
        if size + n_known > MAX_VALUE:
            raise OverflowError(f"it makes a value of over {MAX_VALUE} characters")
        return size + n_known, n_known, large

    def size_of(self, value: Any) -> int:
        """Roughly the length of its text. What it holds twice counts twice."""
        return self._weigh(value)[0]

    def admit(self, value: Any) -> Any:
        """A value that a step has made."""
        self.clock.check()
        if value is None or isinstance(value, bool) or id(value) in self.known:
            return value
        if isinstance(value, str) and len(value) <= MAX_VALUE:
            self._hold(value, len(value))
            return value
        size, n_known, large = self._weigh(value)
        for part in large:  # which may outlive the whole
            self.admit_part(part)
        if not isinstance(value, range):
            self._hold(value, size - n_known)
            self.known[id(value)] = size
        return value

    def admit_part(self, value: Any) -> Any:
        """A slice, a copy or an item. It is no larger than its source, whose items it shares."""
        self.clock.check()
        self._hold(value, len(value) * (1 if isinstance(value, str) else ITEM_SIZE))
        return value

    def emit(self, value: Any) -> Any:
        """A value that is written out. Jinja collects these, and joins them in one step."""
        self.clock.check()
        self.written += ITEM_SIZE + (len(value) if isinstance(value, str) else self.size_of(value))
        if self.written > MAX_WORK:
            raise OverflowError(f"it writes over {MAX_WORK} characters in all")
        return value

    def check_step(self, subject: Any, arguments: list[Any]) -> None:
        """A number among the arguments may be a count, as in `"ab" * 9` or `text.center(9)`."""
        size = sum(abs(value) if isinstance(value, int) else self.size_of(value) for value in arguments)
        if size > 1 and size * max(1, self.size_of(subject)) > MAX_WORK:
            raise OverflowError("one of its steps is too large")

    def _hold(self, value: Any, size: int) -> None:
        if id(value) not in self.made:
            self.made[id(value)] = value, size + OBJECT_SIZE
            self.held += size + OBJECT_SIZE
            if self.held > self.next_sweep:
                self._sweep()

    def _sweep(self) -> None:
        """Forgets the values that only the meter refers to.

        Many templates build the prompt by `text = text + more`, which makes a great deal and keeps little.
        """
        unused = (object(), 0)
        n_own_references = sys.getrefcount(unused[0])
        for key in [key for key, entry in self.made.items() if sys.getrefcount(entry[0]) <= n_own_references]:
            del self.made[key]
            self.known.pop(key, None)
        self.held = sum(size for _, size in self.made.values())
        if self.held > MAX_HELD:
            raise OverflowError(f"it holds over {MAX_HELD} characters at once")
        self.next_sweep = self.held + max(MAX_VALUE, self.held // 4)
