"""One sequence as it grows: sampling, stopping and turning its bytes into text."""

import codecs
import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_count, checked_flag
from ggml_cy._errors import ArgumentError, DTypeError
from ggml_cy.models.sampling import Sampling
from ggml_cy.models.tokenizer import Tokenizer

FinishReason = Literal["eos", "stop", "length"]


class Options(TypedDict, total=False):
    """See `LanguageModel.generate`."""

    max_tokens: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool


@dataclass(frozen=True)
class Generation:
    """What a model generated.

    `tokens` holds the new tokens, without the one that ended the sequence. `finish_reason` is "eos", "stop" (a stop
    string, which is left out of `text`) or "length" (`max_tokens`, or the end of the context).
    """

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    n_prompt_tokens: int = dataclasses.field(default=0, repr=False)
    n_cached_tokens: int = dataclasses.field(default=0, repr=False, compare=False)  # of the prompt, not computed again
    prompt_seconds: float = dataclasses.field(default=0.0, repr=False, compare=False)  # up to the first token
    decode_seconds: float = dataclasses.field(default=0.0, repr=False, compare=False)  # from there on

    def __str__(self) -> str:
        return self.text


class Continuation:
    def __init__(self, prompt: list[int], tokenizer: Tokenizer, context_length: int, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise DTypeError(
                f"there is no option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}"
            )
        filters: dict[str, Any] = {key: value for key, value in options.items() if key in Sampling.__annotations__}
        self.sampling = Sampling(**filters)
        seed, max_tokens, stop = options.get("seed"), options.get("max_tokens", 256), options.get("stop")
        self.random = np.random.default_rng(None if seed is None else checked_count(seed, "seed", 0))
        self.stops: list[Any] = [] if stop is None else list(stop) if isinstance(stop, list | tuple | set) else [stop]
        if not all(isinstance(text, str) and text for text in self.stops):
            raise ArgumentError(f"stop must be a string or a list of strings, none empty; got {stop!r}")
        self.end_ids = (
            frozenset() if checked_flag(options.get("ignore_eos", False), "ignore_eos") else tokenizer.end_ids
        )

        self.tokenizer, self.tokens, self.n_prompt = tokenizer, list(prompt), len(prompt)
        self.limit = context_length + 1  # the last token is never fed back
        if max_tokens is not None:
            self.limit = min(self.limit, len(prompt) + checked_count(max_tokens, "max_tokens", 0))
        self.finish_reason: FinishReason | None = "length" if self.limit == len(prompt) else None
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pieces: list[str] = []
        self.held = ""  # text that may yet turn out to begin a stop string
        self.n_cached = 0
        self.seconds = [0.0, 0.0]

    def advance(self, logits: NDArray[np.float32], started: float) -> str:
        """Add a token, and return the text that is now certain. `started` is when work on these logits began."""
        token = self.sampling.choose(logits, self.tokens, self.random)
        self.seconds[len(self.tokens) > self.n_prompt] += time.perf_counter() - started
        data = b""
        if token in self.end_ids:
            self.finish_reason = "eos"
        else:
            self.tokens.append(token)
            data = self.tokenizer.token_bytes(token, skip_special=True)
            self.finish_reason = "length" if len(self.tokens) >= self.limit else None
        self.pieces.append(self._release(self.held + self.decoder.decode(data, final=bool(self.finish_reason))))
        return self.pieces[-1]

    def _release(self, text: str) -> str:
        if found := [place for stop in self.stops if (place := text.find(stop)) >= 0]:
            self.finish_reason = "stop"
            return text[: min(found)]
        open_ends = (i for i in range(len(text)) for stop in self.stops if stop.startswith(text[i:]))
        cut = len(text) if self.finish_reason else next(open_ends, len(text))
        self.held = text[cut:]
        return text[:cut]

    def result(self) -> Generation:
        reason = self.finish_reason or "length"
        return Generation(
            "".join(self.pieces), self.tokens[self.n_prompt :], reason, self.n_prompt, self.n_cached, *self.seconds
        )
