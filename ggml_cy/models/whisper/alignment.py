"""The times of words, from the attention that their tokens pay to the frames of sound."""

import codecs
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MEDIAN_FRAMES = 7
SPACING_VOWELS = "\u0e33\u0eb3"  # Thai's and Lao's AM: letters to Unicode, but part of the consonant before them


def cheapest_path(costs: NDArray[Any]) -> NDArray[np.intp]:
    """Dynamic time warping: the column at which the cheapest path from corner to corner enters each row.

    A path moves right, down or diagonally, and pays for each cell that it visits.
    """
    n_rows, n_columns = costs.shape
    columns, totals = np.arange(n_columns), np.full(n_columns, np.inf)
    entries, is_diagonal = np.empty(costs.shape, np.intp), np.empty(costs.shape, bool)
    for row in range(n_rows):
        diagonal = np.concatenate([[np.inf if row else 0], totals[:-1]])
        is_diagonal[row] = diagonal <= totals
        # Entering at column k and walking to j costs what came before, plus sums[j] - sums[k - 1].
        sums = costs[row].cumsum(dtype=np.float64)
        entering = np.minimum(diagonal, totals) - (sums - costs[row])
        best = np.minimum.accumulate(entering)
        entries[row] = np.maximum.accumulate(np.where(entering == best, columns, 0))
        totals = best + sums

    path, column = np.empty(n_rows, np.intp), n_columns - 1
    for row in reversed(range(n_rows)):
        path[row] = entries[row, column]
        column = path[row] - is_diagonal[row, path[row]]
    return path


def start_frames(attention: NDArray[Any]) -> list[int]:
    """Of each row of (tokens, frames)."""
    padded = np.pad(attention, [(0, 0), (MEDIAN_FRAMES // 2,) * 2], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, MEDIAN_FRAMES, axis=1)
    return cheapest_path(-np.sort(windows)[..., MEDIAN_FRAMES // 2]).tolist()


def is_punctuation(text: str) -> bool:
    return all(unicodedata.category(letter)[0] in "PZ" for letter in text)


def word_spans(pieces: Sequence[bytes], has_spaces: bool) -> list[tuple[range, int]]:
    """The tokens of each word, and the end of those that are spoken, which its closing punctuation is not.

    In a language without spaces, a word is as few tokens as make whole characters, with their marks.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    starts, spoken_ends, begin = [0], [0], 0
    for end, piece in enumerate(pieces, 1):
        decoder.decode(piece, final=end == len(pieces))
        if decoder.getstate()[0]:  # within a character
            continue
        text = b"".join(pieces[begin:end]).decode(errors="replace")
        is_silent, has_begun = is_punctuation(text), spoken_ends[-1] > starts[-1]
        is_mark = bool(text) and (unicodedata.category(text[0])[0] == "M" or text[0] in SPACING_VOWELS)
        if has_begun and (text.startswith(" ") or not (has_spaces or is_silent or is_mark)):
            starts.append(begin)
            spoken_ends.append(begin)
        if not is_silent:
            spoken_ends[-1] = end
        begin = end
    if len(starts) > 1 and spoken_ends[-1] == starts[-1]:  # punctuation that stands alone at the end
        del starts[-1], spoken_ends[-1]
    ends = [*starts[1:], len(pieces)]
    return [(range(start, end), spoken) for start, end, spoken in zip(starts, ends, spoken_ends, strict=True)]
