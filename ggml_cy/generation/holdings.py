"""Which sequence holds which pages, and making room for more.

The truth is in `live` and `idle`, whose entries never change: an update replaces one in a single assignment. So they
are sound wherever Ctrl-C or a fork cuts in. The counts and the index only repeat them, and `mend` makes those anew.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable

from ggml_cy.generation.engine import Engine
from ggml_cy.generation.pages import NO_PAGE, PageCounts
from ggml_cy.generation.pools import PAGE_ROWS, Pool, pages_for
from ggml_cy.generation.prompt import KEY_BYTES
from ggml_cy.generation.request import Request
from ggml_cy.generation.sequences import ZERO_SLOT, CachedSequence, IdleSequence, PrefixIndex

SLOTS_PER_REQUEST = 4  # one to read, one to write, and two for snapshots and finished requests
SMALLEST_TOKEN_BYTES = 16 * 1024  # about what a token takes in the cache of a small transformer


class _Shortage(Exception):
    """A pool lacks pages."""

    def __init__(self, n_pages: int, can_be_met: bool = True) -> None:
        self.n_pages = n_pages
        self.can_be_met = can_be_met  # at the cost of idle sequences


def most_slots(engine: Engine, max_pages: int, parallel: int) -> int:
    """Recurrent states may take as much memory as the pages do. An idle conversation needs two, and a page."""
    n_slots = SLOTS_PER_REQUEST * parallel
    if engine.is_recurrent:
        page_bytes = max(sum(pool.page_bytes() for pool in engine.pools), SMALLEST_TOKEN_BYTES * PAGE_ROWS)
        n_affordable = max_pages * page_bytes // engine.slots.page_bytes()
        n_slots = max(n_slots, min(n_affordable, 2 * max_pages))
    return 1 + n_slots


class Holdings:
    """The sequences of running requests, and idle ones that stay until their room is needed."""

    def __init__(self, engine: Engine, max_tokens: int, parallel: int) -> None:
        self.engine = engine
        self.pools = engine.pools
        self.max_pages = pages_for(max_tokens)
        self.max_slots = most_slots(engine, self.max_pages, parallel)
        self.has_windows = any(pool.window for pool in self.pools)
        self.takes_snapshots = engine.is_recurrent or self.has_windows  # or else a sequence can be cut anywhere
        self.stuck_pools: set[Pool] = set()  # that could not grow
        engine.preallocate(self.max_pages)
        self.clear()

    def sequences(self) -> list[CachedSequence]:
        return [*self.live.values(), *(idle.sequence for idle in self.idle)]

    def clear(self) -> None:
        self._start_from({}, OrderedDict())

    def mend(self) -> None:
        """After an update that was cut short."""
        self._start_from(self.live, self.idle)

    def _start_from(self, live: dict[Request, CachedSequence], idle: OrderedDict[IdleSequence, None]) -> None:
        sequences = [*live.values(), *(one.sequence for one in idle)]
        counts = [PageCounts(page for one in sequences for page in one.pages[i]) for i in range(len(self.pools))]
        slot_counts = PageCounts([ZERO_SLOT, *(slot for one in sequences for slot in one.slots())])
        index = PrefixIndex(idle)
        # No call comes between these, so no signal handler does.
        self.live = live
        self.idle = idle  # the least recently used first
        self.counts = counts
        self.slot_counts = slot_counts
        self.index = index

    # ---- Sequences

    def _hold(self, sequence: CachedSequence) -> None:
        for counts, pages in zip(self.counts, sequence.pages, strict=True):
            counts.hold(pages)
        self.slot_counts.hold(sequence.slots())

    def _let_go(self, sequence: CachedSequence) -> None:
        for counts, pages in zip(self.counts, sequence.pages, strict=True):
            counts.let_go(pages)
        self.slot_counts.let_go(sequence.slots())

    def add_live(self, request: Request, sequence: CachedSequence) -> None:
        self._hold(sequence)
        self.live[request] = sequence

    def drop_live(self, request: Request) -> None:
        self._let_go(self.live.pop(request))

    def add_idle(self, idle: IdleSequence) -> None:
        """Its pages are held by another sequence so far."""
        if twin := self.index.twin_of(idle):
            self.idle.move_to_end(twin)
            if twin.stem is None or twin.scope != idle.scope:
                return
        self._hold(idle.sequence)
        self.idle[idle] = None
        self.index.add(idle)
        if twin:
            self.drop_idle(twin)

    def drop_idle(self, idle: IdleSequence) -> None:
        del self.idle[idle]
        self.index.remove(idle)
        self._let_go(idle.sequence)

    def advance(self, request: Request, length: int) -> None:
        """Its state has moved to the next slot, and windows give up the pages that they have left."""
        before = self.live[request]
        pages = before.pages
        if self.has_windows:
            pages = tuple([self._within_window(i, own, length) for i, own in enumerate(pages)])
        self.live[request] = CachedSequence(length, pages, before.next_slot)
        if before.slot != ZERO_SLOT:
            self.slot_counts.let_go([before.slot])

    def _within_window(self, i: int, pages: tuple[int, ...], length: int) -> tuple[int, ...]:
        n_gone = self.pools[i].first_page(length)
        if not n_gone or pages[n_gone - 1] == NO_PAGE:
            return pages
        self.counts[i].let_go(pages[:n_gone])
        return (NO_PAGE,) * n_gone + pages[n_gone:]

    # ---- Room

    def reserve(self, request: Request, n_tokens: int) -> bool:
        """Find room for a chunk."""
        return self._with_evictions(lambda: self._reserve(request, n_tokens))

    def _with_evictions(self, attempt: Callable[[], None]) -> bool:
        """Repeats it until it finds its pages, at the cost of idle sequences if need be."""
        while True:
            try:
                attempt()
                return True
            except _Shortage as shortage:
                if not (self.idle and shortage.can_be_met):
                    return False
                self._evict(shortage.n_pages)

    def lengthened(self, request: Request, n_kept: int, length: int) -> CachedSequence | None:
        """A sequence for the caller to fill and to let go of, with the request's first pages and then new ones."""
        pages = [own[:n_kept] for own in self.live[request].pages]
        slots = [ZERO_SLOT]
        self._hold(CachedSequence(length, tuple(pages)))

        def take_the_rest() -> None:
            for i, pool in enumerate(self.pools):
                pages[i] += (NO_PAGE,) * (pool.first_page(length) - len(pages[i]))
                if n_missing := pages_for(length) - len(pages[i]):
                    self._check_live_room(i, n_missing)
                    pages[i] += self._take(pool, self.counts[i], n_missing, self.max_pages)
            if self.engine.is_recurrent:
                slots[:] = self._take(self.engine.slots, self.slot_counts, 1, self.max_slots)

        has_room = self._with_evictions(take_the_rest)
        sequence = CachedSequence(length, tuple(pages), slots[0])
        if not has_room:
            self._let_go(sequence)
        return sequence if has_room else None

    def _reserve(self, request: Request, n_tokens: int) -> None:
        sequence = self.live[request]
        for i, pool in enumerate(self.pools):
            # Room for a whole prompt is taken at once, or several might each get halfway.
            end = sequence.length + n_tokens
            if not pool.window:
                end = max(end, len(request.tokens))
            n_missing = pages_for(end) - len(sequence.pages[i])
            if n_missing > 0:
                self._check_live_room(i, n_missing)
                added = self._take(pool, self.counts[i], n_missing, self.max_pages)
                sequence = self._set_pages(request, i, sequence.pages[i] + added)
        if sequence.is_borrowed:
            sequence = self._own_last_pages(request)
        if self.engine.is_recurrent and sequence.next_slot == ZERO_SLOT:
            (slot,) = self._take(self.engine.slots, self.slot_counts, 1, self.max_slots)
            self.live[request] = sequence._replace(next_slot=slot)

    def _set_pages(self, request: Request, i: int, own: tuple[int, ...]) -> CachedSequence:
        sequence = self.live[request]
        pages = (*sequence.pages[:i], own, *sequence.pages[i + 1 :])
        self.live[request] = sequence._replace(pages=pages)
        return self.live[request]

    def _own_last_pages(self, request: Request) -> CachedSequence:
        """Copy on write."""
        last, n_filled = divmod(self.live[request].length, PAGE_ROWS)
        for i, pool in enumerate(self.pools):
            pages, counts = self.live[request].pages[i], self.counts[i]
            if n_filled and counts.is_shared(pages[last]):
                (copy,) = self._take(pool, counts, 1, self.max_pages)
                try:
                    self.engine.copy_page(pool, pages[last], copy, n_filled)
                except MemoryError:
                    counts.let_go([copy])
                    raise _Shortage(1) from None
                self._set_pages(request, i, (*pages[:last], copy, *pages[last + 1 :]))
                counts.let_go([pages[last]])
        self.live[request] = self.live[request]._replace(is_borrowed=False)
        return self.live[request]

    def _check_live_room(self, i: int, n_missing: int) -> None:
        """Idle sequences are not given up for a request that would have to wait anyway."""
        if self.counts[i].n_used() + n_missing > self.max_pages:
            n_lacking = len(live_pages(self.live.values(), i)) + n_missing - self.max_pages
            if n_lacking > 0:
                raise _Shortage(n_lacking, can_be_met=False)

    def _take(self, pool: Pool, counts: PageCounts, count: int, limit: int) -> tuple[int, ...]:
        """The pool doubles until it has the pages. Once that has failed, idle sequences go first."""
        if self.idle and pool in self.stuck_pools:
            limit = min(limit, pool.n_pages)
        n_needed = counts.n_used() + count
        if n_needed > limit:
            raise _Shortage(n_needed - limit)
        if n_needed > pool.n_pages:
            try:
                self.engine.grow(pool, min(1 << (n_needed - 1).bit_length(), limit))
            except MemoryError:
                self.stuck_pools.add(pool)
                raise _Shortage(n_needed - pool.n_pages) from None
            self.stuck_pools.discard(pool)
        return counts.take(count)

    def _evict(self, n_pages: int) -> None:
        """From the least recently used sequence. If it can be cut, it loses only its end."""
        oldest = next(iter(self.idle))
        length = (pages_for(oldest.sequence.length) - n_pages) * PAGE_ROWS
        can_be_cut = length > 0 and not self.takes_snapshots and bool(self.pools)
        # If others hold its last page, they hold all the earlier ones too.
        if can_be_cut and not self.counts[0].is_shared(oldest.sequence.pages[0][-1]):
            stem = min(oldest.stem or 0, length)
            keys = oldest.keys[: length * KEY_BYTES]
            rest = dataclasses.replace(oldest, sequence=oldest.sequence.cut(length), keys=keys, stem=stem)
            if not self.index.twin_of(rest):
                self.add_idle(rest)
                self.idle.move_to_end(rest, last=False)
        self.drop_idle(oldest)


def live_pages(sequences: Iterable[CachedSequence], i: int) -> set[int]:
    """Those that some sequences hold in one pool."""
    return set[int]().union(*(one.pages[i] for one in sequences)) - {NO_PAGE}
