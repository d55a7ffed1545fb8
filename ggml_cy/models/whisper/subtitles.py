"""From segments to the cues of subtitles."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ggml_cy._base.checks import checked_count
from ggml_cy._base.locks import import_dependency
from ggml_cy.models.whisper.segments import Segment

# What a reader sees as one letter. Thai and Lao write some vowels before the consonant that they belong to.
LETTER = r"[\u0e40-\u0e44\u0ec0-\u0ec4](?!\s)\X|\X"


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]

    def written(self, separator: str, escaped: Callable[[str], str]) -> str:
        """An arrow in the text would start another cue."""
        text = escaped("\n".join(self.lines)).replace("-->", "\u2192")
        return f"{_clock(self.start, separator)} --> {_clock(self.end, separator)}\n{text}\n\n"


def _n_letters(text: str) -> int:
    return len("".join(text.split()))


def _letters(text: str) -> list[str]:
    return import_dependency("regex").findall(LETTER, text)


def _runs(text: str) -> list[list[str]]:
    """The letters between the places where a line may well end: spaces, and hyphens within words."""
    letters = _letters(text)
    runs: list[list[str]] = []
    for i, letter in enumerate(letters):
        is_after_hyphen = i > 2 and letters[i - 1] == "-" and letter[0].isalpha() and letters[i - 2][0].isalpha()
        if i == 0 or " " in (letter, letters[i - 1]) or is_after_hyphen:
            runs.append([])
        runs[-1].append(letter)
    return runs


def _lines(runs: list[list[str]], line_length: int) -> list[str]:
    """A run that fits on no line is broken between its letters."""
    lines = [""]
    for run in runs:
        whole = "".join(run)
        for piece in [whole] if len(whole) <= line_length else run:
            if piece != " " and lines[-1] and len(lines[-1]) + len(piece) > line_length:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip(" ") for line in lines if line.strip()]


def _even_lines(text: str, line_length: int, max_lines: int) -> list[str]:
    """As short as they can be without needing another cue, so that the last cue is not one stray word."""
    runs = _runs(text)
    lines = _lines(runs, line_length)
    most = len(lines) if len(lines) <= max_lines else -(-len(lines) // max_lines) * max_lines
    longest_word = max(map(len, text.split()), default=0)
    shortest = max(len(text) // max(most, 1), longest_word if longest_word <= line_length else 1, 1)
    tried = (_lines(runs, length) for length in range(shortest, min(line_length, len(text))))
    return next((shorter for shorter in tried if len(shorter) <= most), lines)


def _letter_times(segment: Segment) -> list[tuple[float, float]]:
    """Each letter gets an equal share of its word's time or, without words, of the segment's."""
    n_letters = _n_letters(segment.text)
    spans = [(word.text, word.start, word.end) for word in segment.words]
    if sum(_n_letters(text) for text, _, _ in spans) != n_letters:
        spans = [(segment.text, segment.start, segment.end)]
    times: list[tuple[float, float]] = []
    for text, start, end in spans:
        count = _n_letters(text)
        times += itertools.pairwise(start + (end - start) * i / max(count, 1) for i in range(count + 1))
    return times


def _wrapped(segment: Segment, text: str, line_length: int, max_lines: int) -> Iterator[Cue]:
    lines, times, first = _even_lines(text, line_length, max_lines), _letter_times(segment), 0
    for i in range(0, len(lines), max_lines):
        own = lines[i : i + max_lines]
        end = first + _n_letters("".join(own))
        yield Cue(times[first][0], times[end - 1][1], own)
        first = end


def _with_whole_letters(segments: Iterable[Segment]) -> list[Segment]:
    """The model may put a timestamp between a letter and its mark, which then goes back to the earlier segment."""
    mended: list[Segment] = []
    for segment in segments:
        earlier = mended[-1].text if mended else ""
        # Only marks, joiners and the like go on with a letter of any kind.
        if earlier.strip() and (rest := _letters(f"a{segment.text}")[0][1:]):
            mended[-1] = dataclasses.replace(mended[-1], text=earlier + rest)
            segment = dataclasses.replace(segment, text=segment.text[len(rest) :])
            if not segment.text.strip():
                continue
        mended.append(segment)
    return mended


def cues_of(segments: Iterable[Segment], line_length: int | None, max_lines: int) -> list[Cue]:
    max_lines = checked_count(max_lines, "max_lines", 1)
    line_length = None if line_length is None else checked_count(line_length, "line_length", 1)
    cues = []
    for segment in _with_whole_letters(segments):
        text = " ".join(segment.text.split())  # a blank line would end the cue
        if line_length is None:
            cues.append(Cue(segment.start, segment.end, [text]))
        else:
            cues += _wrapped(segment, text, line_length, max_lines)
    return cues
