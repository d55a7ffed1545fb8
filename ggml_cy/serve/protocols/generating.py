"""What the routes that generate share."""

import abc
import re
import uuid
from typing import Any, ClassVar, Generic, TypeVar

from ggml_cy.models import LanguageModel, Tokenizer
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.errors import Json
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.fields import Body
from ggml_cy.serve.jobs import Job, Progress, Reply

B = TypeVar("B", bound=Body)

DATA_URLS = re.compile(rb'"data:[^"]{1000,}')


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def picture_part(url: object) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def text_part(text: object) -> Json:
    return {"type": "text", "text": text}


class Generating(Exchange, Generic[B]):
    """A protocol says how its body becomes a job, and writes the whole answer or the parts of a stream."""

    body: ClassVar[type[Any]]

    fields: B
    served: Served
    job: Job
    tokenizer: Tokenizer
    n_prompt_tokens = 0  # until the prompt has been worked out
    _has_opened = False

    @abc.abstractmethod
    def make_job(self) -> Job:
        """On a thread."""

    @abc.abstractmethod
    def whole(self, replies: list[Reply]) -> Json:
        """On a thread."""

    def opening(self) -> str:
        return ""

    @abc.abstractmethod
    def progress(self, progress: Progress) -> str: ...

    @abc.abstractmethod
    def ending(self, replies: list[Reply]) -> str:
        """On a thread."""

    def waiting(self) -> str:
        """What the protocol's clients count as a sign of life."""
        return super().keep_alive()

    def opening_once(self) -> str:
        has_opened, self._has_opened = self._has_opened, True
        return "" if has_opened else self.opening()

    def keep_alive(self) -> str:
        return self.opening_once() + self.waiting()

    async def on_start(self, model: LanguageModel, n_prompt_tokens: int) -> None:
        self.tokenizer, self.n_prompt_tokens = model.tokenizer, n_prompt_tokens
        if self.job.is_streamed:
            await self.emit(self.opening_once())

    async def on_progress(self, progress: Progress) -> None:
        if self.job.is_streamed and (text := self.progress(progress)):
            await self.emit(text)

    def _prepare(self) -> None:
        self.served = self.service.catalog.find(self.fields.model, LanguageModel)
        self.job = self.make_job()

    async def prepare(self) -> None:
        await self.service.threads.run(self._prepare)

    async def answer(self) -> None:
        await self.prepare()
        work = self.service.generate(self.served, self.job, self.record, self)
        replies = await self.while_client_waits(work, self.job.is_streamed)
        if self.job.is_streamed:
            await self.end_stream(await self.service.threads.run(self.ending, replies))
        else:
            await self.respond_with(lambda: self.whole(replies))

    async def handle(self) -> None:
        self.fields = await self.read(self.body)
        await self.answer()
