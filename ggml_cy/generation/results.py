"""What generating gives."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ggml_cy._base.errors import FormatError, StateError
from ggml_cy.text.grammars import Constraint
from ggml_cy.text.schemas import value_of
from ggml_cy.text.tools import CallPiece, ToolCall, in_openai_form
from ggml_cy.text.validation import violation

FinishReason = Literal["eos", "stop", "length"]


@dataclass(frozen=True)
class TokenLogprob:
    """A generated token's log-probability, and in `top` those of the likeliest tokens there, by id, the largest first.

    They are the model's own, before any temperature, penalty, bias or constraint.
    """

    token: int
    logprob: float
    top: dict[int, float]


@dataclass(frozen=True)
class Delta:
    """What one token added to the fields of a `Generation`. A tool call comes whole, when it is complete.

    Until then, a stream's `call_piece` may have the `name` of that call's tool, and more of the JSON of its
    `arguments`. That is only for showing: what proves not to be a call comes as `text`.
    """

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    logprobs: tuple[TokenLogprob, ...] = ()
    call_piece: CallPiece | None = None


@dataclass(frozen=True)
class Generation:
    """What a model generated.

    `tokens` holds the new tokens, without the one that ended the sequence, and `logprobs` has an entry for each if it
    was asked for. In a chat, `text` is the answer alone, without `reasoning` and `tool_calls`. `finish_reason` is
    "eos", "stop" (a stop string, which is left out of `text`) or "length" (`max_tokens`, or the end of the context).
    Speculation checked `n_drafted_tokens` guesses, of which `n_accepted_tokens` were right.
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
    reasoning: str = dataclasses.field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = dataclasses.field(default=(), repr=False)
    logprobs: tuple[TokenLogprob, ...] = dataclasses.field(default=(), repr=False, compare=False)
    _constraint: Constraint | None = dataclasses.field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message in OpenAI's form, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [in_openai_form(call) for call in self.tool_calls]
        return message

    @property
    def constraint_kind(self) -> str | None:
        return self._constraint.kind if self._constraint else None

    @functools.cached_property
    def parsed(self) -> Any:
        """The answer as a value of the `schema`, or as text for the other constraints; None if a tool was called.

        It raises if the output was cut short, or breaks a keyword of the schema that could not be enforced.
        """
        if not self._constraint:
            raise StateError("parsed needs a call with schema, regex, choices or grammar")
        kind, given, _, to_check = self._constraint
        if self.finish_reason != "eos":
            cause = "a stop string" if self.finish_reason == "stop" else "max_tokens or the end of the context"
            raise StateError(f"the output was cut short by {cause}, so it does not fit its {kind}")
        if self.tool_calls or kind != "schema":
            return None if self.tool_calls else self.text
        try:
            data = json.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"the output cannot be read as JSON: {error}") from None
        if to_check and (problem := violation(to_check, data)):
            raise FormatError(f"the output does not fit its schema: {problem}")
        try:
            return data if isinstance(given, Mapping) else value_of(given, data)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise FormatError(f"the output fits the JSON Schema, but its type refuses it: {error}") from error
