"""From the chunks of several sequences to the inputs of one step."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ShapeError
from ggml_cy.generation.cross import cross_groups
from ggml_cy.generation.draft_layers import CARRIED, PREVIOUS, HiddenStates
from ggml_cy.generation.pools import PAGE_ROWS
from ggml_cy.generation.prompt import Prompt, Rows, Span

# Attention sums its keys in runs that start at multiples of this. A sequence's section of the page table starts at
# one too, so the sums do not depend on the sections before it.
SECTION_PAGES = 4
SMALLEST_TABLE = 256

Inputs = dict[str, Any]  # lists of integers, and the arrays of pictures and of hidden states


class ChunkPictures(NamedTuple):
    prompt: Prompt
    rows: Mapping[Span, Rows]  # of each span that has tokens in the chunk


class Chunk(NamedTuple):
    """Some consecutive tokens of one sequence, and where that sequence keeps its state."""

    tokens: Sequence[int]
    start: int  # the index of the first in its sequence
    wants_all_logits: bool = False  # or only the last token's
    pages: Sequence[Sequence[int]] = ()  # in each pool
    source_slot: int = 0  # of the recurrent state before these tokens
    target_slot: int = 1  # and after them
    adapter: str | None = None  # the same for all the chunks of a step
    cross_page: int | None = None  # of the encoder's output that it attends to
    lag: int = 0  # how far its positions are behind its indices, unless it has pictures
    pictures: ChunkPictures | None = None
    hidden: HiddenStates | None = None  # for draft layers; the step adds to it


class BatchShape(NamedTuple):
    """All that a graph depends on. The default is that of decoding one sequence."""

    n_tokens: int = 1
    n_wanted: int = 1
    table_size: int = SMALLEST_TABLE
    groups: tuple[tuple[int, int], ...] = ()  # for recurrent layers: (sequences, tokens of each)
    adapter: str | None = None
    cross_group: int = 1  # tokens in a row that read one page of cross-attention
    picture_rows: tuple[int, int] | None = None  # (n, width) for each token, in a step with pictures
    n_chunks: int = 1  # where draft layers keep keys
    is_guess: bool = False  # the draft layers run, and the model does not


def batch_inputs(chunks: Sequence[Chunk], is_recurrent: bool) -> tuple[BatchShape, Inputs]:
    """The inputs are named as in `Engine.graph`. A page table may be shorter than its input."""
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    starts: list[int] = []
    wanted: list[int] = []
    inputs: Inputs = {"tokens": tokens, "positions": positions, "slots": slots, "starts": starts, "wanted": wanted}
    n_entries = 0  # of the page table
    has_pictures = False
    for chunk in chunks:
        start, stop = chunk.start, chunk.start + len(chunk.tokens)
        first_slot = n_entries * PAGE_ROWS
        places = range(len(tokens), len(tokens) + len(chunk.tokens))
        wanted += places if chunk.wants_all_logits else places[-1:]
        tokens += chunk.tokens
        positions += range(start - chunk.lag, stop - chunk.lag)
        slots += range(first_slot + start, first_slot + stop)
        starts += [first_slot] * len(chunk.tokens)
        has_pictures |= chunk.pictures is not None

        section = -(-stop // (SECTION_PAGES * PAGE_ROWS)) * SECTION_PAGES
        n_entries += section
        for pool, pages in enumerate(chunk.pages):
            rows = [pages[index // PAGE_ROWS] * PAGE_ROWS + index % PAGE_ROWS for index in range(start, stop)]
            inputs.setdefault(f"rows.{pool}", []).extend(rows)
            table = inputs.setdefault(f"pages.{pool}", [])
            table += pages[:section]
            table += [0] * (n_entries - len(table))

    groups = _add_recurrent_inputs(chunks, inputs) if is_recurrent else ()
    cross_group = 1 if chunks[0].cross_page is None else _add_cross_inputs(chunks, inputs)
    picture_rows = _add_picture_inputs(chunks, inputs) if has_pictures else None
    table_size = max(SMALLEST_TABLE, 1 << (n_entries - 1).bit_length())
    shape = BatchShape(len(tokens), len(wanted), table_size, groups, chunks[0].adapter, cross_group, picture_rows)
    return shape, inputs


def add_hidden_inputs(chunks: Sequence[Chunk], inputs: Inputs, width: int) -> None:
    """The hidden state before each chunk, and the row of the one before each token, among those and the step's own."""
    carried = np.zeros((len(chunks), width), np.float32)
    previous: list[int] = []
    for i, chunk in enumerate(chunks):
        if chunk.hidden and chunk.start in chunk.hidden.after:
            carried[i] = chunk.hidden.after[chunk.start]
        first = len(chunks) + len(previous)
        previous += [i, *range(first, first + len(chunk.tokens) - 1)]
    inputs |= {CARRIED: carried, PREVIOUS: previous}


def _add_recurrent_inputs(chunks: Sequence[Chunk], inputs: Inputs) -> tuple[tuple[int, int], ...]:
    inputs["source_slots"] = [chunk.source_slot for chunk in chunks]
    inputs["target_slots"] = [chunk.target_slot for chunk in chunks]
    runs = itertools.groupby(len(chunk.tokens) for chunk in chunks)
    return tuple((len(list(run)), length) for length, run in runs)


def _add_cross_inputs(chunks: Sequence[Chunk], inputs: Inputs) -> int:
    pages: list[Any] = [chunk.cross_page for chunk in chunks for _ in chunk.tokens]
    group_size, inputs["cross_pages"] = cross_groups(pages)
    return group_size


def _picture_rows(chunks: Sequence[Chunk]) -> tuple[int, int]:
    shapes = {rows.shape[1:] for chunk in chunks if chunk.pictures for rows in chunk.pictures.rows.values()}
    if len(shapes) > 1:
        raise ShapeError(f"the pictures of a prompt must have rows of one shape, got {sorted(shapes)}")
    n_rows, width = shapes.pop()
    return n_rows, width


def _add_picture_inputs(chunks: Sequence[Chunk], inputs: Inputs) -> tuple[int, int]:
    n_tokens, picture_rows = len(inputs["tokens"]), _picture_rows(chunks)
    rows = np.zeros((n_tokens, *picture_rows), np.float32)
    mask = np.zeros((n_tokens, 1), np.bool_)
    positions: NDArray[np.int32] = np.tile(np.array(inputs["positions"], np.int32), (4, 1))
    firsts = np.array(inputs["slots"], np.int32)
    ends = firsts.copy()

    first = 0  # the chunk's place in the step
    for chunk in chunks:
        start, stop = chunk.start, chunk.start + len(chunk.tokens)
        if chunk.pictures:
            positions[:, first : first + stop - start] = chunk.pictures.prompt.positions(start, stop)
            for span, encoded in chunk.pictures.rows.items():
                low, high = max(span.start, start), min(span.stop, stop)
                places = slice(first + low - start, first + high - start)
                rows[places] = encoded[low - span.start : high - span.start]
                mask[places] = True
                if span.is_two_way:
                    firsts[places] = firsts[places.start]
                    ends[places] = ends[places.stop - 1]
        first += stop - start

    inputs["positions"] = positions[0].tolist()
    inputs |= {"pictures.rows": rows, "pictures.mask": mask, "pictures.positions": positions}
    inputs |= {"pictures.firsts": firsts, "pictures.ends": ends}
    return picture_rows
