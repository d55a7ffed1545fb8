"""The speech recogniser that `load` returns."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from ggml_cy._base.checks import checked_count, checked_flag, checked_fraction
from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError
from ggml_cy._base.locks import preload
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy.generation.options import check_names
from ggml_cy.generation.scheduler import Stats
from ggml_cy.media.audio import Recording, live_pieces
from ggml_cy.models.model import Model
from ggml_cy.models.options import Source
from ggml_cy.models.weights import Weights
from ggml_cy.models.whisper.decoding import MAX_BEAMS, SharedDecoder
from ggml_cy.models.whisper.lists import is_several, transcribe_one, transcribe_several
from ggml_cy.models.whisper.live import Listener
from ggml_cy.models.whisper.network import NAME, Whisper
from ggml_cy.models.whisper.rules import Rules
from ggml_cy.models.whisper.segments import LiveSegment, Segment
from ggml_cy.models.whisper.tokens import SpecialTokens
from ggml_cy.models.whisper.transcription import Transcription
from ggml_cy.models.whisper.vad import detector_for
from ggml_cy.models.whisper.window_reader import Options
from ggml_cy.text.tokenizer import Tokenizer

LONGEST_TOKEN = 256  # characters, with room to spare


class SpeechModel(Model):
    """A model that turns speech into text.

    Up to `parallel` recordings, from a list or from several threads, share the decoder's steps.

    `vad` is Silero's detector of speech, as an ONNX file or "hub-id:file", or None to transcribe every sound. "auto"
    takes it from the silero-vad package, or else from the Hub. "local" does the same, but downloads nothing.
    """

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
        parallel: int = 8,
        vad: Source | None = "auto",
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers, kv_type=kv_type, parallel=parallel, vad=vad)
        preload("numpy.fft", "numpy.ma", "numpy.random")
        parallel = checked_count(parallel, "parallel", 1)
        settings = Settings(file.metadata, file.path, f"{NAME}.")
        network = Whisper(settings, Weights(file.tensors, file.path))
        special = SpecialTokens(network.vocab_size, file.path)
        self._tokenizer = Tokenizer(file.metadata, file.path)
        if self._tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self._tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")
        if network.audio_length < 100 or network.text_length < 8:
            raise FormatError(f"{file.path} has too few positions for a window of speech")
        self.languages: tuple[str, ...] = special.languages
        self._rules = Rules(settings, network, self._tokenizer, special)
        heads = self._rules.alignment_heads
        self._decoder = SharedDecoder(network, heads, self.recipe.options.kv_type, self._planner, parallel)
        self._detector = detector_for(vad)
        self._main_plans()  # packs the weights

    def _main_plans(self) -> list[Plan]:
        return self._decoder.main_plans()

    def _scheduler_stats(self) -> Stats:
        return self._decoder.scheduler.stats()

    def _stop(self) -> None:
        self._decoder.close()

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
        most = self._decoder.text_length // 2 - 1
        too_long = ArgumentError(f"the prompt is over the limit of {most} tokens")
        if len(prompt) > LONGEST_TOKEN * most:
            raise too_long
        ids = self._prompt_tokenizer.encode(f" {prompt}", add_special=False, parse_special=False)
        if len(ids) > most:
            raise too_long
        if max(ids, default=0) >= self._rules.special.end:  # some vocabularies list timestamps as plain tokens
            raise ArgumentError("the prompt cannot hold the model's own markers, such as <|0.00|>")
        return ids

    def checked_options(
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
        if not multilingual:
            language = language or self._rules.language
        options = Options(
            language,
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

    def transcription(self, recording: Recording, options: Options) -> Transcription:
        return Transcription(recording, options, self._decoder, self._rules, self._tokenizer, self._detector)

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
        options = self.checked_options(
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
        queue = self._decoder.queue
        if is_several(audio):
            begin = functools.partial(self.transcription, options=options)
            return transcribe_several(queue, audio, sample_rate, begin, progress)
        return transcribe_one(queue, self.transcription(Recording(audio, sample_rate), options), progress)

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
        options = self.checked_options(
            language=language,
            multilingual=multilingual,
            translate=translate,
            timestamps=timestamps,
            word_timestamps=word_timestamps,
            prompt=prompt,
            beam_size=beam_size,
            temperature=temperature,
        )
        if is_several(audio):
            raise DTypeError("stream takes one recording; transcribe takes a list")
        windows = self.transcription(Recording(audio, sample_rate), options).windows()
        return (segment for segments in windows for segment in segments)

    def listen(self, chunks: Iterable[Any], *, sample_rate: int | None = None, **options: Any) -> Iterator[LiveSegment]:
        """Transcribe sound as it comes: arrays of samples, of any lengths. The options are those of `stream`.

        While someone speaks there is a provisional segment about once a second. After each pause come final ones.
        """
        check_names(options, inspect.signature(self.checked_options).parameters)
        begin = functools.partial(self.transcription, options=self.checked_options(**options))
        return Listener(begin, self._detector).segments(live_pieces(chunks, sample_rate))
