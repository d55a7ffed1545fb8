"""OpenAI's completions and chat completions."""

import abc
import functools
import time
from collections.abc import Callable, Sequence

from ggml_cy.models import Tokenizer, TokenLogprob
from ggml_cy.serve.errors import Json
from ggml_cy.serve.exchange import data_line
from ggml_cy.serve.jobs import Block, Change, Job, Progress, Reply
from ggml_cy.serve.protocols.generating import DATA_URLS, Generating, new_id
from ggml_cy.serve.protocols.openai_bodies import ChatBody, CompletionBody, GenerationBody

LOWEST_LOGPROB = -9999.0  # JSON has no infinity
REASONS = {"length": "length", "calls": "tool_calls", "stop": "stop", "eos": "stop"}

Tokens = list[Callable[[], Json]]  # each is made when it is written


def _token(tokenizer: Tokenizer, token: int, logprob: float) -> Json:
    data = tokenizer.token_bytes(token)
    return {"token": data.decode(errors="backslashreplace"), "logprob": max(logprob, LOWEST_LOGPROB), "bytes": [*data]}


def _described(tokenizer: Tokenizer, entry: TokenLogprob) -> Json:
    top = [_token(tokenizer, *pair) for pair in entry.top.items()]
    return _token(tokenizer, entry.token, entry.logprob) | {"top_logprobs": top}


def described_tokens(tokenizer: Tokenizer, entries: Sequence[TokenLogprob]) -> Tokens:
    return [functools.partial(_described, tokenizer, entry) for entry in entries]


def _usage(replies: Sequence[Reply], n: int) -> Json:
    """A prompt counts once, however many choices it has."""
    n_prompt = sum(reply.result.n_prompt_tokens for reply in replies[::n])
    n_new = sum(len(reply.result.tokens) for reply in replies)
    return {
        "prompt_tokens": n_prompt,
        "completion_tokens": n_new,
        "total_tokens": n_prompt + n_new,
        "prompt_tokens_details": {"cached_tokens": sum(reply.result.n_cached_tokens for reply in replies[::n])},
        "completion_tokens_details": {"reasoning_tokens": sum(reply.n_reasoning_tokens for reply in replies)},
    }


class Choices(Generating[GenerationBody]):
    head: Json

    @abc.abstractmethod
    def kind(self) -> tuple[str, str]:
        """How its id starts, and the name of its object."""

    @abc.abstractmethod
    def logprobs(self, index: int, tokens: Tokens) -> Json: ...

    @abc.abstractmethod
    def content(self, reply: Reply) -> Json: ...

    @abc.abstractmethod
    def delta(self, index: int, changes: list[Change]) -> Json: ...

    def make_job(self) -> Job:
        prefix, kind = self.kind()
        self.head = {"id": new_id(prefix), "object": kind, "created": int(time.time()), "model": self.served.name}
        return self.fields.job()

    def _choice(self, index: int, entries: Sequence[TokenLogprob], reply: Reply | None = None) -> Json:
        choice = {"index": index, "logprobs": None, "finish_reason": REASONS[reply.ending] if reply else None}
        if self.job.options["logprobs"] is None:
            return choice
        return choice | {"logprobs": self.logprobs(index, described_tokens(self.tokenizer, entries))}

    def whole(self, replies: list[Reply]) -> Json:
        choices = [self._choice(i, one.result.logprobs, one) | self.content(one) for i, one in enumerate(replies)]
        return self.head | {"choices": choices, "usage": _usage(replies, self.job.n)}

    def progress(self, progress: Progress) -> str:
        index, changes, entries = progress
        if not entries and all(change.step == "close" for change in changes):
            return ""
        return data_line(self.head | {"choices": [self._choice(index, entries) | self.delta(index, changes)]})

    def ending(self, replies: list[Reply]) -> str:
        chunks: list[Json] = [
            {"choices": [self._choice(i, (), reply) | self.delta(i, [])]} for i, reply in enumerate(replies)
        ]
        if self.fields.stream_options.include_usage:
            chunks.append({"choices": [], "usage": _usage(replies, self.job.n)})
        return "".join(data_line(self.head | chunk) for chunk in chunks) + "data: [DONE]\n\n"


class Completion(Choices):
    body = CompletionBody

    def make_job(self) -> Job:
        job = super().make_job()
        self.n_characters = [0] * job.n_choices
        return job

    def kind(self) -> tuple[str, str]:
        return "cmpl-", "text_completion"

    def logprobs(self, index: int, tokens: Tokens) -> Json:
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token in (make() for make in tokens):
            columns["tokens"].append(token["token"])
            columns["token_logprobs"].append(token["logprob"])
            columns["top_logprobs"].append({one["token"]: one["logprob"] for one in token["top_logprobs"]})
            columns["text_offset"].append(self.n_characters[index])
            self.n_characters[index] += sum(byte & 0xC0 != 0x80 for byte in token["bytes"])  # UTF-8's first bytes
        return columns

    def content(self, reply: Reply) -> Json:
        return {"text": reply.text_of("text")}

    def delta(self, index: int, changes: list[Change]) -> Json:
        return {"text": "".join(change.piece for change in changes)}


def _call(block: Block, arguments: str) -> Json:
    return {"id": block.call_id, "type": "function", "function": {"name": block.name, "arguments": arguments}}


def _message(text: str, reasoning: str, calls: list[Json], is_first: bool) -> Json:
    message: Json = {"role": "assistant", "content": None if calls else ""} if is_first else {}
    parts = {"content": text, "reasoning_content": reasoning, "tool_calls": calls}
    return message | {key: value for key, value in parts.items() if value}


class ChatCompletion(Choices):
    body = ChatBody
    pictures = DATA_URLS

    def make_job(self) -> Job:
        self.n_calls: dict[int, int] = {}  # of each choice that has begun
        return super().make_job()

    def kind(self) -> tuple[str, str]:
        return "chatcmpl-", "chat.completion.chunk" if self.fields.stream else "chat.completion"

    def logprobs(self, index: int, tokens: Tokens) -> Json:
        return {"content": tokens}

    def content(self, reply: Reply) -> Json:
        calls = [_call(block, block.text) for block in reply.of_kind("call")]
        return {"message": _message(reply.text_of("text"), reply.text_of("reasoning"), calls, is_first=True)}

    def delta(self, index: int, changes: list[Change]) -> Json:
        is_first, n_calls = index not in self.n_calls, self.n_calls.get(index, 0)
        texts, calls = {"text": "", "reasoning": ""}, dict[int, Json]()
        for block, step, piece in changes:
            if block.kind != "call":
                texts[block.kind] += piece
            elif step == "open":
                calls[n_calls] = _call(block, "")
                n_calls += 1
            elif piece:
                calls.setdefault(n_calls - 1, {"function": {"arguments": ""}})["function"]["arguments"] += piece
        self.n_calls[index] = n_calls
        numbered = [{"index": number} | call for number, call in calls.items()]
        return {"delta": _message(texts["text"], texts["reasoning"], numbered, is_first)}
