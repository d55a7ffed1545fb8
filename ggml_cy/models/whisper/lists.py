"""Transcribing whole recordings: one, or a list whose members share the decoder's steps."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ggml_cy._base.errors import ArgumentError, FileError, FormatError, ShapeError
from ggml_cy._base.progress import progress_bar
from ggml_cy.media.audio import MAX_CHANNELS, RATE, Recording, checked_rate
from ggml_cy.media.extras import check_can_open, is_file
from ggml_cy.models.whisper.segments import Segment
from ggml_cy.models.whisper.sharing import WindowQueue, Work
from ggml_cy.models.whisper.transcript import Transcript
from ggml_cy.models.whisper.transcription import Transcription

UNREADABLE = (FileError, FormatError, ArgumentError, ShapeError)  # what an odd recording raises

Advance = Callable[[float], None]
# From a recording's seconds, or 0 if they are unknown, to a context with a function that adds to the seconds done.
Meter = Callable[[float], contextlib.AbstractContextManager[Advance]]


def is_several(audio: object) -> bool:
    """A list of numbers is one recording, and so is a list of short rows with a number for each channel."""
    if not (isinstance(audio, list | tuple) and audio):
        return False
    first = audio[0]
    if isinstance(first, np.ndarray):
        return not 1 <= first.size <= MAX_CHANNELS
    return is_file(first)


def _check_argument(audio: object, sample_rate: int | None) -> None:
    """So that a caller's mistake raises before any work is done. What is in a recording is not looked at."""
    if checked_rate(audio, sample_rate) is not None:
        with contextlib.suppress(*UNREADABLE):
            Recording(audio, sample_rate).close()
    else:
        check_can_open(audio)


def _can_be_read_together(recordings: Sequence[Any]) -> bool:
    """An open file has only one position, and one program may feed several pipes in turn."""
    open_files = [audio for audio in recordings if hasattr(audio, "read")]
    if len(set(map(id, open_files))) < len(open_files):
        return False
    paths = [audio for audio in recordings if isinstance(audio, str | os.PathLike)]
    return all(map(_is_seekable, open_files)) and all(map(os.path.isfile, paths))


def _is_seekable(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except Exception:  # if that matters, reading the file reports it
        return False


# ---- Progress


def _own_bar(is_shown: bool, seconds: float) -> contextlib.AbstractContextManager[Advance]:
    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]" if seconds else "{desc}: {n:.0f} s"
    return progress_bar("transcribing", seconds, is_shown, bar_format=layout)


@contextlib.contextmanager
def _part_of_bar(advance: Advance, seconds: float) -> Iterator[Advance]:
    """Each recording is one unit of the bar."""
    left = 1 - 1e-9  # so that rounding never takes the bar past its end

    def advance_seconds(amount: float) -> None:
        nonlocal left
        share = min(amount / seconds, left) if seconds else 0
        left -= share
        advance(share)

    try:
        yield advance_seconds
    finally:
        advance(left)


# ---- The work


def _read_to_end(work: Transcription, segments: list[Segment], meter: Meter) -> Work[None]:
    """Adds to `segments`, so that the caller has them also if this raises."""
    total = work.recording.seconds or 0
    shown = 0.0
    with contextlib.closing(work.recording), meter(total) as advance:
        while (found := (yield from work.next_window())) is not None:
            segments += found
            done = work.start / RATE
            if total:
                done = min(done, total * (1 - 1e-9))  # a header may understate the length
            advance(done - shown)
            shown = done


def transcribe_one(queue: WindowQueue, work: Transcription, progress: bool) -> Transcript:
    segments: list[Segment] = []
    queue.run([_read_to_end(work, segments, functools.partial(_own_bar, progress))])
    return work.transcript(segments)


def transcribe_several(
    queue: WindowQueue,
    recordings: Sequence[Any],
    sample_rate: int | None,
    begin: Callable[[Recording], Transcription],
    progress: bool,
) -> list[Transcript]:
    """One that cannot be read gets a warning and an `error`."""
    for audio in recordings:
        _check_argument(audio, sample_rate)

    def read(audio: Any, meter: Meter) -> Work[Transcript]:
        work = None
        segments: list[Segment] = []
        try:
            work = begin(Recording(audio, sample_rate))
            yield from _read_to_end(work, segments, meter)
        except UNREADABLE as error:
            logging.getLogger("ggml_cy").warning("%s", error)
            heard = work.transcript(segments) if work else Transcript("", [], None)
            return dataclasses.replace(heard, error=str(error))
        return work.transcript(segments)

    if len(recordings) == 1 or not _can_be_read_together(recordings):
        return queue.run(read(audio, functools.partial(_own_bar, progress)) for audio in recordings)
    layout = "{l_bar}{bar}| {n:.1f}/{total} recordings [{elapsed}<{remaining}]"
    with progress_bar("transcribing", len(recordings), progress, bar_format=layout) as advance:
        meter = functools.partial(_part_of_bar, advance)
        return queue.run((read(audio, meter) for audio in recordings), queue.parallel)
