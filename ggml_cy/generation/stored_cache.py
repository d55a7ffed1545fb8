"""Prefixes that outlive the process.

Each whole page of keys and values is a file, whose key hashes the model and all the tokens up to the page's end. What
cannot be cut back, a window or a recurrent state, goes into a snapshot file at a few such ends.
"""

import contextlib
import hashlib
import logging
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy.generation.cache import SequenceCache
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.interrupts import is_interruption
from ggml_cy.generation.pools import PAGE_ROWS, Pool
from ggml_cy.generation.prompt import KEY_BYTES, Prompt
from ggml_cy.generation.request import Request
from ggml_cy.generation.sequences import CachedSequence
from ggml_cy.generation.store import Store

SNAPSHOT_PERIOD = 2048  # tokens, which is the most that a prompt computes again if it branches off at a new place
SHORTEST_GAP = 256  # between snapshots, as one may take over 100 MB

Bytes = NDArray[np.uint8]


class StoredPrompts(NamedTuple):
    store: Store
    roots: Mapping[str | None, bytes]  # for each adapter, a digest of all but the tokens that a state depends on


class Trail:
    """What a running request has on disk. Its pages are counted from 1."""

    def __init__(self, root: bytes, prompt: Prompt) -> None:
        self.prompt = prompt
        self.page_keys = [root]
        self.started = time.time_ns()
        self.n_stored = 0  # of its first pages
        self.snapshots: set[int] = set()  # lengths at which one is due

    def page_key(self, number: int) -> bytes:
        if number >= len(self.page_keys):
            keys = np.frombuffer(self.prompt.keys(number * PAGE_ROWS), np.uint8).reshape(number, PAGE_ROWS * KEY_BYTES)
            for page in keys[len(self.page_keys) - 1 :]:
                self.page_keys.append(hashlib.sha256(self.page_keys[-1] + page.tobytes()).digest())
        return self.page_keys[number]

    def snapshot_key(self, number: int) -> bytes:
        return hashlib.sha256(self.page_key(number) + b"snapshot").digest()

    def age(self, number: int) -> int:
        """Later pages count as older, since they are of no use without the earlier ones."""
        return self.started - 1000 * number

    def last_end(self, length: int) -> int:
        """The last end of a page, within this length, at which a step may start."""
        length -= length % PAGE_ROWS
        while self.prompt.cut_before(length) < length:
            length -= PAGE_ROWS
        return length


def _rows_of(pool: Pool, pages: Sequence[int]) -> list[Bytes]:
    """Views of those pages in each of the pool's variables."""
    rows = [slice(page * pool.page_rows, (page + 1) * pool.page_rows) for page in pages]
    variables = [variable.raw() for variable in pool.variables.values()]
    return [variable[..., one, :] for one in rows for variable in variables]


class StoredCache(SequenceCache):
    def __init__(self, engine: Engine, max_tokens: int, parallel: int, stored: StoredPrompts) -> None:
        super().__init__(engine, max_tokens, parallel)
        self.store, self.roots = stored
        self.trails: weakref.WeakKeyDictionary[Request, Trail] = weakref.WeakKeyDictionary()
        self.has_warned = False

    @contextlib.contextmanager
    def _sparing(self, request: Request) -> Iterator[None]:
        """A full or broken disk costs time, and fails no request."""
        try:
            yield
        except (OSError, MemoryError) as error:
            if is_interruption(error):
                raise
            self.trails.pop(request, None)
            if not self.has_warned:
                self.has_warned = True
                logging.getLogger("ggml_cy").warning("prompts are not being kept in %s: %s", self.store.folder, error)

    # ---- What the files hold

    def _page(self, sequence: CachedSequence, number: int) -> list[Bytes]:
        views = []
        for pool, pages in zip(self.pools, sequence.pages, strict=True):
            if not pool.window:
                views += _rows_of(pool, [pages[number - 1]])
        return views

    def _snapshot(self, sequence: CachedSequence) -> list[Bytes]:
        views = _rows_of(self.engine.slots, [sequence.slot])
        for pool, pages in zip(self.pools, sequence.pages, strict=True):
            if pool.window:
                views += _rows_of(pool, pages[pool.first_page(sequence.length) : sequence.length // PAGE_ROWS])
        return views

    def _fill(self, views: list[Bytes], key: bytes) -> bool:
        contents = self.store.read(key, sum(view.size for view in views))
        if contents is None:
            return False
        offset = 0
        for view in views:
            view[...] = np.frombuffer(contents, np.uint8, view.size, offset).reshape(view.shape)
            offset += view.size
        return True

    # ---- Reading

    def open(self, request: Request) -> int:
        super().open(request)
        if request.scope is None:
            with self._sparing(request):
                trail = Trail(self.roots[request.adapter], request.prompt)
                self._resume(request, trail)
                if request.is_kept:
                    self.trails[request] = trail
        return self.live[request].length

    def _resume(self, request: Request, trail: Trail) -> None:
        n_pages = request.most_reused() // PAGE_ROWS
        trail.page_key(n_pages)  # which hashes them all at once
        for number in range(1, n_pages + 1):
            if not self.store.touch(trail.page_key(number), trail.age(number)):
                break
            trail.n_stored = number

        length = self._stored_length(trail, request.most_reused())
        while length >= self.live[request].length + PAGE_ROWS and not self._restore(request, trail, length):
            length = self._stored_length(trail, length - 1)
        if self.takes_snapshots:
            self._plan_snapshots(request, trail, length)

    def _stored_length(self, trail: Trail, most: int) -> int:
        """The longest prefix, of at most this many tokens, that the files seem to be enough for."""
        length = trail.last_end(min(most, trail.n_stored * PAGE_ROWS))
        while length and self.takes_snapshots:
            number = length // PAGE_ROWS
            if self.store.touch(trail.snapshot_key(number), trail.age(number)):
                break
            length = trail.last_end(length - 1)
        return length

    def _restore(self, request: Request, trail: Trail, length: int) -> bool:
        """False if a file turns out to be bad. With too little room, it leaves the request as it is."""
        n_kept = 0 if self.takes_snapshots else self.live[request].length // PAGE_ROWS
        sequence = self.lengthened(request, n_kept, length)
        if sequence is None:
            return True
        n_pages = length // PAGE_ROWS
        try:
            if self.takes_snapshots and not self._fill(self._snapshot(sequence), trail.snapshot_key(n_pages)):
                return False
            for number in range(n_kept + 1, n_pages + 1):
                if not self._fill(self._page(sequence, number), trail.page_key(number)):
                    trail.n_stored = number - 1
                    return False
            sequence, self.live[request] = self.live[request], sequence
            return True
        finally:
            self._let_go(sequence)  # the new one, or the one that it has replaced

    # ---- Writing

    def _plan_snapshots(self, request: Request, trail: Trail, last: int) -> None:
        """Where the prompt leaves a stored one, at its end, and at intervals. `last` is the length of the latest."""
        branch, end = trail.n_stored * PAGE_ROWS, request.n_prompt - 1
        for wanted in branch, end, *range(SNAPSHOT_PERIOD, end, SNAPSHOT_PERIOD):
            length = trail.last_end(wanted)
            if length >= last + SHORTEST_GAP and length > self.live[request].length:
                trail.snapshots.add(length)

    def n_pending(self, request: Request) -> int:
        n_tokens, start = super().n_pending(request), self.live[request].length
        if trail := self.trails.get(request):
            for length in trail.snapshots:
                if start < length:
                    n_tokens = min(n_tokens, length - start)
        return n_tokens

    def advance(self, request: Request, length: int) -> None:
        super().advance(request, length)
        trail, n_pages = self.trails.get(request), length // PAGE_ROWS
        if trail is None or (n_pages <= trail.n_stored and length not in trail.snapshots):
            return
        sequence = self.live[request]
        with self._sparing(request):
            for number in range(trail.n_stored + 1, n_pages + 1):
                self._write(self._page(sequence, number), trail.page_key(number), trail.age(number))
                trail.n_stored = number
            if length in trail.snapshots:
                self._write(self._snapshot(sequence), trail.snapshot_key(n_pages), trail.age(n_pages))

    def _write(self, views: list[Bytes], key: bytes, age: int) -> None:
        self.store.write(key, (view.tobytes() for view in views), age)
