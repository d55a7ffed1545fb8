"""Texts of mixed lengths, laid end to end in one pass of a network."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context
from ggml_cy.generation.batch import SECTION_PAGES
from ggml_cy.generation.pools import PAGE_ROWS
from ggml_cy.nn.packed import PackedCache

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


def _offsets(sizes: NDArray[Any]) -> NDArray[Any]:
    """Where each starts, if they lie end to end."""
    return sizes.cumsum() - sizes


def pack_inputs(texts: Sequence[Text], n_tokens: int) -> dict[str, Integers]:
    """All but `wanted`. Tokens beyond the texts see no key, and write theirs to the last page."""
    lengths = np.array([len(text.ids) for text in texts])
    n_used = int(lengths.sum())
    n_pages, table_size = _sizes(n_tokens)

    # For each text: where its pages start, and where its section of the table does.
    first_pages = _offsets(-(-lengths // PAGE_ROWS))
    first_entries = _offsets(-(-lengths // SECTION_ROWS) * SECTION_PAGES)
    n_first = lengths - [text.n_second for text in texts]

    # For each token.
    owners = np.repeat(np.arange(len(texts)), lengths)
    positions = np.arange(n_used) - _offsets(lengths)[owners]
    starts = first_entries[owners] * PAGE_ROWS
    rows = first_pages[owners] * PAGE_ROWS + positions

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
    n_before = _offsets(is_skipped)  # in the whole pack
    first_of_text = np.arange(len(positions)) - positions
    positions -= n_before - n_before[first_of_text]
    positions[is_skipped] = 0


def pack_cache(n_tokens: int, n_kv_heads: int, head_size: int, is_causal: bool) -> PackedCache:
    """For the graph of a pack. Its inputs are those of `pack_inputs`."""
    n_pages, table_size = _sizes(n_tokens)
    ctx = Context()
    return PackedCache(
        keys=ctx.zeros((n_kv_heads, n_pages * PAGE_ROWS, head_size)),
        values=ctx.zeros((n_kv_heads, n_pages * PAGE_ROWS, head_size)),
        rows=ctx.input(n_tokens, "i32", name="rows"),
        pages=ctx.input(table_size, "i32", name="pages"),
        ends=ctx.input(n_tokens, "i32", name="ends"),
        causal=is_causal,
    )
