"""Reading one window of sound: its language, its tokens, and the times of its words."""

import functools
import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import log_total
from ggml_cy.media.audio import RATE
from ggml_cy.models.whisper.alignment import start_frames, word_spans
from ggml_cy.models.whisper.decoding import Window
from ggml_cy.models.whisper.rules import Rules
from ggml_cy.models.whisper.search import Goal, Hypothesis
from ggml_cy.models.whisper.sharing import Work
from ggml_cy.models.whisper.tokens import WITHOUT_SPACES
from ggml_cy.models.whisper.windows import FRAME, is_steady
from ggml_cy.text.tokenizer import Tokenizer

RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1)
FASTEST_SPEECH = 30  # bytes of compressible text per second
NO_SPEECH = 0.6  # from this probability on, a window needs confident text to count as speech
DOUBTED = 0.3  # from this one on, a steady sound is noise
NO_LANGUAGE = 0.5  # speech makes its language likelier than this
CONFIDENT, PLAUSIBLE = -0.5, -1.0  # mean log-probabilities


@dataclass(frozen=True)
class Options:
    language: str | None
    multilingual: bool
    translate: bool
    timestamps: bool
    word_timestamps: bool
    prompt: list[int]
    beam_size: int
    temperature: float
    retries: bool = True


class TimedWord(NamedTuple):
    """Its times are samples of the window."""

    tokens: list[int]
    start: int
    end: int
    probability: float


@dataclass
class Phrase:
    """What lies between two timestamps."""

    start: int
    end: int
    tokens: list[int]
    log_probabilities: list[float]
    words: list[TimedWord]


class WindowReader:
    """`logits` follow the start token alone. They tell the language, and whether there is speech at all."""

    def __init__(self, window: Window, logits: Logits, rules: Rules, tokenizer: Tokenizer, options: Options) -> None:
        self.window, self.rules, self.tokenizer, self.options = window, rules, tokenizer, options
        self.samples, self.special = window.samples, rules.special
        self.no_speech = float(np.exp(logits[self.special.no_speech] - log_total(logits)))
        of_languages = logits[self.special.first_language :][: len(self.special.languages)]
        self.likeliest_language = self.special.languages[of_languages.argmax()]
        self.language_probability = float(np.exp(of_languages.max() - log_total(of_languages)))
        self.may_be_music = self.language_probability < NO_LANGUAGE and not options.language

    def _opening(self, language: str, timestamps: bool) -> list[int]:
        special, tokens = self.special, [self.special.start]
        if special.is_multilingual:
            tokens.append(special.first_language + special.languages.index(language))
            tokens.append(special.translate if self.options.translate else special.transcribe)
        return tokens if timestamps else [*tokens, special.no_timestamps]

    def _loops(self, found: Hypothesis) -> bool:
        """People do repeat themselves. It is a loop if it never ends, is too fast to be spoken, or is over music."""
        text = b"".join(self.tokenizer.token_bytes(token) for token in found.tokens if token < self.special.end)
        is_endless = not found.has_ended or len(text) > FASTEST_SPEECH * len(self.samples) / RATE
        return (is_endless or self.may_be_music) and len(text) > 2.4 * len(zlib.compress(text))

    def attempt(self, language: str, temperature: float) -> Work[Hypothesis]:
        options = self.options
        prompt = [self.special.previous, *options.prompt] if options.prompt else []
        prompt += self._opening(language, options.timestamps)
        restrict = functools.partial(self.rules.apply, timestamps=options.timestamps)
        length = self.window.decoder.text_length
        most_tokens = min(length // 2, length - len(prompt) - 2)  # aligning them adds a few
        goal = Goal(prompt, restrict, self.special.end, max(most_tokens, 1))
        if options.beam_size > 1 and not temperature:
            return self.window.search_beams(goal, options.beam_size)
        return self.window.sample(goal, temperature)

    def decode(self, language: str) -> Work[Hypothesis]:
        """It has no tokens if they would be invented. What loops or is improbable is tried at rising temperatures."""
        if self.no_speech > DOUBTED and is_steady(self.samples):
            return Hypothesis()
        first, attempts = self.options.temperature, []
        for temperature in [first, *(later for later in RETRY_TEMPERATURES if later > first and self.options.retries)]:
            found = yield from self.attempt(language, temperature)
            found = found._replace(temperature=float(temperature))
            attempts.append(found)
            if self.no_speech >= NO_SPEECH or (found.mean > PLAUSIBLE and not self._loops(found)):
                break
        best = max(attempts, key=lambda one: (not self._loops(one), one.mean))
        is_speech = self.no_speech < NO_SPEECH or best.mean > CONFIDENT
        if self.may_be_music and best.mean <= PLAUSIBLE:
            is_speech = False
        return best if is_speech and not self._loops(best) else Hypothesis()

    def phrases(self, found: Hypothesis) -> list[Phrase]:
        """The last may have no tokens. Text that no timestamp closes lasts to the end of the window."""
        length = len(self.samples)
        phrases = [Phrase(0, length, [], [], [])]
        for token, log_probability in zip(found.tokens, found.log_probabilities, strict=True):
            last = phrases[-1]
            if token < self.special.first_timestamp:
                last.tokens.append(token)
                last.log_probabilities.append(log_probability)
                continue
            now = min((token - self.special.first_timestamp) * FRAME, length)
            if last.tokens:
                last.end = now
                phrases.append(Phrase(now, length, [], [], []))
            else:
                last.start = now
        return phrases

    def time_words(self, phrases: list[Phrase], language: str, end: int) -> None:
        """Gives the phrases their words, which lie before the sample `end`."""
        opening = self._opening(language, timestamps=False)
        spoken = [token for one in phrases for token in one.tokens]
        attention = self.window.attention_to_frames([*opening, *spoken, self.special.end], max(end // FRAME, 1))
        # A token is heard while it is being predicted, which is in the row before its own.
        starts = [frame * FRAME for frame in start_frames(attention[len(opening) - 1 : -1])]
        has_spaces = self.options.translate or language not in WITHOUT_SPACES
        for phrase in phrases:
            for span, spoken_end in word_spans(list(map(self.tokenizer.token_bytes, phrase.tokens)), has_spaces):
                probability = sum(math.exp(phrase.log_probabilities[i]) for i in span) / len(span)
                own = phrase.tokens[span.start : span.stop]
                phrase.words.append(TimedWord(own, starts[span.start], starts[spoken_end], probability))
            starts = starts[len(phrase.tokens) :]
