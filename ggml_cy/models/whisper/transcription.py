"""One recording, window after window."""

import collections
import contextlib
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ggml_cy.media.audio import RATE, Recording, Samples, levelled
from ggml_cy.models.whisper.decoding import SharedDecoder, Window
from ggml_cy.models.whisper.rules import Rules
from ggml_cy.models.whisper.search import Hypothesis
from ggml_cy.models.whisper.segments import Segment, Word
from ggml_cy.models.whisper.sharing import Work
from ggml_cy.models.whisper.transcript import Transcript
from ggml_cy.models.whisper.vad import VoiceDetector
from ggml_cy.models.whisper.window_reader import CONFIDENT, DOUBTED, Options, Phrase, WindowReader
from ggml_cy.models.whisper.windows import MARGIN, deepest_pause, sounding, tightened, window_end
from ggml_cy.text.tokenizer import Tokenizer

LEFTOVER = 2 * RATE  # more than this after a window's last segment is decoded again
SEARCHED = 8 * RATE  # for a pause, before the end of a window that has no end of a sentence
SHORTEST_WORD = RATE // 3
SURE_OF_LANGUAGE, ENOUGH_TOKENS = 0.7, 12  # for a window to settle the language
SENTENCE_END = re.compile(r"(?<!\.\.)[.!?。！？।؟][\"'”’)」]*$")

Sounds = NDArray[np.intp]


class Transcription:
    """It holds a turn only while it reads a window, so a stream that nobody reads keeps no other call waiting."""

    def __init__(
        self,
        recording: Recording,
        options: Options,
        decoder: SharedDecoder,
        rules: Rules,
        tokenizer: Tokenizer,
        detector: VoiceDetector | None,
    ) -> None:
        self.recording, self.options = recording, options
        self.decoder, self.rules, self.tokenizer, self.detector = decoder, rules, tokenizer, detector
        self.language = options.language
        self.start = 0  # of the next window
        self.origin = 0  # of the recording, in a longer stream

    def windows(self) -> Iterator[list[Segment]]:
        """The segments of each window, for a caller that has only this recording."""
        with contextlib.closing(self.recording):
            while True:
                (segments,) = self.decoder.queue.run([self.next_window()])
                if segments is None:
                    return
                yield segments

    def next_window(self) -> Work[list[Segment] | None]:
        """Its segments, or None at the end. A stretch that is skipped as quiet counts as a window."""
        self.decoder.check_open()
        longest = self.decoder.window_length
        samples = self.recording.read(self.start, longest + 1)
        if not samples.size:
            return None
        is_last = len(samples) <= longest
        samples = levelled(samples[:longest])
        sounds = sounding(samples)
        if self.detector and sounds.size:
            sounds = sounds[self.detector.is_near_speech(samples, sounds)]

        segments: list[Segment] = []
        if not sounds.size:
            n_done = len(samples) if is_last else len(samples) - RATE
        elif sounds[0] >= RATE:
            n_done = int(sounds[0]) - MARGIN
        else:
            end = window_end(samples, sounds)
            window = yield from self.decoder.open(samples[:end])
            with contextlib.closing(window):
                segments, n_done = yield from self._read(window, sounds, may_go_on=end is None and not is_last)
        self.start += n_done
        return segments

    def _read(self, window: Window, sounds: Sounds, may_go_on: bool) -> Work[tuple[list[Segment], int]]:
        """The segments, and how many samples they account for."""
        logits = yield from window.logits_after([self.rules.special.start])
        reader = WindowReader(window, logits, self.rules, self.tokenizer, self.options)
        language = self.language or reader.likeliest_language
        found = yield from reader.decode(language)
        self._settle_language(reader, found)
        phrases, length = reader.phrases(found), len(reader.samples)
        end = self._covered(reader, found, phrases, may_go_on)
        phrases = [one for one in phrases if self.tokenizer.decode(one.tokens).strip()]
        if not phrases:
            return [], self._late_pause(reader.samples, length) if may_go_on else length

        # The model puts a full stop wherever its sound ends, so one counts only if it has heard what follows.
        is_whole = self._ends_sentence(phrases[-1].tokens) and end <= length - RATE // 2
        is_cut_short = (may_go_on or end < length) and not is_whole
        if self.options.word_timestamps or is_cut_short or not self.options.timestamps:
            reader.time_words(phrases, language, end)
        text_end = length if self.options.timestamps else phrases[-1].words[-1].end
        if RATE <= text_end < sounds[sounds < length][-1] - LEFTOVER:  # it may have stopped at a new speaker
            end = deepest_pause(reader.samples, text_end - MARGIN, text_end + RATE // 2)
        elif is_cut_short:
            phrases, end = self._whole_sentences(phrases, reader.samples, end)
        segments = [self._segment(one, sounds, end, language, reader, found) for one in phrases]
        return [segment for segment in segments if segment], end

    def _settle_language(self, reader: WindowReader, found: Hypothesis) -> None:
        """Music and noise get a language too, so only clear speech decides for the rest of the recording."""
        is_clear = reader.no_speech < DOUBTED and found.mean > CONFIDENT and len(found.tokens) >= ENOUGH_TOKENS
        if is_clear and reader.language_probability > SURE_OF_LANGUAGE and not self.options.multilingual:
            self.language = self.language or reader.likeliest_language

    def _covered(self, reader: WindowReader, found: Hypothesis, phrases: list[Phrase], may_go_on: bool) -> int:
        """The samples that the text accounts for. A start with no text is how the model says that more follows."""
        length, last = len(reader.samples), phrases[-1]
        if len(phrases) < 2 or last.start < RATE or (last.tokens and found.has_ended):
            return length
        n_stamps = sum(token >= reader.special.first_timestamp for token in found.tokens)
        if length - last.start <= (SHORTEST_WORD if may_go_on or n_stamps % 2 else LEFTOVER):
            return length
        del phrases[-1]
        return deepest_pause(reader.samples, last.start - RATE // 2, last.start + RATE // 4)

    def _late_pause(self, samples: Samples, end: int) -> int:
        return deepest_pause(samples, max(end - SEARCHED, end // 2), end)

    def _ends_sentence(self, tokens: list[int]) -> bool:
        return bool(SENTENCE_END.search(self.tokenizer.decode(tokens)))

    def _whole_sentences(self, phrases: list[Phrase], samples: Samples, end: int) -> tuple[list[Phrase], int]:
        """Leaves an unfinished sentence to the next window or, if it takes up most of this one, its last words."""
        words = [word for phrase in phrases for word in phrase.words]
        for n_kept in reversed(range(1, len(words))):
            last, following = words[n_kept - 1 : n_kept + 1]
            if last.end >= max(end // 2, RATE) and self._ends_sentence(last.tokens):
                cut = deepest_pause(samples, last.end - MARGIN, following.start + MARGIN)
                break
        else:
            cut = self._late_pause(samples, end) if end > len(samples) - RATE // 2 else end
            n_kept = sum(word.end < cut + MARGIN // 2 for word in words) if cut < end else len(words)
        for phrase in phrases:
            phrase.words = phrase.words[:n_kept]
            n_kept -= len(phrase.words)
            phrase.tokens = [token for word in phrase.words for token in word.tokens]
        return [phrase for phrase in phrases if phrase.words], cut

    def _segment(
        self, phrase: Phrase, sounds: Sounds, limit: int, language: str, reader: WindowReader, found: Hypothesis
    ) -> Segment | None:
        """None for text over a stretch with no sound, which is invented."""

        def seconds(span: tuple[int, int]) -> list[float]:
            return [round((self.origin + self.start + min(sample, limit)) / RATE, 3) for sample in span]

        if not (span := tightened(sounds, phrase.start, phrase.end)):
            return None
        words = []
        for word in phrase.words if self.options.word_timestamps else []:
            start, end = seconds(tightened(sounds, word.start, word.end) or (word.start, word.end))
            words.append(Word(self.tokenizer.decode(word.tokens).strip(), start, end, word.probability))
        start, end = (words[0].start, words[-1].end) if words else seconds(span)
        text = self.tokenizer.decode(phrase.tokens).strip()
        of_window = language, found.mean, reader.no_speech, found.temperature
        return Segment(start, end, text, phrase.tokens, tuple(words), *of_window)

    def transcript(self, segments: list[Segment]) -> Transcript:
        counts = collections.Counter(segment.language for segment in segments for _ in segment.tokens)
        language = self.language or max(counts, key=counts.__getitem__, default=None)
        text = self.tokenizer.decode([token for segment in segments for token in segment.tokens]).strip()
        return Transcript(text, segments, language, self.recording.n_read / RATE)
