"""The language model that `load` returns."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_count, checked_flag
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy._errors import ArgumentError, FormatError, UnsupportedError
from ggml_cy.models.architectures import build_network
from ggml_cy.models.calibration import measure_importance
from ggml_cy.models.engine import Engine, Logits
from ggml_cy.models.generation import Continuation, Generation, Options
from ggml_cy.models.model import Model, checked_kv_type
from ggml_cy.models.network import Network
from ggml_cy.models.settings import Settings
from ggml_cy.models.tokenizer import Tokenizer, checked_ids

LONGEST_DEFAULT_CONTEXT = 32768
MAX_BATCH = 32  # sequences decoded together
MAX_TOKEN_LENGTH = 256  # characters; it lets a hopeless prompt be refused before it is tokenized

Prompt = str | Sequence[int] | NDArray[np.integer[Any]]
Messages = Sequence[Mapping[str, Any]]


class Stream(Iterator[str]):
    """Pieces of text as they are generated, each of whole characters. It may be dropped at any point."""

    def __init__(self, sequence: Continuation, pieces: Iterator[str]) -> None:
        self._sequence, self._pieces = sequence, pieces

    def __next__(self) -> str:
        return next(self._pieces)

    @property
    def result(self) -> Generation:
        """What has been generated so far."""
        return self._sequence.result()


class LanguageModel(Model):
    """A model that continues text."""

    _kind = "a language model"
    _layer_names = (r"blk\.([0-9]+)\.",)

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        context_length: int | None = None,
        kv_type: str = "f16",
        gpu_layers: int | None = None,
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers)
        self._recipe |= {"context_length": context_length, "kv_type": kv_type}
        network = build_network(file.metadata, file.tensors, file.path)
        self.tokenizer: Tokenizer = Tokenizer(file.metadata, file.path)
        self.vocab_size: int = network.vocab_size
        if self.tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self.tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")

        if context_length is None:
            context_length = min(network.context_length, LONGEST_DEFAULT_CONTEXT)
        self.context_length: int = checked_count(context_length, "context_length", 1)
        if context_length > network.context_length:
            raise ArgumentError(
                f"context_length can be at most the model's {network.context_length}, got {context_length}"
            )
        self._engine = Engine(network, self.context_length, checked_kv_type(kv_type), self._planner)
        self._engine.plan(1, 1)  # packs the weights, and finds a type that cannot be computed with
        self._cached: list[int] = []  # the tokens whose keys and values are in the caches
        self._prompt: tuple[list[int], Logits] | None = None  # the last prompt, while the caches start with it

    def _networks(self) -> list[type[Network]]:
        return [type(self._engine.network)]

    def _main_plans(self) -> list[Plan]:
        return [self._engine.plan(1, 1).plan]

    def reset(self) -> None:
        """Forget the cached tokens."""
        with self._lock:
            self._cached, self._prompt = [], None

    def _ids(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str) and len(prompt) > MAX_TOKEN_LENGTH * self.context_length:
            raise ArgumentError(
                f"the prompt has {len(prompt)} characters, but the context holds {self.context_length} tokens"
            )
        ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else checked_ids(prompt, self.vocab_size)
        if isinstance(prompt, str) and not ids and self.tokenizer.bos_id is not None:
            ids = [self.tokenizer.bos_id]
        if not ids:
            raise ArgumentError("the prompt is empty")
        if len(ids) > self.context_length:
            raise ArgumentError(f"the prompt has {len(ids)} tokens, but the context holds {self.context_length}")
        return ids

    # ---- Logits

    def logits(self, token_ids: Prompt) -> NDArray[np.float32]:
        """The logits after each token, with shape (tokens, vocabulary), from an empty cache."""
        ids = self._ids(token_ids)
        result, done = np.empty((len(ids), self.vocab_size), np.float32), 0
        with self._lock:
            self.reset()
            for chunk in self._engine.all_logits(ids):
                result[done : done + len(chunk)] = chunk
                done += len(chunk)
            self._cached = ids
        return result

    def next_logits(self, token_ids: Prompt) -> NDArray[np.float32]:
        """The logits after the last token. Only the tokens that differ from the previous call's are computed."""
        return self._extend(self._ids(token_ids))[0]

    def _extend(self, ids: list[int]) -> tuple[Logits, int]:
        """The next logits, and how many tokens the cache had already."""
        with self._lock:
            kept = min(len(self._cached), len(ids) - 1)
            if ids[:kept] != self._cached[:kept]:
                kept = next(i for i in range(kept) if ids[i] != self._cached[i])
            del self._cached[kept:]
            if self._prompt and kept < len(self._prompt[0]):
                self._prompt = None
            logits = self._engine.last_logits(ids, kept)
            self._cached += ids[kept:]
        return logits, kept

    def _start(self, prompt: list[int], reuses_cache: bool) -> tuple[Logits, int]:
        # Sums come out slightly differently with a different split between cache and prompt. So that repeating a call
        # repeats its result, `generate` starts afresh, and a repeated chat gets the logits that it got before.
        with self._lock:
            if not reuses_cache:
                self.reset()
            if self._prompt and self._prompt[0] == prompt:
                del self._cached[len(prompt) :]
                return self._prompt[1], len(prompt)
            logits, kept = self._extend(prompt)
            self._prompt = list(prompt), logits
        return logits, kept

    # ---- Generation

    def _stream(self, prompt: Prompt, options: Options, reuses_cache: bool) -> Stream:
        sequence = Continuation(self._ids(prompt), self.tokenizer, self.context_length, options)

        def pieces() -> Iterator[str]:
            while not sequence.finish_reason:
                started = time.perf_counter()
                if len(sequence.tokens) == sequence.n_prompt:
                    logits, sequence.n_cached = self._start(sequence.tokens, reuses_cache)
                else:
                    logits, _ = self._extend(sequence.tokens)
                if piece := sequence.advance(logits, started):
                    yield piece

        return Stream(sequence, pieces())

    def _finish(self, stream: Stream) -> Generation:
        with self._lock:
            for _ in stream:
                pass
        return stream.result

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """`generate`, piece by piece."""
        return self._stream(prompt, options, reuses_cache=False)

    @overload
    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Generation: ...
    @overload
    def generate(self, prompt: list[str] | list[list[int]], **options: Unpack[Options]) -> list[Generation]: ...
    def generate(self, prompt: Any, **options: Unpack[Options]) -> Generation | list[Generation]:
        """Continue a text or a list of token ids. A list of prompts is decoded together, and gives a list.

        Options, with their defaults:
            max_tokens=256: None goes on to the end of the context.
            temperature=0.8: 0 always takes the likeliest token.
            top_k=40, top_p=0.95, min_p=0.05: 0, 1 and 0 turn them off.
            repetition_penalty=1.0: above 1, makes the tokens of the prompt and the output less likely.
            seed=None: the same seed gives the same text.
            stop=None: a string, or several, at which to stop.
            ignore_eos=False: go on past an end-of-sequence token.
        """
        if not (isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], str | list | tuple | np.ndarray)):
            return self._finish(self.stream(prompt, **options))
        sequences = [Continuation(self._ids(one), self.tokenizer, self.context_length, options) for one in prompt]
        for first in range(0, len(sequences), MAX_BATCH):
            with self._lock:
                self._decode_together([one for one in sequences[first : first + MAX_BATCH] if not one.finish_reason])
        return [sequence.result() for sequence in sequences]

    def _decode_together(self, sequences: list[Continuation]) -> None:
        self.reset()
        *offsets, needed = itertools.accumulate((sequence.limit for sequence in sequences), initial=0)
        engine = self._engine if needed <= self._engine.capacity else self._engine.with_capacity(needed)
        starts = dict(zip(sequences, offsets, strict=True))
        for sequence, start in starts.items():
            started = time.perf_counter()
            sequence.advance(engine.last_logits(sequence.tokens, start=start), started)
        while sequences := [sequence for sequence in sequences if not sequence.finish_reason]:
            started = time.perf_counter()
            tokens, positions = [one.tokens[-1] for one in sequences], [len(one.tokens) - 1 for one in sequences]
            logits = engine.run(tokens, positions, [starts[one] for one in sequences], range(len(sequences)))
            for sequence, row in zip(sequences, logits, strict=True):
                sequence.advance(row, started)

    # ---- Chat

    def chat_ids(self, messages: Messages) -> list[int]:
        """The prompt that the model's template makes of messages such as {"role": "user", "content": "Hello"}."""
        from ggml_cy.models.chat import chat_ids, implied_template

        template = Settings(self.metadata, self.path).get(
            "tokenizer.chat_template", str, implied_template(self.tokenizer)
        )
        if not template:
            raise UnsupportedError("this model has no chat template; use generate")
        return chat_ids(template, messages, self.tokenizer)

    def stream_chat(self, messages: Messages, **options: Unpack[Options]) -> Stream:
        """`chat`, piece by piece."""
        return self._stream(self.chat_ids(messages), options, reuses_cache=True)

    def chat(self, messages: Messages, **options: Unpack[Options]) -> Generation:
        """The assistant's next message, with the options of `generate`. Earlier turns are read from the cache."""
        return self._finish(self.stream_chat(messages, **options))

    # ---- Calibration

    def importance(self, text: Prompt, *, progress: bool = False) -> dict[str, NDArray[np.float32]]:
        """For `convert`: the mean square of what meets each column of each weight, over a text of any length."""
        ids = self.tokenizer.encode(text) if isinstance(text, str) else checked_ids(text, self.vocab_size)
        if not ids:
            raise ArgumentError("the calibration text is empty")
        with self._lock:
            self.reset()
            return measure_importance(self._engine, ids, checked_flag(progress, "progress"))
