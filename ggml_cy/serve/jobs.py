"""What every protocol asks of a language model, and the blocks in which it gets the reply."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ggml_cy.models import Delta, Generation, TokenLogprob, ToolCall
from ggml_cy.serve.errors import Refusal
from ggml_cy.text.calls.reader import new_id

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Job:
    """It has `messages` in OpenAI's chat form, or `prompts`. With both, the second are for a model with no template.

    `options` are those of the Python API.
    """

    options: dict[str, Any]
    messages: Any = None
    prompts: list[Any] = field(default_factory=list)
    suffix: str = ""  # that follows each prompt, for filling in the middle
    earlier_ids: list[int] = field(default_factory=list)  # that go before the messages
    effort: Any = None
    must_reason: bool = False
    n: int = 1  # choices for each input
    most_calls: int | None = None
    is_streamed: bool = False
    streams_calls: bool = True  # in a stream, as they are written
    hides_prefill: bool = False
    keep_alive: float | None = None

    @property
    def is_chat(self) -> bool:
        return self.messages is not None

    @property
    def n_choices(self) -> int:
        return self.n * (1 if self.is_chat else len(self.prompts))


@dataclass
class Block:
    """A run of reasoning, a run of the answer, or a call, whose text is the JSON of its arguments."""

    kind: Kind
    index: int
    name: str = ""
    call_id: str = ""
    pieces: list[str] = field(default_factory=list)
    is_cut: bool = False  # a call that the limit of tokens ended

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Change(NamedTuple):
    block: Block
    step: Literal["open", "grow", "close"]
    piece: str = ""


class Progress(NamedTuple):
    """What a token added to one choice."""

    choice: int
    changes: list[Change]
    logprobs: tuple[TokenLogprob, ...] = ()


class Reply:
    """One choice. Its methods give the changes that they make to `blocks`."""

    result: Generation

    def __init__(self, job: Job) -> None:
        self.job = job
        self.blocks: list[Block] = []
        self.prompt_ids: list[int] = []
        self.n_reasoning_tokens = 0
        self.stop_string: str | None = None
        self._open: Block | None = None
        self._is_cut = False
        prefill = job.options.get("prefill") if job.hides_prefill else None
        self._n_hidden = len(prefill or "")

    def of_kind(self, kind: Kind) -> list[Block]:
        return [block for block in self.blocks if block.kind == kind]

    def text_of(self, kind: Kind) -> str:
        return "".join(block.text for block in self.of_kind(kind))

    @property
    def ending(self) -> Literal["length", "calls", "stop", "eos"]:
        reason = self.result.finish_reason
        return "calls" if reason != "length" and self.of_kind("call") else reason

    def _close(self) -> list[Change]:
        block, self._open = self._open, None
        return [Change(block, "close")] if block else []

    def _grow(self, kind: Kind, piece: str, name: str = "") -> list[Change]:
        changes = []
        if not (self._open and self._open.kind == kind):
            changes = self._close()
            self._open = Block(kind, len(self.blocks), name, f"call_{new_id()}" if kind == "call" else "")
            self.blocks.append(self._open)
            changes.append(Change(self._open, "open"))
        self._open.pieces.append(piece)
        return [*changes, Change(self._open, "grow", piece)]

    def _open_call(self) -> Block | None:
        return self._open if self._open and self._open.kind == "call" else None

    def _has_room_for_call(self) -> bool:
        return self.job.most_calls is None or len(self.of_kind("call")) < self.job.most_calls

    def _finish_call(self, call: ToolCall) -> list[Change]:
        arguments, begun = json.dumps(call.arguments, ensure_ascii=False), self._open_call()
        if not (begun or self._has_room_for_call()):
            return []
        sent = begun.text if begun else ""
        if begun and not (begun.name == call.name and arguments.startswith(sent)):
            self._is_cut = True
            return []
        return self._grow("call", arguments[len(sent) :], call.name) + self._close()

    def add(self, delta: Delta) -> list[Change]:
        changes, calls = [], list(delta.tool_calls)
        if self._open_call() and calls:
            changes += self._finish_call(calls.pop(0))
        self._is_cut |= bool(self._open_call() and (delta.text or delta.reasoning))
        if self._is_cut:  # what follows is the call that was begun, as text
            return changes
        if delta.reasoning:
            changes += self._grow("reasoning", delta.reasoning)
        text, self._n_hidden = delta.text[self._n_hidden :], max(self._n_hidden - len(delta.text), 0)
        if text:
            changes += self._grow("text", text)
        for call in calls:
            changes += self._finish_call(call)
        piece = delta.call_piece if self.job.is_streamed and self.job.streams_calls else None
        if piece and (self._open_call() or self._has_room_for_call()):
            changes += self._grow("call", piece.arguments, piece.name)
        return changes

    def finish(self, result: Generation) -> list[Change]:
        """Clients mend unfinished JSON, so a call that was begun and proves malformed must end in an error."""
        self.result = result
        if begun := self._open_call():
            if result.finish_reason == "stop" and len(result.tokens) == self.job.options.get("max_tokens"):
                self.result = replace(result, finish_reason="length")  # the stop string was in the call that is cut
            if self.result.finish_reason != "length":
                raise Refusal(422, f"the model began a call of {begun.name}, but wrote it in a form that is in doubt")
            begun.is_cut = True
        return self._close()
