"""The speech recogniser that `load` returns."""

from typing import Any

from ggml_cy._checks import checked_flag
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy._errors import ArgumentError, FormatError, UnsupportedError
from ggml_cy._locks import preload
from ggml_cy._progress import progress_bar
from ggml_cy._settings import Settings
from ggml_cy.models.loading import checked_kv_type
from ggml_cy.models.model import Model
from ggml_cy.models.weights import Weights
from ggml_cy.models.whisper.audio import RATE, Samples, read_audio
from ggml_cy.models.whisper.decoding import WindowDecoder
from ggml_cy.models.whisper.network import NAME, Whisper
from ggml_cy.models.whisper.tokens import SECONDS_PER_TIMESTAMP, SpecialTokens
from ggml_cy.models.whisper.transcript import Segment, Transcript
from ggml_cy.models.whisper.windows import is_steady, next_sound, window_end
from ggml_cy.text.tokenizer import Tokenizer

NO_SPEECH = 0.6  # from this probability on, a window needs confident text to count as speech
DOUBTED = 0.3  # from this one on, a steady sound is noise
CONFIDENT = -0.5  # mean log probability
LEFTOVER = 2 * RATE  # more than this after a window's last segment is decoded again
SHORTEST_WORD = RATE // 3


class SpeechModel(Model):
    """A model that turns speech into text."""

    _kind = "a speech model"
    _layer_names = (r"encoder\.blocks\.([0-9]+)\.", r"decoder\.blocks\.([0-9]+)\.")

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        kv_type: str = "f16",
        gpu_layers: int | None = None,
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers)
        preload("numpy.fft", "numpy.ma", "numpy.random")
        self._recipe["kv_type"] = kv_type
        network = Whisper(Settings(file.metadata, file.path, f"{NAME}."), Weights(file.tensors, file.path))
        self._special, self._tokenizer = (
            SpecialTokens(network.vocab_size, file.path),
            Tokenizer(file.metadata, file.path),
        )
        if self._tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self._tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")
        if network.audio_length < 100 or network.text_length < 8:
            raise FormatError(f"{file.path} has too few positions for a window of speech")
        self.languages: tuple[str, ...] = self._special.languages
        self._decoder = WindowDecoder(network, self._tokenizer, self._special, checked_kv_type(kv_type), self._planner)

    def _main_plans(self) -> list[Plan]:
        return [self._decoder.encoder, self._decoder.decoder]

    def _spoken(self, window: Samples, no_speech: float, language: str, translate: bool, timestamps: bool) -> list[int]:
        """The tokens of the window that was just encoded, or none if they would be invented."""
        if no_speech > DOUBTED and is_steady(window):
            return []
        attempt = self._decoder.decode(language, translate, timestamps, retries=no_speech < NO_SPEECH)
        is_speech = no_speech < NO_SPEECH or attempt.log_probability > CONFIDENT
        return attempt.tokens if is_speech and not attempt.loops else []

    def _segments(self, tokens: list[int], start: int, end: int) -> tuple[list[Segment], int]:
        """The segments of a window, and the sample where the next window starts."""
        segments, words, since = [], list[int](), start

        def close(until: int) -> None:
            if text := self._tokenizer.decode(words).strip():
                segments.append(Segment(since / RATE, until / RATE, text, words))

        for token in tokens:
            if token < self._special.first_timestamp:
                words.append(token)
                continue
            now = min(end, start + round((token - self._special.first_timestamp) * SECONDS_PER_TIMESTAMP * RATE))
            close(now)
            words, since = [], now
        # A start with no text is how the model says that more follows, which it leaves to the next window.
        is_unfinished = not words and sum(token >= self._special.first_timestamp for token in tokens) % 2
        if segments and since - start >= RATE and end - since > (SHORTEST_WORD if is_unfinished else LEFTOVER):
            return segments, since
        close(end)
        return segments, end

    def transcribe(
        self,
        audio: Any,
        *,
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = True,
        progress: bool = False,
    ) -> Transcript:
        """Transcribe a sound or video file, or mono samples at 16 kHz as floats from -1 to 1.

        `language` is one of `languages`; by default the first speech decides. `translate` gives English text. Without
        `timestamps`, a segment is a whole window of up to 30 seconds.
        """
        for name, flag in {"translate": translate, "timestamps": timestamps, "progress": progress}.items():
            checked_flag(flag, name)
        if language is not None and not (isinstance(language, str) and language in self.languages):
            raise ArgumentError(f"the language must be one of {', '.join(self.languages)}, got {language!r:.40}")
        if translate and not self._special.is_multilingual:
            raise UnsupportedError("this model knows only English, and cannot translate")
        samples, decoder = read_audio(audio), self._decoder
        segments, start, done = list[Segment](), 0, 0
        layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"
        bar = progress_bar("transcribing", len(samples), progress, bar_format=layout, unit_scale=1 / RATE)
        with self._lock, bar as advance:
            while (start := next_sound(samples, start)) < len(samples):
                end = window_end(samples, start, decoder.window)
                detected, no_speech = decoder.encode(samples[start:end])
                tokens = self._spoken(samples[start:end], no_speech, language or detected, translate, timestamps)
                found, start = self._segments(tokens, start, end)
                segments += found
                language = language or (detected if found else None)
                advance(start - done)
                done = start
            advance(len(samples) - done)
        return Transcript(
            self._tokenizer.decode([token for one in segments for token in one.tokens]).strip(), segments, language
        )
