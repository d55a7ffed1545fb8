"""How recordings share a model: their windows take turns, and one thread can see to several recordings.

The work on a recording is a generator, which yields whatever it must wait for. So a list of recordings needs no
threads, and Ctrl-C reaches all of its work.
"""

import contextlib
import itertools
import queue
import threading
from collections.abc import Generator, Iterable, Sequence
from typing import Protocol, TypeVar

from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import Guarded
from ggml_cy.generation.request import Request
from ggml_cy.generation.scheduler import LONGEST_SLEEP, Scheduler

T = TypeVar("T")


class Search(Protocol):
    """One request or several, for the scheduler to run. Setting `is_over` cancels them."""

    is_over: bool
    error: BaseException | None

    def requests(self) -> Sequence[Request]: ...


class Turn:
    """A window's place in the queue, and then its hold on a page of the cross-attention cache."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.page: int | None = None
        self.search: Search | None = None


Work = Generator[Turn | Search, None, T]


class WindowQueue(Guarded):
    """The `parallel` oldest turns have come. The others wait, and take no memory of the model's."""

    def __init__(self, scheduler: Scheduler, parallel: int) -> None:
        super().__init__()
        self.scheduler, self.parallel = scheduler, parallel
        self.turns: dict[Turn, None] = {}  # any thread may add or remove its own

    def _after_fork(self) -> None:
        super()._after_fork()
        self.turns = dict.fromkeys(self._of_this_thread())

    def _of_this_thread(self) -> list[Turn]:
        return [turn for turn in list(self.turns) if turn.thread == threading.get_ident()]

    def _current(self) -> list[Turn]:
        return list(self.turns)[: self.parallel]

    def take(self) -> Work[Turn]:
        """Waits for a turn, which lasts until `end`, or at most until `run` returns."""
        if len(self._of_this_thread()) >= self.parallel:  # it would wait for itself
            raise StateError("the model was called from within one of its own calls, such as by a signal handler")
        turn = Turn()
        self.turns[turn] = None
        if not self._is_ready(turn):
            yield turn
        return turn

    def free_page(self) -> int:
        """The lowest. Call this with the scheduler paused, for a turn that has come."""
        taken = {turn.page for turn in self._current()}
        return min(page for page in range(self.parallel) if page not in taken)

    def search(self, turn: Turn, search: Search) -> Work[None]:
        """Waits until it is over."""
        turn.search = search
        self.scheduler.submit(search.requests())
        yield search
        self._end_search(turn)
        if search.error:
            raise search.error

    def _end_search(self, turn: Turn) -> None:
        if turn.search is not None:
            turn.search.is_over = True
            self.scheduler.submit(turn.search.requests())  # so that the next step frees their pages
            turn.search = None

    def end(self, turn: Turn) -> None:
        self._end_search(turn)
        self.turns.pop(turn, None)
        for following in self._current():
            if following.page is None:
                following.wakeups.put(None)

    def _is_ready(self, awaited: Turn | Search) -> bool:
        if isinstance(awaited, Turn):
            return awaited in self._current()
        return awaited.is_over

    def _wait_for_any(self, awaited: list[Turn | Search]) -> None:
        def is_any_ready() -> bool:
            return any(self._is_ready(one) for one in awaited)

        turns = [one for one in awaited if isinstance(one, Turn)]
        if len(turns) < len(awaited):
            self.scheduler.wait_until(is_any_ready)
            return
        # There is nothing of ours to compute, so we sleep until a turn ends.
        oldest = next(turn for turn in self._of_this_thread() if turn in turns)
        while not is_any_ready():
            with contextlib.suppress(queue.Empty):
                oldest.wakeups.get(timeout=LONGEST_SLEEP)

    def run(self, works: Iterable[Work[T]], at_once: int = 1) -> list[T]:
        """The result of each. If one raises, or the caller is interrupted, the others are cancelled."""
        unstarted = enumerate(works)
        running: dict[int, Work[T]] = {}
        awaited: dict[int, Turn | Search] = {}
        results: dict[int, T] = {}
        outer_turns = self._of_this_thread()
        try:
            while True:
                running.update(itertools.islice(unstarted, at_once - len(running)))
                if not running:
                    return [results[index] for index in sorted(results)]
                ready = [index for index in running if index not in awaited or self._is_ready(awaited[index])]
                if not ready:
                    self._wait_for_any([awaited[index] for index in running])
                for index in ready:
                    try:
                        awaited[index] = next(running[index])
                    except StopIteration as finished:
                        results[index] = finished.value
                        del running[index]
                        awaited.pop(index, None)
        finally:
            for turn in self._of_this_thread():
                if turn not in outer_turns:
                    self.end(turn)
            for work in running.values():
                work.close()
