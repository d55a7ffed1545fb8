"""Transcripts."""

import dataclasses
import html
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from ggml_cy.models.whisper.segments import Segment
from ggml_cy.models.whisper.subtitles import cues_of


@dataclass(frozen=True)
class Transcript:
    """What was said. Iterating gives its segments.

    `language` is a code such as "en": the one that was given or detected, or None if nothing was heard.
    `duration` is the recording's, in seconds. If a recording in a list could not be read to its end, `error` says
    why, and the rest is what was heard until then.
    """

    text: str
    segments: list[Segment]
    language: str | None
    duration: float = field(default=0.0, compare=False)
    error: str | None = None

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.segments)

    @property
    def tokens(self) -> list[int]:
        """The text tokens of all the segments."""
        return [token for segment in self.segments for token in segment.tokens]

    def to_srt(self, *, line_length: int | None = None, max_lines: int = 2) -> str:
        """SubRip subtitles, with a cue of one line for each segment.

        With a `line_length`, for which 42 is usual, segments are wrapped, and split into cues of up to `max_lines`.
        """
        cues = cues_of(self.segments, line_length, max_lines)
        return "".join(f"{number}\n{cue.written(',', str)}" for number, cue in enumerate(cues, 1))

    def to_vtt(self, *, line_length: int | None = None, max_lines: int = 2) -> str:
        """WebVTT subtitles, with the options of `to_srt`."""
        cues = cues_of(self.segments, line_length, max_lines)
        return "WEBVTT\n\n" + "".join(cue.written(".", lambda text: html.escape(text, quote=False)) for cue in cues)

    def to_json(self) -> str:
        """An object with this class's fields. `error` is left out if there is none."""
        fields = dataclasses.asdict(self)
        if self.error is None:
            del fields["error"]
        return json.dumps(fields)
