"""The speech recogniser that `load` returns."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from ggml_cy._base.checks import checked_count, checked_flag, checked_fraction
from ggml_cy._base.errors import ArgumentError, DTypeError, FileError, FormatError, ShapeError
from ggml_cy._base.locks import preload
from ggml_cy._base.progress import progress_bar
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy.media.audio import MAX_CHANNELS, RATE, Recording, Samples, checked_rate
from ggml_cy.media.extras import check_can_open, is_file
from ggml_cy.models.loading import checked_kv_type
from ggml_cy.models.model import Model
from ggml_cy.models.weights import Weights
from ggml_cy.models.whisper.decoding import SpeechEngine
from ggml_cy.models.whisper.network import NAME, Whisper
from ggml_cy.models.whisper.rules import Rules
from ggml_cy.models.whisper.segments import Segment
from ggml_cy.models.whisper.tokens import SpecialTokens
from ggml_cy.models.whisper.transcript import Transcript
from ggml_cy.models.whisper.transcription import Transcription
from ggml_cy.models.whisper.window_reader import Options, WindowReader
from ggml_cy.text.tokenizer import Tokenizer

MAX_BEAMS = 16
LONGEST_TOKEN = 256  # characters, with room to spare
UNREADABLE = (FileError, FormatError, ArgumentError, ShapeError)  # what an odd recording raises


def _is_several(audio: object) -> bool:
    """A list of numbers is one recording, and so is a list of short rows with a number for each channel."""
    if not (isinstance(audio, list | tuple) and audio):
        return False
    return is_file(audio[0]) or (isinstance(audio[0], np.ndarray) and audio[0].size not in range(1, MAX_CHANNELS + 1))


def _check_argument(audio: object, sample_rate: int | None) -> None:
    """So that a caller's mistake raises before any work is done. What is in a recording is not looked at."""
    if checked_rate(audio, sample_rate) is not None:
        with contextlib.suppress(*UNREADABLE):
            Recording(audio, sample_rate).close()
    else:
        check_can_open(audio)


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
        settings = Settings(file.metadata, file.path, f"{NAME}.")
        network = Whisper(settings, Weights(file.tensors, file.path))
        special, self._tokenizer = SpecialTokens(network.vocab_size, file.path), Tokenizer(file.metadata, file.path)
        if self._tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self._tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")
        if network.audio_length < 100 or network.text_length < 8:
            raise FormatError(f"{file.path} has too few positions for a window of speech")
        self.languages: tuple[str, ...] = special.languages
        self._rules = Rules(settings, network, self._tokenizer, special)
        self._engine = SpeechEngine(network, checked_kv_type(kv_type), self._planner)

    def _main_plans(self) -> list[Plan]:
        return [self._engine.encoder, self._engine.single.plan]

    @functools.cached_property
    def _prompt_tokenizer(self) -> Tokenizer:
        """whisper.cpp's files list no merges, but its tokens are in the order of their merging."""
        if "tokenizer.ggml.merges" in self.metadata:
            return self._tokenizer
        tokens = self._tokenizer.tokens
        ids = {token: i for i, token in enumerate(tokens)}
        merges = [" ".join(pair) for pair in self._tokenizer.scored_merges(ids, [-i for i in range(len(tokens))])]
        return Tokenizer({**self.metadata, "tokenizer.ggml.merges": merges, "tokenizer.ggml.pre": "gpt-2"}, self.path)

    def _prompt_ids(self, prompt: str) -> list[int]:
        if not isinstance(prompt, str):
            raise DTypeError(f"prompt must be a string, got {type(prompt).__name__}")
        if not (prompt := prompt.strip()):
            return []
        most = self._engine.network.text_length // 2 - 1
        too_long = ArgumentError(f"the prompt is over the limit of {most} tokens")
        if len(prompt) > LONGEST_TOKEN * most:
            raise too_long
        ids = self._prompt_tokenizer.encode(f" {prompt}", add_special=False, parse_special=False)
        if len(ids) > most:
            raise too_long
        if max(ids, default=0) >= self._rules.special.end:  # some vocabularies list timestamps as plain tokens
            raise ArgumentError("the prompt cannot hold the model's own markers, such as <|0.00|>")
        return ids

    def _options(
        self,
        *,
        language: str | None = None,
        multilingual: bool = False,
        translate: bool | None = None,
        timestamps: bool = True,
        word_timestamps: bool = False,
        prompt: str = "",
        beam_size: int = 1,
        temperature: float = 0.0,
    ) -> Options:
        if language is not None and not (isinstance(language, str) and language in self.languages):
            raise ArgumentError(f"the language must be one of {', '.join(self.languages)}, got {language!r:.40}")
        if checked_flag(multilingual, "multilingual") and language:
            raise ArgumentError("give language or multilingual, not both")
        translate = self._rules.translates if translate is None else checked_flag(translate, "translate")
        if translate:
            self._rules.check_can_translate()
        options = Options(
            None if multilingual else language or self._rules.language,
            bool(multilingual),
            translate,
            checked_flag(timestamps, "timestamps"),
            checked_flag(word_timestamps, "word_timestamps"),
            self._prompt_ids(prompt),
            checked_count(beam_size, "beam_size", 1, MAX_BEAMS),
            checked_fraction(temperature, "temperature"),
        )
        if options.temperature and options.beam_size > 1:
            raise ArgumentError("beam_size is for temperature 0; above that, tokens are sampled")
        return options

    @contextlib.contextmanager
    def _open_window(self, options: Options, samples: Samples) -> Iterator[WindowReader]:
        with self._lock:
            yield WindowReader(self._engine, self._rules, self._tokenizer, options, samples)

    def _transcription(self, recording: Recording, options: Options) -> Transcription:
        return Transcription(recording, options, self._tokenizer, self._engine.window, self._open_window)

    def _transcribe(self, work: Transcription, segments: list[Segment], progress: bool) -> None:
        """Adds to `segments`, so that the caller has them also if this raises."""
        total, shown = work.recording.seconds or 0, 0.0
        layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]" if total else "{desc}: {n:.0f} s"
        with progress_bar("transcribing", total, progress, bar_format=layout) as advance:
            for found in work.windows():
                segments += found
                done = min(work.start / RATE, total * (1 - 1e-9) or np.inf)  # a header may understate the length
                advance(done - shown)
                shown = done

    def _transcribe_one_of_many(
        self, audio: Any, sample_rate: int | None, options: Options, progress: bool
    ) -> Transcript:
        work, segments = None, list[Segment]()
        try:
            work = self._transcription(Recording(audio, sample_rate), options)
            self._transcribe(work, segments, progress)
        except UNREADABLE as error:
            logging.getLogger("ggml_cy").warning("%s", error)
            heard = work.transcript(segments) if work else Transcript("", [], None)
            return dataclasses.replace(heard, error=str(error))
        return work.transcript(segments)

    def transcribe(
        self,
        audio: Any,
        *,
        language: str | None = None,
        multilingual: bool = False,
        translate: bool | None = None,
        timestamps: bool = True,
        word_timestamps: bool = False,
        prompt: str = "",
        beam_size: int = 1,
        temperature: float = 0.0,
        sample_rate: int | None = None,
        progress: bool = False,
    ) -> Any:
        """The `Transcript` of a sound or video file, or of an array of samples. A list of those gives a list.

        A file is a path, bytes or an open binary file. An array has floats, int16 or int32, in one channel or several,
        at `sample_rate`, which is 16,000 by default. In a list, a recording that cannot be read gets a warning and an
        `error`, and does not raise. A path that cannot be opened raises before any work is done.

        `language` is one of `languages`; by default the checkpoint's own, or else that of the first clear speech. With
        `multilingual`, each window gets its own. `translate` gives English text; by default, if the checkpoint does.
        Without `timestamps`, a segment is a whole window of up to 30 seconds. `prompt` shows every window the spelling
        and style to expect. A `beam_size` of 5 makes fewer mistakes than 1, and takes longer. `temperature` is that
        of a window's first try.
        """
        options = self._options(
            language=language,
            multilingual=multilingual,
            translate=translate,
            timestamps=timestamps,
            word_timestamps=word_timestamps,
            prompt=prompt,
            beam_size=beam_size,
            temperature=temperature,
        )
        progress = checked_flag(progress, "progress")
        if not _is_several(audio):
            work, segments = self._transcription(Recording(audio, sample_rate), options), list[Segment]()
            self._transcribe(work, segments, progress)
            return work.transcript(segments)
        for one in audio:
            _check_argument(one, sample_rate)
        return [self._transcribe_one_of_many(one, sample_rate, options, progress) for one in audio]

    def stream(
        self,
        audio: Any,
        *,
        language: str | None = None,
        multilingual: bool = False,
        translate: bool | None = None,
        timestamps: bool = True,
        word_timestamps: bool = False,
        prompt: str = "",
        beam_size: int = 1,
        temperature: float = 0.0,
        sample_rate: int | None = None,
    ) -> Iterator[Segment]:
        """The segments of one recording as they come, a window at a time. For the options, see `transcribe`."""
        options = self._options(
            language=language,
            multilingual=multilingual,
            translate=translate,
            timestamps=timestamps,
            word_timestamps=word_timestamps,
            prompt=prompt,
            beam_size=beam_size,
            temperature=temperature,
        )
        if _is_several(audio):
            raise DTypeError("stream takes one recording; transcribe takes a list")
        windows = self._transcription(Recording(audio, sample_rate), options).windows()
        return (segment for segments in windows for segment in segments)
