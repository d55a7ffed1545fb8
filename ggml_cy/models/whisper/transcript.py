"""Transcripts, and the formats they are written in."""

import dataclasses
import html
import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, with its times in seconds."""

    start: float
    end: float
    text: str
    tokens: list[int]


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


def _cue(segment: Segment, separator: str, text: str) -> str:
    """A blank line would end the cue, and an arrow start another."""
    line = " ".join(text.split()).replace("-->", "\u2192")
    return f"{_clock(segment.start, separator)} --> {_clock(segment.end, separator)}\n{line}\n\n"


@dataclass(frozen=True)
class Transcript:
    """What was said. `language` is a code such as "en", or None if none was given and nothing was heard."""

    text: str
    segments: list[Segment]
    language: str | None

    @property
    def tokens(self) -> list[int]:
        """The text tokens of all the segments."""
        return [token for segment in self.segments for token in segment.tokens]

    def to_srt(self) -> str:
        """SubRip subtitles."""
        return "".join(f"{i}\n{_cue(segment, ',', segment.text)}" for i, segment in enumerate(self.segments, 1))

    def to_vtt(self) -> str:
        """WebVTT subtitles."""
        return "WEBVTT\n\n" + "".join(_cue(one, ".", html.escape(one.text, quote=False)) for one in self.segments)

    def to_json(self) -> str:
        """An object with this class's fields."""
        return json.dumps(dataclasses.asdict(self))
