"""A request that grows: each row of logits becomes a token, and a piece of text."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ggml_cy._base.checks import checked_count, checked_flag
from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import preload
from ggml_cy.generation.adjustments import Adjustments
from ggml_cy.generation.constraints import Matcher
from ggml_cy.generation.detokenizer import Detokenizer, Pending
from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.options import Options
from ggml_cy.generation.prompt import Prompt
from ggml_cy.generation.request import Request, check_finite, log_total
from ggml_cy.generation.results import Delta, FinishReason, Generation, TokenLogprob
from ggml_cy.generation.sampling import Sampling, largest_first
from ggml_cy.text.grammars import Constraint
from ggml_cy.text.markup import Markup
from ggml_cy.text.replies import ReplyParser
from ggml_cy.text.stops import Stops
from ggml_cy.text.tokenizer import Tokenizer

# A stream rides along in the steps of others until it has this many tokens unread. That is what lets streams share
# steps although their readers ask at different moments.
MAX_UNREAD = 16
# Streams that do not all fit the cache take it from each other. One that had to compute tokens again runs further
# ahead, by one token for this many of those, so that the cost of changing over stays in proportion to the text.
RECOMPUTED_PER_UNREAD = 8


@dataclass(slots=True)
class Output:
    """One generated token, with all that the next depends on."""

    token: int
    delta: Delta
    pending: Pending
    reply: ReplyParser | None
    finish_reason: FinishReason | None
    seconds: float  # since the request began


class Continuation(Request):
    def __init__(
        self,
        prompt: Prompt | Sequence[int],
        tokenizer: Tokenizer,
        context_length: int,
        options: Options,
        scope: object = None,
        reply: ReplyParser | None = None,
    ) -> None:
        super().__init__(prompt, scope)
        filters: dict[str, Any] = {key: value for key, value in options.items() if key in Sampling.__annotations__}
        self.sampling = Sampling(**filters)
        seed, max_tokens = options.get("seed"), options.get("max_tokens", 256)
        preload("numpy.random")
        self.seed = np.random.SeedSequence(None if seed is None else checked_count(seed, "seed", 0))
        self.draws: list[float] = []
        stops = Stops(options.get("stop"), tokenizer.special_tokens)
        self.reply = (reply or ReplyParser(Markup(), {}, "text")).stopping_at(stops)
        self.detokenizer = Detokenizer(tokenizer, self.reply.markers)
        self.adjustments = Adjustments(options, tokenizer.vocab_size)
        n_top = options.get("logprobs")
        self.n_top = None if n_top is None else checked_count(n_top, "logprobs", 0, tokenizer.vocab_size)
        self.matcher: Matcher | None = None
        self.constraint: Constraint | None = None
        ignores_eos = checked_flag(options.get("ignore_eos", False), "ignore_eos")
        self.end_ids = frozenset() if ignores_eos else tokenizer.end_ids
        self.speculates = checked_flag(options.get("speculate", False), "speculate")

        self.max_tokens = context_length + 1 - len(prompt)  # the last token is never fed back
        if max_tokens is not None:
            self.max_tokens = min(self.max_tokens, checked_count(max_tokens, "max_tokens", 0))
        self.is_over = self.max_tokens == 0
        self.outputs: list[Output] = []
        self.n_read = 0
        self.lead = MAX_UNREAD  # how far a stream may run ahead of its reader
        self.is_set_aside = False

    # ---- Streaming

    def stream_to(self, reader: "weakref.ref[Any]") -> None:
        self.reader, self.is_streamed = reader, True

    def wants_step(self) -> bool:
        if self.is_streamed and self.reader() is None:
            self.is_over = True
        if self.is_over or not self.is_streamed:
            return not self.is_over
        # Once it is set aside, it takes nothing back from others until its reader waits.
        return len(self.outputs) - self.n_read < (1 if self.is_set_aside else self.lead)

    def set_aside(self, length: int) -> None:
        super().set_aside(length)
        self.is_set_aside = True

    def resume(self, length: int) -> None:
        super().resume(length)
        self.lead = max(self.lead, (self.n_computed - length) // RECOMPUTED_PER_UNREAD)
        self.is_set_aside = False

    def is_ready(self) -> bool:
        return self.is_over or (self.is_streamed and len(self.outputs) > self.n_read)

    # ---- Tokens

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        index = end - self.n_prompt
        if index == len(self.outputs):  # or else we were cut short just after this
            adjusted = None
            if self.adjustments:
                adjusted = self.adjustments.applied(logits[0], self.tokens, self.n_prompt)
            token = self._choose(logits[0], adjusted, index, kv_type)
            self.outputs.append(self._output(token, logits[0], index))
        if index:  # only the latest is needed, and each may hold all of a call so far
            self.outputs[index - 1].reply = None
        if self.outputs[index].finish_reason:
            self.is_over, self.matcher = True, None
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

    def _choose(self, logits: Logits, adjusted: Logits | None, index: int, kv_type: str) -> int:
        if adjusted is None and not self.matcher:
            token = self.sampling.choose(logits, self.tokens, self.draw(index))
            if not math.isfinite(logits[token]):
                raise not_finite("logits", kv_type)
            return token
        check_finite(logits, kv_type)
        scores = logits if adjusted is None else adjusted
        if self.matcher:
            scores = self.matcher.masked(scores, self.tokens[self.n_prompt :])
        token = self.sampling.choose(scores, self.tokens, self.draw(index))
        if not math.isfinite(scores[token]):
            raise StateError("logit_bias, logits_processors or the constraint leave no token with a finite logit")
        return token

    def _logprobs(self, token: int, logits: Logits) -> tuple[TokenLogprob, ...]:
        if self.n_top is None or token in self.end_ids:
            return ()
        total = float(log_total(logits))
        likeliest = largest_first(logits, self.n_top).tolist() if self.n_top else []
        top = {i: logits.item(i) - total for i in likeliest}
        return (TokenLogprob(token, logits.item(token) - total, top),)

    def _output(self, token: int, logits: Logits, index: int) -> Output:
        is_end = token in self.end_ids
        reason: FinishReason | None = None
        if is_end or (self.matcher and self.matcher.is_complete([*self.tokens[self.n_prompt :], token])):
            reason = "eos"
        elif index + 1 == self.max_tokens:
            reason = "length"
        if index:
            pending, reply = self.outputs[-1].pending, self.outputs[-1].reply
        elif self.matcher:  # a grammar counts every space
            pending, reply = Pending(), self.reply
        else:
            pending, reply = self.detokenizer.start(self.tokens[-1]), self.reply
        assert reply
        piece, pending = self.detokenizer.add(pending, None if is_end else token, bool(reason))
        if not (is_end or token in self.detokenizer.shown):
            piece += reply.stops.marks.get(token, "")
        reply = reply.after(piece, is_last=bool(reason), has_ended=reason == "eos")
        call_piece = reply.next_call_piece() if self.is_streamed else None
        delta = Delta(reply.text, reply.reasoning, reply.calls, self._logprobs(token, logits), call_piece)
        return Output(token, delta, pending, reply, "stop" if reply.has_stopped else reason, self.seconds)

    def result(self, n_outputs: int | None = None) -> Generation:
        outputs = self.outputs[:n_outputs]
        if not outputs:
            return Generation("", [], "length", self.n_prompt, _constraint=self.constraint)
        first, last = outputs[0], outputs[-1]
        return Generation(
            "".join(output.delta.text for output in outputs),
            [output.token for output in outputs if output.token not in self.end_ids],
            last.finish_reason or "length",
            self.n_prompt,
            self.n_cached,
            first.seconds,
            last.seconds - first.seconds,
            self.n_drafted,
            self.n_accepted,
            "".join(output.delta.reasoning for output in outputs),
            tuple(call for output in outputs for call in output.delta.tool_calls),
            tuple(entry for output in outputs for entry in output.delta.logprobs),
            self.constraint,
        )
