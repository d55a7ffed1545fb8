"""Ollama's routes that generate or embed."""

import abc
import itertools
import json
import re
import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import Field, PlainValidator

from ggml_cy.models import EmbeddingModel, Model, TokenLogprob
from ggml_cy.models.embedding.job import Job as EmbeddingJob
from ggml_cy.serve.errors import Json, Refusal, small_json
from ggml_cy.serve.fields import Body, Fields, Flag, Items, Stops, between, refuse_unobeyed
from ggml_cy.serve.jobs import Block, Job, Progress, Reply
from ggml_cy.serve.keep_alive import seconds_in
from ggml_cy.serve.protocols.generating import Generating, picture_part, text_part
from ggml_cy.serve.protocols.ollama_models import timestamp
from ggml_cy.serve.protocols.openai import described_tokens
from ggml_cy.serve.protocols.openai_bodies import MAX_LOGPROBS, OTHER_SAMPLERS
from ggml_cy.serve.protocols.retrieval import Retrieval, Texts
from ggml_cy.serve.records import Record

KeepAlive = Annotated[float | None, PlainValidator(seconds_in)]


class Options(Fields):
    temperature: Any = None
    top_k: Any = None
    top_p: Any = None
    min_p: Any = None
    presence_penalty: Any = None
    frequency_penalty: Any = None
    repeat_penalty: Any = None
    stop: Stops = None
    num_predict: int = -1
    seed: int = -1

    def ours(self) -> Json:
        options = self.given("temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty", "stop")
        if self.repeat_penalty is not None:
            options["repetition_penalty"] = self.repeat_penalty
        if self.seed >= 0:
            options["seed"] = self.seed
        return options | {"max_tokens": self.num_predict if self.num_predict > 0 else None}


class OllamaBody(Body):
    options: Options = Options()
    format: Any = ""
    think: Any = None
    stream: Flag = True
    keep_alive: KeepAlive = None
    logprobs: Flag = False
    top_logprobs: Annotated[int, between(0, MAX_LOGPROBS)] = 0

    @classmethod
    def read(cls, body: Json) -> Self:
        if isinstance(body.get("options"), dict):
            refuse_unobeyed(body["options"], OTHER_SAMPLERS)
        return super().read(body)

    def job(self) -> Job:
        options = self.options.ours()
        if self.format == "json" or isinstance(self.format, dict):
            options["schema"] = {"type": "object"} if self.format == "json" else self.format
        elif self.format != "":
            raise Refusal(400, 'format must be "json" or a JSON Schema', "format")
        if self.logprobs:
            options["logprobs"] = self.top_logprobs
        effort = self.think
        if isinstance(effort, bool):
            effort = "medium" if effort else "none"
        return Job(
            options,
            effort=effort,
            must_reason=effort not in (None, "none"),
            is_streamed=self.stream,
            streams_calls=False,
            hides_prefill=True,
            keep_alive=self.keep_alive,
        )


def _content(text: str, images: list[str]) -> list[Json]:
    urls = (image if image.startswith("data:") else f"data:;base64,{image}" for image in images)
    return [*map(picture_part, urls), text_part(text)]


class Message(Fields):
    role: str
    content: str = ""
    images: Items[str] = Field(default_factory=list)
    thinking: str = ""
    tool_calls: Any = None
    tool_name: str = ""
    tool_call_id: str = ""

    def in_chat_form(self) -> Json:
        others = {"reasoning_content": self.thinking, "tool_calls": self.tool_calls}
        others |= {"name": self.tool_name, "tool_call_id": self.tool_call_id}
        message = {"role": self.role.lower(), "content": _content(self.content, self.images)}
        return message | {key: value for key, value in others.items() if value}


class ChatBody(OllamaBody):
    messages: Items[Message] = Field(default_factory=list)
    tools: Any = None


class GenerateBody(OllamaBody):
    unobeyed: ClassVar[Json] = {"template": ""}

    prompt: str = ""
    system: str = ""
    suffix: str = ""
    raw: Flag = False
    images: Items[str] = Field(default_factory=list)
    context: Items[int] = Field(default_factory=list)


B = TypeVar("B", bound=OllamaBody)


def _line(data: Json) -> str:
    return small_json(data) + "\n"


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _durations(record: Record) -> Json:
    return {"total_duration": _nanoseconds(record.seconds()), "load_duration": _nanoseconds(record.load_seconds)}


class OllamaGenerating(Generating[B]):
    media_type = "application/x-ndjson"
    pictures = re.compile(rb'"images"\s*:\s*\[(?:\s*"[^"]{100,}+"\s*,?)*+')

    @abc.abstractmethod
    def only_loads(self) -> bool: ...

    @abc.abstractmethod
    def content(self, text: str, reasoning: str, calls: list[Block]) -> Json: ...

    def _part(self, text: str = "", reasoning: str = "", calls: Sequence[Block] = ()) -> Json:
        head = {"model": self.fields.model or self.served.name, "created_at": timestamp(time.time()), "done": False}
        return head | self.content(text, reasoning, list(calls))

    def _logprobs(self, entries: Sequence[TokenLogprob]) -> Json:
        return {"logprobs": described_tokens(self.tokenizer, entries)} if entries else {}

    def summary(self, reply: Reply) -> Json:
        result = reply.result
        return {
            "done": True,
            "done_reason": "length" if reply.ending == "length" else "stop",
            **_durations(self.record),
            "prompt_eval_count": result.n_prompt_tokens,
            "prompt_eval_duration": _nanoseconds(result.prompt_seconds),
            "eval_count": len(result.tokens),
            "eval_duration": _nanoseconds(result.decode_seconds),
        }

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        part = self._part(reply.text_of("text"), reply.text_of("reasoning"), reply.of_kind("call"))
        return part | self._logprobs(reply.result.logprobs) | self.summary(reply)

    def progress(self, progress: Progress) -> str:
        changes = progress.changes
        text, reasoning = ("".join(c.piece for c in changes if c.block.kind == kind) for kind in ("text", "reasoning"))
        calls = [block for block, step, _ in changes if block.kind == "call" and step == "close"]
        if not (text or reasoning or calls or progress.logprobs):
            return ""
        return _line(self._part(text, reasoning, calls) | self._logprobs(progress.logprobs))

    def ending(self, replies: list[Reply]) -> str:
        return _line(self._part() | self.summary(replies[0]))

    def waiting(self) -> str:
        return _line(self._part())

    def failure(self, refusal: Refusal) -> str:
        return _line(refusal.body(self.request.scope))

    async def answer(self) -> None:
        if not self.only_loads():
            await super().answer()
            return
        service, reason = self.service, "load"
        self.served = await self.find(self.fields.model, Model)
        if self.fields.keep_alive == 0 and self.served.entry.offer:
            with service.catalog.holding(self.served.entry, 0, keep_alive=0):  # one in use closes when it is done
                await service.threads.run(service.catalog.close_if_idle, self.served.entry)
            reason = "unload"
        else:
            await self.on_model(self.served, Model, lambda model: None, self.fields.keep_alive)
        await self.respond_with(lambda: self._part() | {"done": True, "done_reason": reason})


class Chat(OllamaGenerating[ChatBody]):
    body = ChatBody

    def only_loads(self) -> bool:
        return not self.fields.messages

    def make_job(self) -> Job:
        job, given = self.fields.job(), list(self.fields.messages)
        if len(given) > 1 and given[-1].role == "assistant" and not given[-1].tool_calls:
            job.options["prefill"] = given.pop().content
        job.messages, job.options["tools"] = [message.in_chat_form() for message in given], self.fields.tools
        self.numbers = itertools.count()  # of calls
        return job

    def _call(self, block: Block) -> Json:
        function = {"index": next(self.numbers), "name": block.name, "arguments": json.loads(block.text)}
        return {"id": block.call_id, "function": function}

    def content(self, text: str, reasoning: str, calls: list[Block]) -> Json:
        others = {"thinking": reasoning, "tool_calls": list(map(self._call, calls))}
        return {"message": {"role": "assistant", "content": text} | {key: one for key, one in others.items() if one}}


class Generate(OllamaGenerating[GenerateBody]):
    body = GenerateBody

    def only_loads(self) -> bool:
        return not (self.fields.prompt or self.fields.suffix or self.fields.images)

    def make_job(self) -> Job:
        fields, job = self.fields, self.fields.job()
        if fields.raw or fields.suffix:
            if unfit := [name for name in ("system", "images", "context") if getattr(fields, name)]:
                raise Refusal(400, f"{unfit[0]} cannot be used with raw or suffix", unfit[0])
            job.prompts, job.suffix = [fields.prompt], fields.suffix
            return job
        job.messages = [{"role": "system", "content": fields.system}] if fields.system else []
        job.messages.append({"role": "user", "content": _content(fields.prompt, fields.images)})
        if fields.context and fields.images:
            raise Refusal(400, "context cannot be used with images; use /api/chat", "context")
        job.earlier_ids = fields.context
        job.prompts = [] if fields.system or fields.images else [fields.prompt]
        return job

    def content(self, text: str, reasoning: str, calls: list[Block]) -> Json:
        return {"response": text} | ({"thinking": reasoning} if reasoning else {})

    def summary(self, reply: Reply) -> Json:
        """Token ids cannot stand for a picture."""
        if self.fields.images or self.fields.raw:
            return super().summary(reply)
        return super().summary(reply) | {"context": reply.prompt_ids + reply.result.tokens}


class EmbedBody(Body):
    input: Texts = Field(default_factory=list)
    truncate: Flag = True
    dimensions: Any = None
    keep_alive: KeepAlive = None


class Embed(Retrieval):
    async def handle(self) -> None:
        fields = await self.read(EmbedBody)
        served = await self.find(fields.model, EmbeddingModel)

        def make(model: EmbeddingModel) -> EmbeddingJob:
            return model.job(fields.input, dimensions=fields.dimensions or None, normalize=True)

        job = await self.computed(served, EmbeddingModel, make, fields.truncate, fields.keep_alive)
        head = {"model": fields.model or served.name, "prompt_eval_count": job.n_tokens} | _durations(self.record)
        await self.respond_with(lambda: head | {"embeddings": job.rows.tolist()})


class OneEmbeddingBody(Body):
    prompt: str = ""
    keep_alive: KeepAlive = None


class OneEmbedding(Retrieval):
    """The older route."""

    async def handle(self) -> None:
        fields = await self.read(OneEmbeddingBody)
        served, texts = await self.find(fields.model, EmbeddingModel), [fields.prompt] if fields.prompt else []
        job = await self.computed(served, EmbeddingModel, lambda model: model.job(texts), True, fields.keep_alive)
        await self.respond_with(lambda: {"embedding": job.rows.ravel().tolist()})
