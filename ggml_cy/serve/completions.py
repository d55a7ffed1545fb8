"""From what a model generates to OpenAI's responses, whole or in chunks."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from ggml_cy.models import Delta, Generation, Tokenizer, TokenLogprob
from ggml_cy.serve.bodies import Job
from ggml_cy.text.tools import in_openai_form

Json = dict[str, Any]

LOWEST_LOGPROB = -9999.0  # JSON has no infinity


def usage_of(results: Sequence[Generation], n: int) -> Json:
    """A prompt counts once, however many choices it has."""
    n_prompt = sum(result.n_prompt_tokens for result in results[::n])
    n_new = sum(len(result.tokens) for result in results)
    return {
        "prompt_tokens": n_prompt,
        "completion_tokens": n_new,
        "total_tokens": n_prompt + n_new,
        "prompt_tokens_details": {"cached_tokens": sum(result.n_cached_tokens for result in results[::n])},
    }


class Writer:
    """For one response. It keeps count of what each choice has had so far."""

    def __init__(self, job: Job, model: str, tokenizer: Tokenizer) -> None:
        self.job, self.tokenizer = job, tokenizer
        n_choices = len(job.inputs) * job.n
        self.n_calls, self.n_characters, self.has_begun = [0] * n_choices, [0] * n_choices, [False] * n_choices
        kind = "text_completion"
        if job.is_chat:
            kind = "chat.completion.chunk" if job.is_streamed else "chat.completion"
        prefix = "chatcmpl" if job.is_chat else "cmpl"
        self.head = {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}

    def _token(self, token: int, logprob: float) -> Json:
        data = self.tokenizer.token_bytes(token)
        return {
            "token": data.decode(errors="backslashreplace"),
            "logprob": max(logprob, LOWEST_LOGPROB),
            "bytes": [*data],
        }

    def _logprobs(self, index: int, entries: Sequence[TokenLogprob]) -> Json | None:
        if self.job.options["logprobs"] is None:
            return None
        tokens = [self._token(entry.token, entry.logprob) for entry in entries]
        tops = [[self._token(*pair) for pair in entry.top.items()] for entry in entries]
        if self.job.is_chat:
            return {"content": [token | {"top_logprobs": top} for token, top in zip(tokens, tops, strict=True)]}
        offsets = []
        for token in tokens:
            offsets.append(self.n_characters[index])
            self.n_characters[index] += sum(byte & 0xC0 != 0x80 for byte in token["bytes"])  # UTF-8's first bytes
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token["logprob"] for token in tokens],
            "top_logprobs": [{one["token"]: one["logprob"] for one in top} for top in tops],
            "text_offset": offsets,
        }

    def _message(self, index: int, part: Delta | Generation) -> Json:
        calls = []
        for call in part.tool_calls:
            if self.n_calls[index] != self.job.most_calls:
                calls.append(in_openai_form(call) | ({"index": self.n_calls[index]} if self.job.is_streamed else {}))
                self.n_calls[index] += 1
        message: Json = {} if self.has_begun[index] else {"role": "assistant", "content": None if calls else ""}
        self.has_begun[index] = True
        parts = {"content": part.text, "reasoning_content": part.reasoning, "tool_calls": calls}
        return message | {key: value for key, value in parts.items() if value}

    def _choice(self, index: int, part: Delta | Generation, result: Generation | None) -> Json:
        reason = None
        if result:
            reason = "length" if result.finish_reason == "length" else "tool_calls" if result.tool_calls else "stop"
        choice = {"index": index, "logprobs": self._logprobs(index, part.logprobs), "finish_reason": reason}
        if not self.job.is_chat:
            return choice | {"text": part.text}
        return choice | {"delta" if self.job.is_streamed else "message": self._message(index, part)}

    def whole(self, results: Sequence[Generation]) -> Json:
        choices = [self._choice(i, result, result) for i, result in enumerate(results)]
        return self.head | {"choices": choices, "usage": usage_of(results, self.job.n)}

    def chunk(self, index: int, delta: Delta, result: Generation | None = None) -> Json:
        """With a result, it is the choice's last."""
        return self.head | {"choices": [self._choice(index, delta, result)]}

    def usage_chunk(self, results: Sequence[Generation]) -> Json:
        return self.head | {"choices": [], "usage": usage_of(results, self.job.n)}
