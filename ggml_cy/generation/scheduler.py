"""Continuous batching: the one loop that decides what each step computes.

There is no thread of its own. A thread that wants a token runs steps for everyone until it has it, while the others
sleep.
"""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ggml_cy._base.errors import AllocationError, Error, StateError
from ggml_cy._base.locks import Guarded
from ggml_cy.generation.cache import NO_PAGE, SMALLEST_SAVING, CachedSequence, SequenceCache, common_prefix
from ggml_cy.generation.drafters import DraftModel
from ggml_cy.generation.engine import Engine, Logits, closed_error
from ggml_cy.generation.request import Request
from ggml_cy.generation.speculation import Speculator

CHUNK = 512  # tokens in a step
SHORT_CHUNK = 128  # while others wait for their next token, or when every token's logits are wanted
LONGEST_SLEEP = 0.1  # seconds. Ctrl-C may keep a thread from waking the others, and on Windows it ends no sleep

Batch = list[tuple[Request, int, list[int]]]  # with the number of tokens of each, and the last ones if they are guesses


def fair_shares(demands: Sequence[int], budget: int) -> list[int]:
    """Small demands are met in full, and the large ones split the rest. Everyone gets at least one."""
    shares = list(demands)
    if sum(demands) > budget:
        for n_served, i in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
            shares[i] = min(demands[i], max(budget // (len(demands) - n_served), 1))
            budget -= shares[i]
    return shares


class Stats(NamedTuple):
    """What a scheduler is doing at one moment."""

    n_requests: int  # that run or wait
    n_live_pages: int  # of the cache, that the running ones hold
    n_steps: int  # so far


class _Until(Request):
    def __init__(self, is_ready: Callable[[], bool]) -> None:
        super().__init__(())
        self.is_over, self._is_ready = True, is_ready

    def is_ready(self) -> bool:
        return self._is_ready()

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        """It has no tokens, and so gets no logits."""


class Scheduler(Guarded):
    def __init__(self, engine: Engine, parallel: int, cache_tokens: int, draft_model: DraftModel | None = None) -> None:
        super().__init__()
        self.engine = engine
        self.parallel = parallel
        self.cache = SequenceCache(engine, cache_tokens, self.parallel)
        self.speculator = Speculator(draft_model)
        self.n_steps = 0
        # Any thread may add to these two. All else belongs to the one that holds the lock.
        self.requests: dict[Request, None] = {}  # in order of arrival
        self.sleepers: set[Request] = set()
        self.pausers: set[object] = set()
        self.is_busy = self.is_closed = False

    def _after_fork(self) -> None:
        super()._after_fork()
        self.sleepers, self.pausers, self.is_busy = set(), set(), False
        for request in self.requests:
            if not (request.is_streamed or request.is_over):  # the thread that waited for it is gone
                request.fail(StateError("the process forked during this call"))

    # ---- Threads

    def submit(self, requests: Sequence[Request]) -> None:
        """Queue requests, or say that they want steps again. It is safe to repeat, from anywhere."""
        self.requests.update(dict.fromkeys(requests))

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        self.wait_for(_Until(is_ready))

    def stats(self) -> Stats:
        """It waits for no step."""
        sequences = list(self.cache.live.values())
        pages = {(pool, page) for one in sequences for pool, own in enumerate(one.pages) for page in own}
        n_requests = sum(not request.is_over for request in list(self.requests))
        return Stats(n_requests, sum(page != NO_PAGE for _, page in pages), self.n_steps)

    def close(self) -> None:
        """After the current step, all requests fail with `StateError` and the engine's memory is freed."""
        with self.paused():
            self.is_closed = True
            self.step()
            self.cache.clear()
            self.speculator.draft_model = None
            self.engine.close()

    def complete(self, requests: Sequence[Request], advance: Callable[[float], None] | None = None) -> None:
        """Run the requests to their ends. If one fails or the caller is interrupted, the rest are cancelled."""
        try:
            self.requests.update(dict.fromkeys(requests))
            for request in requests:
                self.wait_for(request)
                if request.error:
                    raise request.error
                if advance:
                    advance(1)
        finally:
            for request in requests:
                request.is_over = True

    def wait_for(self, request: Request) -> None:
        """Queue a request if it is new, and return when it is ready."""
        while not request.is_ready():
            self.requests[request] = None
            self.sleepers.add(request)  # before we try the lock, so that a holder who leaves now will wake us
            try:
                if not self.pausers and self._lock.acquire(blocking=False):
                    self.sleepers.discard(request)
                    self._drive(request)
                else:
                    with contextlib.suppress(queue.Empty):
                        request.wakeups.get(timeout=LONGEST_SLEEP)
                    continue
            finally:
                # Ctrl-C could strike between taking the lock and noting that, so we simply try.
                try:
                    self._lock.release()
                except RuntimeError:
                    self.sleepers.discard(request)
                else:
                    self._wake_all()

    def _drive(self, request: Request) -> None:
        self._check_not_busy()
        try:
            self.is_busy = True
            while not (request.is_ready() or self.pausers):
                for sleeper in list(self.sleepers):
                    if sleeper.is_ready():
                        sleeper.wakeups.put(None)
                self.step()
        finally:
            self.is_busy = False

    def _check_not_busy(self) -> None:
        if self.is_busy:
            raise StateError("the model was called from within one of its own steps, such as by a signal handler")

    def _wake_all(self) -> None:
        for sleeper in list(self.sleepers):
            sleeper.wakeups.put(None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No step runs meanwhile."""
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

    # ---- Steps

    def step(self) -> None:
        if self.is_closed:
            for request in list(self.requests):
                if not request.is_over:
                    request.fail(closed_error())
                self._retire(request)
        started = time.perf_counter()
        active = self._active()
        if not active:
            return
        # A step has one adapter, so those that are in use take turns.
        adapters = list(dict.fromkeys(request.adapter for request in active))
        adapter = adapters[self.n_steps % len(adapters)]
        self.n_steps += 1
        if batch := self._with_room(self._admitted([one for one in active if one.adapter == adapter]), active):
            self._run(batch, started)
        elif active[0].adapter == adapter:
            self._recover(active[:1], AllocationError("there is not enough memory for the cache of this request"))

    def tidy(self) -> None:
        """Retire cancelled requests now, and not at the next step."""
        with self.paused():
            for request in list(self.requests):
                if not request.wants_step() and request.is_over:
                    self._retire(request)

    def _retire(self, request: Request) -> None:
        self.cache.release(request)
        self.speculator.forget(request)
        self.requests.pop(request, None)

    def _active(self) -> list[Request]:
        """The oldest requests that want a step. A stream that nobody is reading gives up its turn."""
        active: list[Request] = []
        for request in list(self.requests):
            if not request.wants_step():
                if request.is_over:
                    self._retire(request)
            elif request.runs_alone:
                return [request]
            else:
                active.append(request)
                if len(active) == self.parallel:
                    break
        return active

    def _admitted(self, active: list[Request]) -> list[Request]:
        admitted: list[Request] = []
        for request in active:
            if request not in self.cache.live:
                if admitted and self._awaits_prefix(request, admitted):
                    continue
                n_cached = self.cache.open(request)
                if not request.seconds:
                    request.n_cached = n_cached
            admitted.append(request)
        return admitted

    def _awaits_prefix(self, request: Request, older: list[Request]) -> bool:
        """Whether an older request is about to compute a good part of this one's prompt."""
        for other in older:
            if request.scope in (None, other.scope):
                shared = common_prefix(request.tokens, other.tokens, request.most_reused())
                is_ahead = shared > self.cache.live[other].length
                if is_ahead and shared >= self.cache.n_reusable(request) + SMALLEST_SAVING:
                    self.cache.keep_prefix(other, shared)
                    return True
        return False

    def _drafts(self, admitted: list[Request], n_tokens: int) -> dict[Request, list[int]]:
        """Guesses pay only in small steps. With recurrent layers, each mix of lengths would need its own plan."""
        if (self.engine.is_recurrent and len(admitted) > 1) or admitted[0].runs_alone:
            return {}
        if not all(request.is_decoding() and not self.cache.stops_short(request) for request in admitted):
            return {}
        return self.speculator.drafts(admitted, n_tokens)

    def _with_room(self, admitted: list[Request], active: list[Request]) -> Batch:
        """A request that finds no pages takes those of paused ones, then of younger ones. Failing that, it waits."""
        cache = self.cache
        batch: Batch = []
        demands = [cache.n_pending(request) for request in admitted]
        if sum(demands) > SHORT_CHUNK:
            is_short = any(one.wants_all_logits or one.is_decoding() for one in admitted)
            demands = fair_shares(demands, SHORT_CHUNK if is_short else CHUNK)
        drafts = self._drafts(admitted, sum(demands))
        for request, n_tokens in zip(admitted, demands, strict=True):
            draft = drafts.get(request, [])
            n_tokens += len(draft)
            if request not in cache.live:  # an older one has just taken its pages
                break
            while not cache.reserve(request, n_tokens):
                younger = active[active.index(request) + 1 :]
                paused = [one for one in cache.live if one not in active]
                victim = next((one for one in paused + younger[::-1] if one in cache.live), request)
                cache.release(victim)  # it is computed again if its pages are gone when its turn comes
                if victim is request:
                    return batch
            batch.append((request, n_tokens, draft))
        return batch

    def _run(self, batch: Batch, started: float) -> None:
        if self.engine.is_recurrent:
            batch.sort(key=lambda entry: entry[1])  # equal lengths are computed as one group
        if self.engine.cross.layers:
            batch.sort(key=lambda entry: entry[0].cross_page or 0)  # beams read their page together
        begun = [self.cache.begin(*entry) for entry in batch]
        computing = time.perf_counter()
        try:
            logits = self.engine.run([chunk for _, chunk in begun])
        except (Error, MemoryError) as error:  # any other comes from a signal handler, and is for this thread
            self._recover([request for request, _, _ in batch], error)
            return

        finished, first_row = time.perf_counter(), 0
        if len(logits) == sum(n_tokens for _, n_tokens, _ in batch):
            self.speculator.costs.record(len(logits), finished - computing)
        for (request, n_tokens, draft), (sequence, chunk) in zip(batch, begun, strict=True):
            n_rows = n_tokens if chunk.wants_all_logits else 1
            request.seconds += finished - started
            self._deliver(request, sequence, sequence.length + n_tokens, draft, logits[first_row : first_row + n_rows])
            first_row += n_rows

    def _deliver(self, request: Request, before: CachedSequence, end: int, draft: list[int], logits: Logits) -> None:
        """The tokens come first. If we are cut short after that, the next step just has more to compute."""
        length = end - len(draft)
        try:
            if length == len(request.tokens):
                request.runs_alone = request.has_had_all_memory = False
                length += self._accept(request, length, draft, logits)
            elif request.wants_all_logits:
                request.accept(logits, length, self.engine.kv_type)
        except Error as error:
            request.fail(error)
        # A recurrent state that has seen a wrong guess is dropped. The next step starts from the one before.
        if length == end or not self.engine.is_recurrent:
            self.cache.advance(request, before, length)
        if request.is_over:
            self._retire(request)

    def _accept(self, request: Request, length: int, draft: list[int], logits: Logits) -> int:
        """Hand over the logits after the request's own tokens and after each right guess, and count those."""
        first_guess = len(logits) - len(draft)
        request.accept(logits[first_guess - 1, None] if draft else logits, length, self.engine.kv_type)
        request.n_drafted += len(draft)
        for i, guess in enumerate(draft):
            if request.is_over or request.tokens[-1] != guess:
                return i
            request.n_accepted += 1
            request.accept(logits[first_guess + i, None], length + i + 1, self.engine.kv_type)
        return len(draft)

    def _recover(self, requests: list[Request], error: BaseException) -> None:
        """A request fails only if it does so alone and, if it lacked memory, with all of that to itself."""
        first = requests[0]
        if len(requests) > 1:
            for request in requests:
                request.runs_alone = True
        elif isinstance(error, MemoryError) and not first.has_had_all_memory:
            first.runs_alone = first.has_had_all_memory = True
            self.cache.clear()
            self.engine.free_memory()
        else:
            first.fail(error)
            self._retire(first)
