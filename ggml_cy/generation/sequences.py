"""Cached sequences, and an index that finds a prompt's prefix among the idle ones."""

import bisect
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ggml_cy.generation.pools import pages_for
from ggml_cy.generation.prompt import KEY_BYTES, common_length

ZERO_SLOT = 0  # never written: the recurrent state before the first token

keys_of = operator.attrgetter("keys")


class CachedSequence(NamedTuple):
    """Where the state after some tokens is."""

    length: int
    pages: tuple[tuple[int, ...], ...]  # in each pool; those of a live sequence may go on past its length
    slot: int = ZERO_SLOT
    next_slot: int = ZERO_SLOT
    is_borrowed: bool = False  # others may have more tokens in its last page, so it must not write there yet

    def cut(self, length: int) -> "CachedSequence":
        """Its first tokens, for another owner."""
        n_pages = pages_for(length)
        pages = tuple([own[:n_pages] for own in self.pages])
        return CachedSequence(length, pages, self.slot, is_borrowed=True)

    def slots(self) -> list[int]:
        return [slot for slot in (self.slot, self.next_slot) if slot != ZERO_SLOT]


@dataclass(frozen=True, eq=False)
class IdleSequence:
    """One that is kept for its prefixes."""

    sequence: CachedSequence
    keys: bytes  # of its tokens, from `Prompt.keys`
    adapter: str | None  # another adapter gives another state
    scope: object
    stem: int | None  # a prompt that shares this many tokens supersedes it. None supersedes a snapshot

    def is_superseded_at(self, n_shared: int) -> bool:
        return self.stem is not None and n_shared >= self.stem


class PrefixIndex:
    """Sorts sequences by their keys. Those that share most with a prompt then lie next to the prompt's own place."""

    def __init__(self, sequences: Iterable[IdleSequence] = ()) -> None:
        # By adapter and scope. The scope None has the sequences of all scopes.
        self.shelves: dict[tuple[str | None, object], list[IdleSequence]] = {}
        for idle in sequences:
            self.add(idle)

    def add(self, idle: IdleSequence) -> None:
        for scope in {None, idle.scope}:
            bisect.insort(self.shelves.setdefault((idle.adapter, scope), []), idle, key=keys_of)

    def remove(self, idle: IdleSequence) -> None:
        for scope in {None, idle.scope}:
            shelf = self.shelves[idle.adapter, scope]
            del shelf[shelf.index(idle, bisect.bisect_left(shelf, idle.keys, key=keys_of))]
            if not shelf:
                del self.shelves[idle.adapter, scope]

    def twin_of(self, idle: IdleSequence) -> IdleSequence | None:
        """One with the same keys, which serves the same requests."""
        shelf = self.shelves.get((idle.adapter, idle.scope), [])
        at = bisect.bisect_left(shelf, idle.keys, key=keys_of)
        return shelf[at] if at < len(shelf) and shelf[at].keys == idle.keys else None

    def matches(
        self, keys: bytes, adapter: str | None, scope: object, n_usable: Callable[[CachedSequence, int], int]
    ) -> dict[IdleSequence, int]:
        """The few sequences that are worth a look, and how many tokens each shares with `keys`.

        The longest match may be of no use, if its state cannot be cut back. `n_usable` says so, and the search then
        goes on at each earlier point where sequences branch off.
        """
        shelf = self.shelves.get((adapter, scope), [])
        found: dict[IdleSequence, int] = {}
        prefix, most_usable = keys, 0
        while len(prefix) > most_usable * KEY_BYTES:
            at = bisect.bisect_left(shelf, prefix, key=keys_of)
            for idle in shelf[max(at - 1, 0) : at + 2]:
                if idle not in found:
                    found[idle] = common_length(idle.keys, keys)
                    most_usable = max(most_usable, n_usable(idle.sequence, found[idle]))
            if at == 0:
                break
            prefix = keys[: found[shelf[at - 1]] * KEY_BYTES]
        return found
