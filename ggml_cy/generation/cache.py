"""Which sequence holds which pages, and finding a request's prefix among them.

A page is free when no sequence names it, so there is no count that could go wrong. Sequences never change: each
update replaces one in a single assignment, which leaves the cache sound wherever Ctrl-C or a fork cuts in.
"""

import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ggml_cy.generation.batch import Chunk
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.pools import PAGE_ROWS, Pool, pages_for
from ggml_cy.generation.request import Request

NO_PAGE = -1  # in place of one that has left the window
ZERO_SLOT = 0  # never written: the recurrent state before the first token
SMALLEST_SAVING = 16  # tokens; fewer are not worth a snapshot, or a wait
FEWEST_IDLE = 32
SLOTS_PER_REQUEST = 4  # one to read, one to write, and two for snapshots and finished requests


class CachedSequence(NamedTuple):
    """The state after `tokens[:length]`."""

    tokens: "array.array[int]"
    length: int
    pages: tuple[tuple[int, ...], ...]  # in each pool; those of a live sequence may go on past its length
    n_prompt: int
    scope: object
    adapter: str | None
    slot: int = ZERO_SLOT
    next_slot: int = ZERO_SLOT
    is_borrowed: bool = False  # others may have more tokens in its last page, so it must not write there yet
    is_snapshot: bool = False

    def pages_up_to(self, length: int) -> tuple[tuple[int, ...], ...]:
        n_pages = pages_for(length)
        return tuple([own[:n_pages] for own in self.pages])

    def cut(self, length: int) -> "CachedSequence":
        """Without the room that was reserved past that length."""
        pages = self.pages_up_to(length)
        if (length, pages, ZERO_SLOT) == (self.length, self.pages, self.next_slot):
            return self
        return self._replace(length=length, pages=pages, next_slot=ZERO_SLOT)


def common_prefix(a: "array.array[int]", b: "array.array[int]", limit: int) -> int:
    length = min(len(a), len(b), limit)
    a, b = a[:length], b[:length]  # copies, since an array cannot grow while NumPy looks at it
    if a == b:
        return length
    return int((np.frombuffer(a, np.intc) != np.frombuffer(b, np.intc)).argmax())


class SequenceCache:
    """The sequences of live requests, and idle ones that are kept for their prefixes."""

    def __init__(self, engine: Engine, max_tokens: int, parallel: int) -> None:
        self.engine, self.pools = engine, engine.pools
        self.max_pages = pages_for(max_tokens)
        engine.preallocate(self.max_pages)
        self.max_slots = 1 + SLOTS_PER_REQUEST * parallel
        self.max_idle = max(FEWEST_IDLE, SLOTS_PER_REQUEST * parallel)
        self.has_windows = any(pool.window for pool in self.pools)
        self.takes_snapshots = engine.is_recurrent or self.has_windows
        self.live: dict[Request, CachedSequence] = {}
        self.idle: list[CachedSequence] = []  # the least recently used first

    def sequences(self) -> list[CachedSequence]:
        return [*self.live.values(), *self.idle]

    def clear(self) -> None:
        self.live, self.idle = {}, []

    # ---- Prefixes

    def _can_resume(self, sequence: CachedSequence, length: int) -> bool:
        """Whether the state after `length` of its tokens is still there."""
        if self.engine.is_recurrent:
            return length == sequence.length
        for pool, pages in zip(self.pools, sequence.pages, strict=True):
            if pool.window and NO_PAGE in pages[max(length - pool.window, 0) // PAGE_ROWS : pages_for(length)]:
                return False
        return True

    def _matches(self, request: Request) -> list[tuple[CachedSequence, int]]:
        """Each sequence, and how many of its tokens the request starts with. Another adapter gives another state."""
        limit = request.most_reused()
        return [
            (
                one,
                common_prefix(one.tokens, request.tokens, min(one.length, limit))
                if one.adapter == request.adapter
                else 0,
            )
            for one in self.sequences()
        ]

    def _best(self, request: Request, matches: list[tuple[CachedSequence, int]]) -> tuple[CachedSequence | None, int]:
        best, longest = None, 0
        for sequence, length in matches:  # of equals, the last used wins: it is the likeliest to be superseded
            is_in_scope = request.scope in (None, sequence.scope)
            if length >= max(longest, 1) and is_in_scope and self._can_resume(sequence, length):
                best, longest = sequence, length
        return best, longest

    def n_reusable(self, request: Request) -> int:
        return self._best(request, self._matches(request))[1]

    def keep_prefix(self, request: Request, length: int) -> None:
        """See that others can start from this many of the request's tokens, even after it has gone on."""
        if self.takes_snapshots:
            request.checkpoints.add(length)

    def open(self, request: Request) -> int:
        """Give a request the longest cached prefix of its tokens, and return the length of that."""
        matches = self._matches(request)
        source, length = self._best(request, matches)
        pages, slot = (source.pages_up_to(length), source.slot) if source else (((),) * len(self.pools), ZERO_SLOT)
        sequence = CachedSequence(
            request.tokens,
            length,
            pages,
            request.n_prompt,
            request.scope,
            request.adapter,
            slot,
            is_borrowed=length > 0,
        )

        # A prompt that comes again, or goes on, supersedes what followed it the last time.
        idle = [one for one, n in matches[len(self.live) :] if n < min(one.n_prompt - 1, one.length) or one.is_snapshot]
        if request.wants_all_logits:  # whose own sequence is not kept
            idle = self.idle
        self.live[request] = sequence
        self.idle = sorted(idle, key=lambda one: one is source)

        # Later requests are likely to branch off where this one does, or to repeat its prompt.
        if self.takes_snapshots and not request.wants_all_logits:
            branch = max((n for _, n in matches), default=0)
            for checkpoint in (branch, request.n_prompt - self.engine.is_recurrent):
                if checkpoint >= length + SMALLEST_SAVING:
                    self.keep_prefix(request, checkpoint)
        return length

    def release(self, request: Request) -> None:
        """Its sequence stays until the pages are needed."""
        sequence = self.live.pop(request, None)
        if sequence and sequence.length and request.is_kept and not request.error:
            self._keep(sequence.cut(sequence.length))

    def _keep(self, sequence: CachedSequence) -> None:
        self.idle = [*self.idle, sequence][-self.max_idle :]

    # ---- Steps

    def n_pending(self, request: Request) -> int:
        """The most tokens that the request's next chunk may have."""
        length, end = self.live[request].length, len(request.tokens)
        for checkpoint in request.checkpoints:
            if length < checkpoint < end:
                end = checkpoint
        return end - length

    def stops_short(self, request: Request) -> bool:
        """Whether its next chunk must end at a checkpoint."""
        return self.live[request].length + self.n_pending(request) < len(request.tokens)

    def reserve(self, request: Request, n_tokens: int) -> bool:
        """Find room for a chunk, at the cost of idle sequences if need be."""
        while not self._try_to_reserve(request, n_tokens):
            if not self.idle:
                return False
            del self.idle[0]
        return True

    def _try_to_reserve(self, request: Request, n_tokens: int) -> bool:
        sequence = self.live[request]
        try:
            if sequence.is_borrowed and sequence.length % PAGE_ROWS:
                sequence = self.live[request] = self._with_own_last_pages(sequence)
            for i, pool in enumerate(self.pools):
                # Room for a whole prompt is taken at once, or several might each get halfway.
                end = max(sequence.length + n_tokens, 0 if pool.window else len(request.tokens))
                n_missing = pages_for(end) - len(sequence.pages[i])
                if n_missing > 0:
                    pages = list(sequence.pages)
                    pages[i] += self._free_pages(i, n_missing)
                    sequence = self.live[request] = sequence._replace(pages=tuple(pages))
            if self.engine.is_recurrent and sequence.next_slot == ZERO_SLOT:
                taken = (slot for one in self.sequences() for slot in (one.slot, one.next_slot, ZERO_SLOT))
                (slot,) = self._free(self.engine.slots, taken, 1, self.max_slots)
                self.live[request] = sequence._replace(next_slot=slot)
        except MemoryError:
            return False
        return True

    def _with_own_last_pages(self, sequence: CachedSequence) -> CachedSequence:
        """Copy on write."""
        pages, sequences = list(sequence.pages), self.sequences()
        for i, pool in enumerate(self.pools):
            if any(one is not sequence and pages[i][-1] in one.pages[i] for one in sequences):
                (copy,) = self._free_pages(i, 1)
                self.engine.copy_page(pool, pages[i][-1], copy)
                pages[i] = (*pages[i][:-1], copy)
        return sequence._replace(pages=tuple(pages), is_borrowed=False)

    def _free_pages(self, i: int, count: int) -> tuple[int, ...]:
        taken = (page for one in self.sequences() for page in one.pages[i])
        return self._free(self.pools[i], taken, count, self.max_pages)

    def _free(self, pool: Pool, taken: Iterable[int], count: int, limit: int) -> tuple[int, ...]:
        """The lowest free pages, which have probably been touched already. The pool doubles until it has them."""
        used = set(taken)
        free = [page for page in range(min(len(used) + count, limit)) if page not in used][:count]
        if len(free) < count:
            raise MemoryError
        if free[-1] >= pool.n_pages:
            self.engine.grow(pool, min(1 << free[-1].bit_length(), limit))
        return tuple(free)

    def begin(self, request: Request, n_tokens: int, draft: list[int]) -> tuple[CachedSequence, Chunk]:
        """The chunk that `reserve` made room for. Guesses may follow the request's own tokens."""
        sequence = self.live[request]
        start = sequence.length
        tokens = request.tokens[start : start + n_tokens]
        tokens.extend(draft)
        wants_all_logits = request.wants_all_logits or bool(draft)
        slots = sequence.slot, sequence.next_slot
        return sequence, Chunk(
            tokens, start, wants_all_logits, sequence.pages, *slots, request.adapter, request.cross_page
        )

    def advance(self, request: Request, before: CachedSequence, length: int) -> None:
        """Record that a chunk has been computed."""
        pages = before.pages
        if self.has_windows:
            n_gone = [max(length - (pool.window or length), 0) // PAGE_ROWS for pool in self.pools]
            pages = tuple((NO_PAGE,) * n + own[n:] for n, own in zip(n_gone, pages, strict=True))
        after = CachedSequence(
            before.tokens, length, pages, before.n_prompt, before.scope, before.adapter, before.next_slot
        )
        self.live[request] = after
        if length in request.checkpoints:
            self._keep(after.cut(length)._replace(is_snapshot=True))
