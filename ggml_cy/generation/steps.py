"""Continuous batching: what each step computes, and for whom.

Only the thread that holds the scheduler's lock comes here. Ctrl-C or a fork may cut it short anywhere.
"""

import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

from ggml_cy._base.errors import AllocationError
from ggml_cy.generation.batch import Chunk, ChunkPictures
from ggml_cy.generation.cache import SMALLEST_SAVING, SequenceCache
from ggml_cy.generation.chunks import CHUNK, chunk_sizes
from ggml_cy.generation.drafters import DraftModel
from ggml_cy.generation.encodings import Encodings
from ggml_cy.generation.engine import Logits, closed_error
from ggml_cy.generation.interrupts import is_interruption
from ggml_cy.generation.prompt import Span, common_length
from ggml_cy.generation.request import Request
from ggml_cy.generation.speculation import Offer, Speculator
from ggml_cy.generation.turns import Turns, call_of


class Part(NamedTuple):
    """A request's part in a step."""

    request: Request
    n_tokens: int
    draft: list[int]  # the last of those, which are guesses


def _release(cache: SequenceCache, speculator: Speculator, request: Request) -> None:
    """Its sequence becomes idle. If that is gone when it runs again, it is computed again."""
    if request in cache.live:
        request.set_aside(cache.live[request].length)
        cache.release(request)
    speculator.forget(request)
    request.notify()


class Steps:
    def __init__(self, cache: SequenceCache, parallel: int, draft_model: DraftModel | None) -> None:
        self.engine = cache.engine
        self.cache = cache
        self.encodings = Encodings()
        self.speculator = Speculator(cache, draft_model)
        # A bound method would make a cycle, and a dropped model's weights would then wait for the collector.
        self.turns = Turns(parallel, functools.partial(_release, self.cache, self.speculator))
        self.n_steps = 0
        self.n_slices = 0  # of encoding
        self.is_unfinished = False  # a step is under way, or was cut short
        self.is_closed = False

    def step(self) -> None:
        started = time.perf_counter()
        if active := self._begin():
            self._step(active, started)
            for request in active:
                if request.listeners:
                    request.notify()
        self._end()

    def tidy(self) -> None:
        """Retire the requests that are over, and compute nothing."""
        self._begin()
        self._end()

    def close(self) -> None:
        self.is_closed = True
        self.tidy()
        self.cache.clear()
        self.encodings.clear()
        self.speculator.draft_model = None
        self.engine.close()

    def _begin(self) -> list[Request]:
        """Returns the requests that may take part."""
        if self.is_unfinished:
            self._mend()
        self.is_unfinished = True
        active = self.turns.active()
        while self.is_closed and active:
            for request in active:
                request.fail(closed_error())
            active = self.turns.active()
        for request in active:
            if request.runs_alone:
                return [request]
        return active

    def _end(self) -> None:
        if self.encodings.may_have_surplus():
            self.encodings.drop_surplus(self._spans_to_come())
        self.is_unfinished = False

    def _mend(self) -> None:
        self.cache.mend()
        self.turns.mend()
        self.encodings.mend()
        for request in self.turns.requests:
            request.notify()

    def _step(self, active: list[Request], started: float) -> None:
        # A step has one adapter, so those that are in use take turns.
        candidates = active
        if self.engine.adapters:
            adapters = list(dict.fromkeys(request.adapter for request in active))
            adapter = adapters[self.n_steps % len(adapters)]
            candidates = [request for request in active if request.adapter == adapter]
        self.n_steps += 1

        ready = self._encoded(self._admitted(candidates))
        if not ready:
            return
        if parts := self._with_room(ready, active):
            self._run(parts, started)
        elif ready[0] is active[0]:  # which could take the pages of all others
            self._recover(active[:1], AllocationError("there is not enough memory for the cache of this request"))

    # ---- Coming and going

    def _admitted(self, candidates: list[Request]) -> list[Request]:
        admitted: list[Request] = []
        for request in candidates:
            if request not in self.cache.live:
                if admitted and self._awaits_prefix(request, admitted):
                    continue
                request.resume(self.cache.open(request))
            admitted.append(request)
        return admitted

    def _awaits_prefix(self, request: Request, older: list[Request]) -> bool:
        """Whether an older request is about to compute a good part of this one's prompt."""
        keys = request.prompt.keys(request.most_reused())
        for other in older:
            if request.scope in (None, other.scope):
                n_shared = request.prompt.cut_before(common_length(keys, other.prompt.keys(len(other.tokens))))
                is_ahead = n_shared > self.cache.live[other].length
                if is_ahead and n_shared >= self.cache.n_reusable(request) + SMALLEST_SAVING:
                    self.cache.keep_prefix(other, n_shared)
                    return True
        return False

    def _fail(self, request: Request, error: BaseException) -> None:
        request.fail(error)
        self.turns.leave(request)

    # ---- Pictures

    def _spans_to_come(self) -> Iterator[Span]:
        for request in self.turns.running:
            sequence = self.cache.live.get(request)
            yield from request.prompt.spans_in(sequence.length if sequence else 0, request.n_prompt)

    def _missing_span(self, request: Request) -> Span | None:
        """All the spans of a full chunk are encoded before it runs, since many small chunks would be slower."""
        start = self.cache.live[request].length
        for span in request.prompt.spans_in(start, start + min(self.cache.n_pending(request), CHUNK)):
            if not self.encodings.has(span):
                return span
        return None

    def _encoded(self, admitted: list[Request]) -> list[Request]:
        """Those that lack no rows. One of the others gets a slice of encoding, and their calls take turns at that."""
        ready = []
        lacking: dict[object, tuple[Request, Span]] = {}  # the oldest request of each call
        for request in admitted:
            if request.prompt.spans and (span := self._missing_span(request)):
                lacking.setdefault(call_of(request), (request, span))
            else:
                ready.append(request)
        if lacking:
            self.n_slices += 1
            self._encode(*list(lacking.values())[self.n_slices % len(lacking)])
        return ready

    def _encode(self, request: Request, span: Span) -> None:
        started = time.perf_counter()
        try:
            self.encodings.work_on(span)
        except BaseException as error:
            if is_interruption(error):
                raise
            self._fail(request, error)
        request.seconds += time.perf_counter() - started

    # ---- Room

    def _offers(self, sizes: dict[Request, int]) -> dict[Request, Offer]:
        """Guesses pay only in small steps. With recurrent layers, each mix of lengths would need its own plan."""
        if self.engine.is_recurrent and len(sizes) > 1:
            return {}
        for request, n_tokens in sizes.items():
            reaches_end = self.cache.live[request].length + n_tokens == len(request.tokens)
            if request.runs_alone or not (reaches_end and request.is_decoding()):
                return {}
        return self.speculator.offers(list(sizes), sum(sizes.values()))

    def _with_room(self, ready: list[Request], active: list[Request]) -> list[Part]:
        """A request that finds no pages takes those of paused ones, then of younger ones. Failing that, it waits."""
        sizes = chunk_sizes(ready, self.cache)
        offers = self._offers(sizes)
        parts: list[Part] = []
        for request, n_tokens in sizes.items():
            if request not in self.cache.live:  # an older one has just taken its pages
                break
            offer = offers.get(request)
            while not self.cache.reserve(request, n_tokens + (offer.most if offer else 0)):
                victim = self._victim(request, active)
                _release(self.cache, self.speculator, victim)
                if victim is request:
                    return parts
            draft = self.speculator.draft(offer) if offer else []
            parts.append(Part(request, n_tokens + len(draft), draft))
        return parts

    def _victim(self, request: Request, active: list[Request]) -> Request:
        paused = [one for one in self.cache.live if one not in active]
        younger = active[active.index(request) + 1 :]
        return next((one for one in paused + younger[::-1] if one in self.cache.live), request)

    # ---- Computing

    def _chunk(self, part: Part) -> Chunk:
        request, n_tokens, draft = part
        sequence, prompt = self.cache.live[request], request.prompt
        start, stop = sequence.length, sequence.length + n_tokens - len(draft)
        tokens = request.tokens[start:stop]
        tokens.extend(draft)
        lag, pictures = 0, None
        if prompt.spans:
            lag = prompt.lag(start)
            if spans := prompt.spans_in(start, stop):
                pictures = ChunkPictures(prompt, {span: self.encodings.rows_of(span) for span in spans})
        return Chunk(
            tokens,
            start,
            request.wants_all_logits or bool(draft),
            sequence.pages,
            sequence.slot,
            sequence.next_slot,
            request.adapter,
            request.cross_page,
            lag,
            pictures,
            request.hidden,
        )

    def _run(self, parts: list[Part], started: float) -> None:
        if self.engine.is_recurrent:
            parts.sort(key=lambda part: part.n_tokens)  # equal lengths are computed as one group
        if self.engine.cross.layers:
            parts.sort(key=lambda part: part.request.cross_page or 0)  # beams read their page together
        chunks = [self._chunk(part) for part in parts]
        computing = time.perf_counter()
        try:
            logits = self.engine.run(chunks)
        except Exception as error:
            if is_interruption(error):
                raise
            self._recover([part.request for part in parts], error)
            return

        finished = time.perf_counter()
        first_row = n_tokens = 0
        for part, chunk in zip(parts, chunks, strict=True):
            n_rows = part.n_tokens if chunk.wants_all_logits else 1
            part.request.seconds += finished - started
            self._deliver(part, chunk.start + part.n_tokens, logits[first_row : first_row + n_rows])
            first_row += n_rows
            n_tokens += part.n_tokens
        if n_tokens == len(logits):
            self.speculator.costs.record(n_tokens, finished - computing)

    def _deliver(self, part: Part, end: int, logits: Logits) -> None:
        """The tokens come first. If we are cut short after that, the next step just has more to compute."""
        request, _, draft = part
        length = end - len(draft)
        request.has_run = True
        try:
            if length == len(request.tokens):
                request.runs_alone = request.has_had_all_memory = False
                length += self._accept(request, length, draft, logits)
            elif request.wants_all_logits:
                request.accept(logits, length, self.engine.kv_type)
        except BaseException as error:  # users' functions run here, perhaps on another user's thread
            if is_interruption(error):
                raise
            request.fail(error)
        # A recurrent state that has seen a wrong guess is dropped. The next step starts from the one before.
        if length == end or not self.engine.is_recurrent:
            self.cache.advance(request, length)
        if request.is_over:
            self.turns.leave(request)

    def _accept(self, request: Request, length: int, draft: list[int], logits: Logits) -> int:
        """Hand over the logits after the request's own tokens and after each right guess, and count those."""
        if not draft:
            request.accept(logits, length, self.engine.kv_type)
            return 0
        first_guess = len(logits) - len(draft)
        request.accept(logits[first_guess - 1, None], length, self.engine.kv_type)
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
            self._fail(first, error)
