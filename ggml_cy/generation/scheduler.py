"""The one decoding loop, as threads see it.

There is no thread of its own. A thread that wants a token runs steps for everyone until it has it, while the others
sleep.
"""

import contextlib
import functools
import queue
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import Guarded
from ggml_cy.generation.cache import SequenceCache
from ggml_cy.generation.drafters import DraftModel
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.holdings import live_pages
from ggml_cy.generation.request import Listener, Request, share_turns
from ggml_cy.generation.steps import Steps
from ggml_cy.generation.stored_cache import StoredCache, StoredPrompts

LONGEST_SLEEP = 0.1  # seconds. Ctrl-C may keep a thread from waking the others, and on Windows it ends no sleep


class Stats(NamedTuple):
    """What a scheduler is doing at one moment."""

    n_requests: int  # that run or wait
    n_live_pages: int  # of the cache, that the running ones hold
    n_steps: int  # so far


class Scheduler(Guarded):
    def __init__(
        self,
        engine: Engine,
        parallel: int,
        cache_tokens: int,
        draft_model: DraftModel | None = None,
        stored: StoredPrompts | None = None,
    ) -> None:
        super().__init__()
        self.engine = engine
        self.parallel = parallel
        sizes = engine, cache_tokens, parallel
        self.cache = StoredCache(*sizes, stored) if stored else SequenceCache(*sizes)
        self.steps = Steps(self.cache, parallel, draft_model)  # for the thread that holds the lock
        self.streams_with_spans: set[weakref.ref[Request]] = set()
        self._forget_threads()

    def _forget_threads(self) -> None:
        self.sleepers: set[Listener] = set()  # each wakes a thread
        self.watchers: dict[Listener, Callable[[], bool]] = {}  # those sleepers that wait for no single request
        self.pausers: set[object] = set()  # a token for each thread that waits in `paused`
        self.is_busy = False

    def _after_fork(self) -> None:
        super()._after_fork()
        self._forget_threads()
        for request in self.steps.turns.everyone():
            request.listeners.clear()
            if not (request.is_streamed or request.is_over):  # the thread that waited for it is gone
                request.fail(StateError("the process forked during this call"))

    # ---- Requests

    def submit(self, requests: Iterable[Request]) -> None:
        """Queue requests, or say that they want steps again. It is safe to repeat, from anywhere."""
        self.steps.turns.arrivals.extend(requests)

    def note_stream(self, request: Request) -> None:
        """Its reader may keep it after `close`, and its spans would then keep their encoder's weights."""
        if request.prompt.spans:
            self.streams_with_spans.add(weakref.ref(request, self.streams_with_spans.discard))

    def complete(self, requests: Sequence[Request], advance: Callable[[float], None] | None = None) -> None:
        """Run the requests of one call. If one fails or the caller is interrupted, the rest are cancelled."""
        try:
            share_turns(requests)
            self.submit(requests)
            for request in requests:
                self.wait_for(request)
                if request.error:
                    raise request.error
                if advance:
                    advance(1)
        finally:
            for request in requests:
                request.is_over = True

    def stats(self) -> Stats:
        """It waits for no step."""
        sequences = list(self.cache.live.values())
        n_pages = sum(len(live_pages(sequences, i)) for i in range(len(self.cache.pools)))
        n_requests = sum(not request.is_over for request in self.steps.turns.everyone())
        return Stats(n_requests, n_pages, self.steps.n_steps)

    # ---- Waiting

    def wait_for(self, request: Request) -> None:
        """Queue a request if need be, and return when it is ready."""
        while not request.is_ready():
            self.steps.turns.arrivals.append(request)
            if not self._try_to_drive(request.is_ready):
                self._sleep(request.is_ready, request)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Run steps, or let others, until `is_ready`. Any thread may call that, after each step."""
        while not is_ready():
            if not self._try_to_drive(is_ready):
                self._sleep(is_ready, None)

    def _try_to_drive(self, is_ready: Callable[[], bool]) -> bool:
        try:
            if not self._lock.acquire(blocking=False):
                return False
            self._check_not_busy()
            if self.pausers:
                return False
            self._drive(is_ready)
            return True
        finally:
            # Ctrl-C could strike between taking the lock and noting that, so we simply try.
            try:
                self._lock.release()
            except RuntimeError:
                pass
            else:
                if self.sleepers and not self.pausers:  # who will wake them
                    self._wake_all()

    def _drive(self, is_ready: Callable[[], bool]) -> None:
        try:
            self.is_busy = True
            while not (is_ready() or self.pausers):
                self.steps.step()
                if self.watchers:
                    self._wake_watchers()
        finally:
            self.is_busy = False

    def _check_not_busy(self) -> None:
        if self.is_busy:
            raise StateError("the model was called from within one of its own steps, such as by a signal handler")

    def _sleep(self, is_ready: Callable[[], bool], request: Request | None) -> None:
        """Until the wait is over, or there is no driver."""
        alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        wake = functools.partial(alarms.put, None)
        try:
            self.sleepers.add(wake)
            if request:
                request.listeners.add(wake)
            else:
                self.watchers[wake] = is_ready
            # Only now can we be woken, so we look and try once more.
            if not (is_ready() or self._try_to_drive(is_ready)):
                with contextlib.suppress(queue.Empty):
                    alarms.get(timeout=LONGEST_SLEEP)
        finally:
            self.watchers.pop(wake, None)
            self.sleepers.discard(wake)
            if request:
                request.listeners.discard(wake)

    def _wake_watchers(self) -> None:
        for wake, is_ready in list(self.watchers.items()):
            if is_ready():
                wake()

    def _wake_all(self) -> None:
        for wake in list(self.sleepers):
            wake()

    # ---- Between steps

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No step runs meanwhile. It begins as soon as the current one is over."""
        token = object()
        try:
            self.pausers.add(token)
            with self._lock:
                self.pausers.discard(token)
                self._check_not_busy()
                yield
        finally:
            self.pausers.discard(token)
            self._wake_all()

    def tidy(self) -> None:
        """Retire cancelled requests now, and not at the next step."""
        with self.paused():
            self.steps.tidy()

    def reset(self) -> None:
        """Forget the cached tokens and pictures."""
        with self.paused():
            self.cache.clear()
            self.steps.encodings.clear()

    def close(self) -> None:
        """After the current step, all requests fail with `StateError` and the engine's memory is freed."""
        with self.paused():
            self.steps.close()
            for reference in list(self.streams_with_spans):
                if request := reference():
                    request.prompt.spans = ()
