"""Finding a request's prefix among the cached sequences, and keeping its own for later ones."""

from typing import NamedTuple

from ggml_cy.generation.holdings import Holdings
from ggml_cy.generation.pages import NO_PAGE
from ggml_cy.generation.pools import pages_for
from ggml_cy.generation.prompt import common_length
from ggml_cy.generation.request import Request
from ggml_cy.generation.sequences import CachedSequence, IdleSequence

SMALLEST_SAVING = 16  # tokens; fewer are not worth a snapshot, or a wait


class Match(NamedTuple):
    sequence: CachedSequence
    n_shared: int  # tokens that the request starts with too
    n_usable: int  # of those, that it can resume from
    idle: IdleSequence | None  # or else it is live


class SequenceCache(Holdings):
    # ---- Prefixes

    def _can_resume(self, sequence: CachedSequence, length: int) -> bool:
        """Whether the state after `length` of its tokens is still there."""
        if self.engine.is_recurrent:
            return length == sequence.length
        for pool, pages in zip(self.pools, sequence.pages, strict=True):
            if pool.window and NO_PAGE in pages[pool.first_page(length) : pages_for(length)]:
                return False
        return True

    def _matches(self, request: Request) -> list[Match]:
        def n_usable(sequence: CachedSequence, n_shared: int) -> int:
            length = request.prompt.cut_before(n_shared)
            return length if self._can_resume(sequence, length) else 0

        keys = request.prompt.keys(request.most_reused())
        matches = []
        for other, sequence in self.live.items():
            if other.adapter == request.adapter and request.scope in (None, other.scope):
                n_shared = common_length(other.prompt.keys(sequence.length), keys)
                matches.append(Match(sequence, n_shared, n_usable(sequence, n_shared), None))

        found = self.index.matches(keys, request.adapter, request.scope, n_usable)
        for idle, n_shared in found.items():
            matches.append(Match(idle.sequence, n_shared, n_usable(idle.sequence, n_shared), idle))
        if request.scope is not None and request.is_kept:  # it cannot use those of other scopes, but may supersede them
            for idle, n_shared in self.index.matches(keys, request.adapter, None, n_usable).items():
                if idle not in found:
                    matches.append(Match(idle.sequence, n_shared, 0, idle))
        return matches

    def n_reusable(self, request: Request) -> int:
        return max((match.n_usable for match in self._matches(request)), default=0)

    def keep_prefix(self, request: Request, length: int) -> None:
        """See that others can start from this many of the request's tokens, even after it has gone on."""
        if self.takes_snapshots:
            request.checkpoints.add(request.prompt.cut_before(length))

    def open(self, request: Request) -> int:
        """Give a request the longest cached prefix of its tokens, and return the length of that."""
        matches = self._matches(request)
        best = max(matches, key=lambda match: match.n_usable, default=None)
        if best and best.n_usable:
            sequence = best.sequence.cut(best.n_usable)
            if best.idle:
                self.idle.move_to_end(best.idle)
        else:
            sequence = CachedSequence(0, ((),) * len(self.pools))
        self.add_live(request, sequence)
        if not request.is_kept:
            return sequence.length

        # A prompt that comes again, or goes on, supersedes what followed it the last time.
        for match in matches:
            if match.idle and match.idle.is_superseded_at(match.n_shared):
                self.drop_idle(match.idle)

        # Later requests are likely to branch off where this one does, or to repeat its prompt.
        branch = max((match.n_shared for match in matches), default=0)
        for checkpoint in (branch, request.n_prompt - self.engine.is_recurrent):
            if checkpoint >= sequence.length + SMALLEST_SAVING:
                self.keep_prefix(request, checkpoint)
        return sequence.length

    def release(self, request: Request) -> None:
        """Its sequence stays until the pages are needed. One that is not over will want all of that back."""
        sequence = self.live.get(request)
        if sequence is None:
            return
        if not request.is_over:
            self._keep(request, stem=sequence.length)
        elif request.is_kept and not request.error:
            self._keep(request, stem=min(max(request.n_prompt - 1, 1), sequence.length))
        self.drop_live(request)

    def _keep(self, request: Request, stem: int | None) -> None:
        sequence = self.live[request]
        if sequence.length:
            keys = request.prompt.keys(sequence.length)
            self.add_idle(IdleSequence(sequence.cut(sequence.length), keys, request.adapter, request.scope, stem))

    # ---- Steps

    def n_pending(self, request: Request) -> int:
        """The most tokens that the request's next chunk may have."""
        length, end = self.live[request].length, len(request.tokens)
        for checkpoint in request.checkpoints:
            if length < checkpoint < end:
                end = checkpoint
        return end - length

    def advance(self, request: Request, length: int) -> None:
        """Record that a chunk has been computed."""
        super().advance(request, length)
        if length in request.checkpoints:
            self._keep(request, stem=None)
