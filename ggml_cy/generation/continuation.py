"""A request that grows: each row of logits becomes a token, and a piece of text."""

import array
import dataclasses
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from ggml_cy._checks import checked_count, checked_flag
from ggml_cy._errors import DTypeError
from ggml_cy._locks import delays_fork
from ggml_cy.generation.detokenizer import Detokenizer, Pending
from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.request import Request
from ggml_cy.generation.sampling import Sampling
from ggml_cy.text.tokenizer import Tokenizer

# A stream rides along in the steps of others until it has this many tokens unread. That is what lets streams share
# steps although their readers ask at different moments.
MAX_UNREAD = 16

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
    speculate: bool | None


@dataclass(frozen=True)
class Generation:
    """What a model generated.

    `tokens` holds the new tokens, without the one that ended the sequence. `finish_reason` is "eos", "stop" (a stop
    string, which is left out of `text`) or "length" (`max_tokens`, or the end of the context). Speculation checked
    `n_drafted_tokens` guesses, of which `n_accepted_tokens` were right.
    """

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    n_prompt_tokens: int = dataclasses.field(default=0, repr=False)
    n_cached_tokens: int = dataclasses.field(default=0, repr=False, compare=False)  # of the prompt, not computed again
    prompt_seconds: float = dataclasses.field(default=0.0, repr=False, compare=False)  # up to the first token
    decode_seconds: float = dataclasses.field(default=0.0, repr=False, compare=False)  # from there on
    n_drafted_tokens: int = dataclasses.field(default=0, repr=False, compare=False)
    n_accepted_tokens: int = dataclasses.field(default=0, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


class Output(NamedTuple):
    """One generated token, with all that the next depends on."""

    token: int
    piece: str
    pending: Pending
    finish_reason: FinishReason | None
    seconds: float  # since the request began


class Continuation(Request):
    def __init__(
        self,
        prompt: "array.array[int]",
        tokenizer: Tokenizer,
        context_length: int,
        options: Options,
        scope: object = None,
    ) -> None:
        super().__init__(prompt, scope)
        if unknown := options.keys() - Options.__annotations__.keys():
            raise DTypeError(
                f"there is no option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}"
            )
        filters: dict[str, Any] = {key: value for key, value in options.items() if key in Sampling.__annotations__}
        self.sampling = Sampling(**filters)
        seed, max_tokens = options.get("seed"), options.get("max_tokens", 256)
        with delays_fork:  # NumPy imports this module on first use
            self.seed = np.random.SeedSequence(None if seed is None else checked_count(seed, "seed", 0))
        self.draws: list[float] = []
        self.detokenizer = Detokenizer(tokenizer, options.get("stop"))
        ignores_eos = checked_flag(options.get("ignore_eos", False), "ignore_eos")
        self.end_ids = frozenset() if ignores_eos else tokenizer.end_ids
        self.speculates = checked_flag(options.get("speculate", False), "speculate")

        self.max_tokens = context_length + 1 - len(prompt)  # the last token is never fed back
        if max_tokens is not None:
            self.max_tokens = min(self.max_tokens, checked_count(max_tokens, "max_tokens", 0))
        self.is_over = self.max_tokens == 0
        self.outputs: list[Output] = []
        self.n_read = 0

    # ---- Streaming

    def stream_to(self, reader: "weakref.ref[Any]") -> None:
        self.reader, self.is_streamed = reader, True

    def wants_step(self) -> bool:
        if self.is_streamed and self.reader() is None:
            self.is_over = True
        return not self.is_over and not (self.is_streamed and len(self.outputs) >= self.n_read + MAX_UNREAD)

    def is_ready(self) -> bool:
        return self.is_over or (self.is_streamed and len(self.outputs) > self.n_read)

    # ---- Tokens

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        index = end - self.n_prompt
        if index == len(self.outputs):  # or else we were cut short just after this
            self.outputs.append(self._output(logits[0], index, kv_type))
        if self.outputs[index].finish_reason:
            self.is_over = True
        else:
            self.tokens.append(self.outputs[index].token)

    def n_left(self) -> int:
        """The most tokens that may still come."""
        return self.n_prompt + self.max_tokens - len(self.tokens)

    def draw(self, index: int) -> float:
        """A token's random number depends on its place alone, however often it is asked for."""
        if index >= len(self.draws):
            self.draws = np.random.default_rng(self.seed).random(2 * index + 256).tolist()
        return self.draws[index]

    def _output(self, logits: Logits, index: int, kv_type: str) -> Output:
        token = self.sampling.choose(logits, self.tokens, self.draw(index))
        if not math.isfinite(logits[token]):
            raise not_finite("logits", kv_type)
        reason: FinishReason | None = None
        if token in self.end_ids:
            reason = "eos"
        elif index + 1 == self.max_tokens:
            reason = "length"
        pending = self.outputs[-1].pending if index else self.detokenizer.start(self.tokens[-1])
        piece, pending, has_stopped = self.detokenizer.add(pending, None if reason == "eos" else token, bool(reason))
        return Output(token, piece, pending, "stop" if has_stopped else reason, self.seconds)

    def result(self, n_outputs: int | None = None) -> Generation:
        outputs = self.outputs[:n_outputs]
        if not outputs:
            return Generation("", [], "length", self.n_prompt)
        first, last = outputs[0], outputs[-1]
        return Generation(
            "".join(output.piece for output in outputs),
            [output.token for output in outputs if output.token not in self.end_ids],
            last.finish_reason or "length",
            self.n_prompt,
            self.n_cached,
            first.seconds,
            last.seconds - first.seconds,
            self.n_drafted,
            self.n_accepted,
        )
