"""Texts of mixed lengths, laid end to end in one pass of a network."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context, Tensor, attention, maximum, minimum, set_rows
from ggml_cy.generation.batch import SECTION_PAGES
from ggml_cy.generation.pools import PAGE_ROWS
from ggml_cy.nn import Step

PACK_TOKENS = 512  # a longer text goes alone
PACK_TEXTS = 64
SECTION_ROWS = SECTION_PAGES * PAGE_ROWS

Integers = NDArray[np.int32]


class Text(NamedTuple):
    ids: list[int]
    n_skipped: int = 0  # first tokens that pooling leaves out
    n_second: int = 0  # last tokens that have type 1
    is_cut: bool = False


def packs_of(lengths: Sequence[int], size: int) -> Iterator[list[int]]:
    """Groups of indices. Each takes the longest texts that fit, so most groups are full and share one plan."""
    left = sorted((length, index) for index, length in enumerate(lengths) if length)
    while left:
        length, index = left.pop()
        pack, room = [index], size - length
        while len(pack) < PACK_TEXTS and (n_fitting := bisect.bisect_left(left, (room + 1, 0))):
            length, index = left.pop(n_fitting - 1)
            pack.append(index)
            room -= length
        yield pack


def planned_size(n_tokens: int) -> int:
    """Rounded up by a sixteenth at most, or to a multiple of 4, so that plans can be used again."""
    unit = max(4, 1 << max(n_tokens.bit_length() - 5, 0))
    return -(-n_tokens // unit) * unit


def _sizes(n_tokens: int) -> tuple[int, int]:
    """The most pages that the texts of a pack can need, and the most entries of their page table."""
    n_texts = min(n_tokens, PACK_TEXTS) if n_tokens <= PACK_TOKENS else 1
    return n_tokens // PAGE_ROWS + n_texts + 1, (n_tokens // SECTION_ROWS + n_texts + 1) * SECTION_PAGES


def pack_inputs(texts: Sequence[Text], n_tokens: int) -> dict[str, Integers]:
    """All but `wanted`. Tokens beyond the texts see no key, and write theirs to the last page."""
    lengths = np.array([len(text.ids) for text in texts])
    n_used, (n_pages, table_size) = int(lengths.sum()), _sizes(n_tokens)
    page_counts, entry_counts = -(-lengths // PAGE_ROWS), -(-lengths // SECTION_ROWS) * SECTION_PAGES
    first_pages, first_entries = page_counts.cumsum() - page_counts, entry_counts.cumsum() - entry_counts

    owners = np.repeat(np.arange(len(texts)), lengths)
    positions = np.arange(n_used) - (lengths.cumsum() - lengths)[owners]
    starts, rows = first_entries[owners] * PAGE_ROWS, first_pages[owners] * PAGE_ROWS + positions
    n_first = lengths - [text.n_second for text in texts]
    pages = np.zeros(table_size, np.int32)
    pages[(starts + positions) // PAGE_ROWS] = rows // PAGE_ROWS

    def filled(values: Any, spare: Any) -> Integers:
        result = np.empty(n_tokens, np.int32)
        result[:n_used], result[n_used:] = values, spare
        return result

    return {
        "tokens": filled([token for text in texts for token in text.ids], 0),
        "token_types": filled(positions >= n_first[owners], 0),
        "positions": filled(positions, 0),
        "starts": filled(starts, 0),
        "slots": filled(starts + positions, -1),
        "ends": filled(starts + lengths[owners] - 1, -1),
        "rows": filled(rows, (n_pages - 1) * PAGE_ROWS + np.arange(n_tokens - n_used) % PAGE_ROWS),
        "pages": pages,
    }


def skip_positions(inputs: dict[str, Integers], token_id: int) -> None:
    """Gives that token position 0, and does not count it in the positions of the others."""
    is_skipped, positions = inputs["tokens"] == token_id, inputs["positions"]
    n_before = is_skipped.cumsum() - is_skipped  # in the whole pack
    first_of_text = np.arange(len(positions)) - positions
    positions -= n_before - n_before[first_of_text]
    positions[is_skipped] = 0


class PackedKeys:
    """Stands in for the `KVCache` of every layer, and keeps nothing from one to the next.

    Each text has its own section of a page table, as in generation. So its sums are added up in the same order
    wherever it lies in a pack, and its vector does not depend on the other texts.
    """

    def __init__(self, n_tokens: int, n_kv_heads: int, head_size: int, is_causal: bool) -> None:
        n_pages, table_size = _sizes(n_tokens)
        ctx, self.is_causal = Context(), is_causal
        self.ends, self.rows = (ctx.input(n_tokens, "i32", name=name) for name in ("ends", "rows"))
        self.pages = ctx.input(table_size, "i32", name="pages")
        self.keys, self.values = (ctx.zeros((n_kv_heads, n_pages * PAGE_ROWS, head_size)) for _ in range(2))

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, step: Step, *, wanted_only: bool, window: int | None, **options: Any
    ) -> Tensor:
        """Unless attention is causal, a window reaches half of its size to each side."""
        self.keys = set_rows(self.keys, self.rows, k.swapaxes(0, 1))
        self.values = set_rows(self.values, self.rows, v.swapaxes(0, 1))
        first, last = step.starts, step.slots if self.is_causal else self.ends
        if window is not None:
            reach = window - 1 if self.is_causal else window // 2
            first, last = maximum(first, step.slots - reach), minimum(last, step.slots + reach)
        if wanted_only:
            q, first, last = q[step.wanted], first[step.wanted], last[step.wanted]
        mixed = attention(
            q.swapaxes(0, 1), self.keys, self.values, positions=last, starts=first, pages=self.pages, **options
        )
        return mixed.swapaxes(0, 1).reshape(len(q), -1)
