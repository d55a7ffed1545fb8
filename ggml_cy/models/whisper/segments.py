"""The parts of a transcript."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Word:
    """A word with its punctuation, and its times in seconds. `probability` is the mean of its tokens'."""

    text: str
    start: float
    end: float
    probability: float


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, with its times in seconds. It has `words` if they were asked for.

    `log_probability` is the mean over the tokens of its window, and `no_speech_probability` is that window's too, as is
    the `temperature` at which it was decoded.
    """

    start: float
    end: float
    text: str
    tokens: list[int]
    words: tuple[Word, ...] = ()
    language: str | None = field(default=None, compare=False)
    log_probability: float = field(default=0.0, compare=False)
    no_speech_probability: float = field(default=0.0, compare=False)
    temperature: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class LiveSegment(Segment):
    """From `listen`. One that is not final covers all since the last final one, and the next replaces it."""

    is_final: bool = True
