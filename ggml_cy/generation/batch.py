"""From the chunks of several sequences to the inputs of one step."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ggml_cy.generation.pools import PAGE_ROWS

# Attention sums its keys in runs that start at multiples of this. A sequence's section of the page table starts at
# one too, so the sums do not depend on the sections before it.
SECTION_PAGES = 4
SMALLEST_TABLE = 256


class Chunk(NamedTuple):
    """Some consecutive tokens of one sequence, and where that sequence keeps its state."""

    tokens: Sequence[int]
    position: int  # of the first
    wants_all_logits: bool = False  # or only the last token's
    pages: Sequence[Sequence[int]] = ()  # in each pool
    source_slot: int = 0  # of the recurrent state before these tokens
    target_slot: int = 1  # and after them
    adapter: str | None = None  # the same for all the chunks of a step


class BatchShape(NamedTuple):
    """All that a graph depends on. The default is that of decoding one sequence."""

    n_tokens: int = 1
    n_wanted: int = 1
    table_size: int = SMALLEST_TABLE
    groups: tuple[tuple[int, int], ...] = ()  # for recurrent layers: (sequences, tokens of each)
    adapter: str | None = None


def batch_inputs(chunks: Sequence[Chunk], is_recurrent: bool) -> tuple[BatchShape, dict[str, list[int]]]:
    """The inputs are named as in `Engine.forward`. A page table may be shorter than its input."""
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    starts: list[int] = []
    wanted: list[int] = []
    inputs = {"tokens": tokens, "positions": positions, "slots": slots, "starts": starts, "wanted": wanted}
    n_entries = 0
    for chunk in chunks:
        own = range(chunk.position, chunk.position + len(chunk.tokens))
        start = n_entries * PAGE_ROWS
        wanted += range(len(tokens), len(tokens) + len(own))[0 if chunk.wants_all_logits else -1 :]
        tokens += chunk.tokens
        positions += own
        slots += range(start + own.start, start + own.stop)
        starts += [start] * len(own)

        section = -(-own.stop // (SECTION_PAGES * PAGE_ROWS)) * SECTION_PAGES
        n_entries += section
        for pool, pages in enumerate(chunk.pages):
            rows = [pages[position // PAGE_ROWS] * PAGE_ROWS + position % PAGE_ROWS for position in own]
            inputs.setdefault(f"rows.{pool}", []).extend(rows)
            table = inputs.setdefault(f"pages.{pool}", [])
            table += pages[:section]
            table += [0] * (n_entries - len(table))

    groups: tuple[tuple[int, int], ...] = ()
    if is_recurrent:
        inputs["source_slots"] = [chunk.source_slot for chunk in chunks]
        inputs["target_slots"] = [chunk.target_slot for chunk in chunks]
        runs = itertools.groupby(len(chunk.tokens) for chunk in chunks)
        groups = tuple((len(list(run)), length) for length, run in runs)
    table_size = max(SMALLEST_TABLE, 1 << (n_entries - 1).bit_length())
    return BatchShape(len(tokens), len(wanted), table_size, groups, chunks[0].adapter), inputs
