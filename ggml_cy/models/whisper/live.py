"""Transcribing sound as it comes, one utterance at a time."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ggml_cy.media.audio import RATE, Recording, Samples, levelled
from ggml_cy.models.whisper.segments import LiveSegment
from ggml_cy.models.whisper.transcription import Transcription
from ggml_cy.models.whisper.vad import CONTEXT, POSSIBLE, STEP, SURE, VoiceDetector, gain_for
from ggml_cy.models.whisper.windows import SILENCE, deepest_pause

LEAD = RATE // 2  # kept before an utterance
PAUSE, SHORT_PAUSE = RATE // 2, RATE // 5  # that end an utterance, and a long one
LONG, LONGEST = 10 * RATE, 25 * RATE
PROVISIONAL_EVERY = RATE
ABOVE_NOISE = 10  # times the power of the quietest frame
FADING = 0.998  # of the peak and of the noise that are remembered, at each frame: to half in 11 s


class Ear:
    """The chance of speech in each frame of a stream. Without a detector, it goes by loudness."""

    def __init__(self, detector: VoiceDetector | None) -> None:
        self.detector = detector
        self.state: Samples | None = None
        self.held = np.zeros(CONTEXT, np.float32)
        self.peak, self.noise = 0.0, SILENCE

    def hear(self, piece: Samples) -> Iterator[tuple[Samples, float]]:
        """Each frame that the piece completes. They go one by one, so the sizes of the pieces change nothing."""
        self.held = np.concatenate([self.held, piece])
        while len(self.held) >= CONTEXT + STEP:
            frame, self.held = self.held[: CONTEXT + STEP], self.held[STEP:]
            yield frame[CONTEXT:], self._chance(frame)

    def _chance(self, frame: Samples) -> float:
        if self.detector is None:
            power = max(float(frame.var()), SILENCE)
            self.noise = min(power, self.noise / FADING**10)
            return float(power > ABOVE_NOISE * self.noise)
        self.peak = max(float(np.abs(frame).max()), self.peak * FADING)
        scale = 1 / np.float32(self.peak) if self.peak > 1 else gain_for(self.peak)
        chances, self.state = self.detector.chances(frame * scale, self.state)
        return float(chances[0])


class Listener:
    def __init__(self, begin: Callable[[Recording], Transcription], detector: VoiceDetector | None) -> None:
        self.begin, self.ear = begin, Ear(detector)
        self.language: str | None = None
        self.frames: list[Samples] = []  # from the sample `start` on
        self.start = 0
        self.is_speaking = False
        self.n_quiet = self.n_unshown = 0  # samples since the last speech, and since the last provisional segment
        self.rested_at = 0.0

    def segments(self, pieces: Iterable[Samples]) -> Iterator[LiveSegment]:
        for piece in pieces:
            for frame, chance in self.ear.hear(piece):
                yield from self._add(frame, chance)
            is_due = self.n_unshown >= PROVISIONAL_EVERY and time.monotonic() >= self.rested_at
            if self.is_speaking and is_due and not self.n_quiet:
                yield from self._provisional()
        if self.is_speaking:
            self.frames.append(self.ear.held[CONTEXT:])
            yield from self._read(np.concatenate(self.frames), is_final=True)

    def _add(self, frame: Samples, chance: float) -> Iterator[LiveSegment]:
        self.frames.append(frame)
        self.is_speaking |= chance >= SURE
        if not self.is_speaking:
            self._drop(len(self.frames) - LEAD // STEP)
            return
        self.n_quiet = 0 if chance >= (SURE if self.n_quiet else POSSIBLE) else self.n_quiet + STEP
        self.n_unshown += STEP
        length = len(self.frames) * STEP
        if self.n_quiet >= (PAUSE if length < LONG else SHORT_PAUSE):
            self.is_speaking = False
            yield from self._final(len(self.frames))
        elif length >= LONGEST:
            yield from self._final(deepest_pause(np.concatenate(self.frames), length // 2, length) // STEP)

    def _drop(self, n_frames: int) -> None:
        if n_frames > 0:
            del self.frames[:n_frames]
            self.start += n_frames * STEP

    def _final(self, n_frames: int) -> Iterator[LiveSegment]:
        yield from self._read(np.concatenate(self.frames[:n_frames]), is_final=True)
        self._drop(n_frames)
        self.n_quiet = self.n_unshown = 0

    def _provisional(self) -> Iterator[LiveSegment]:
        """These take at most half of the time, so that a slow model does not fall behind."""
        began = time.monotonic()
        found = self._read(np.concatenate(self.frames), is_final=False)
        self.n_unshown, self.rested_at = 0, 2 * time.monotonic() - began
        if found:
            text, tokens = " ".join(one.text for one in found), [token for one in found for token in one.tokens]
            yield dataclasses.replace(found[0], end=found[-1].end, text=text, tokens=tokens, words=())

    def _read(self, samples: Samples, is_final: bool) -> list[LiveSegment]:
        work = self.begin(Recording(levelled(samples)))
        work.language = work.language or self.language
        work.origin = self.start
        if not is_final:
            work.options = dataclasses.replace(work.options, beam_size=1, word_timestamps=False, retries=False)
        found = [LiveSegment(**vars(one), is_final=is_final) for window in work.windows() for one in window]
        if is_final:
            self.language = work.language
        return found
