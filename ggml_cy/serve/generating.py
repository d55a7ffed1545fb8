"""The routes for completions and chat."""

import asyncio
import re
from collections.abc import Awaitable

from ggml_cy._base.errors import Error
from ggml_cy.generation.stream import as_one_call
from ggml_cy.models import AsyncStream, Delta, LanguageModel
from ggml_cy.serve.bodies import Job, job_in
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.completions import Writer
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.exchange import Exchange, in_thread
from ggml_cy.text.messages import DataUrl, checked_messages, pictures_in

LONG_DATA_URL = re.compile(rb'"data:[^"]{1000,}')


def _refuse_paths(messages: object) -> None:
    """A program may give the model a path, and a client may not. This reads the messages as the model will."""
    for picture in pictures_in(checked_messages(messages)):
        if not isinstance(picture.source, DataUrl):
            raise Refusal(400, f"{picture.place} must have its picture in a data: URL; no file is opened", "messages")


def _streams(served: Served, job: Job) -> list[AsyncStream]:
    """It reads pictures, and so must not run on the event loop."""
    if job.is_chat:
        _refuse_paths(job.inputs[0])
    start = served.model.astream_chat if job.is_chat else served.model.astream
    inputs = [one for one in job.inputs for _ in range(job.n)]
    streams = [start(one, adapter=served.adapter, **job.options_of(i)) for i, one in enumerate(inputs)]
    as_one_call(streams)  # so that many choices do not take every turn
    return streams


async def _all(work: list[Awaitable[None]]) -> None:
    """If one fails, the others are cancelled."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Completion(Exchange):
    is_chat = False

    async def _read(self, index: int, stream: AsyncStream, writer: Writer) -> None:
        async for delta in stream.deltas():
            if self.is_streaming:
                await self.event(writer.chunk(index, delta))
        result = stream.result
        if "schema" in writer.job.options and result.finish_reason == "eos":
            await asyncio.to_thread(lambda: result.parsed)  # which raises for a keyword that no grammar could enforce
        if self.is_streaming:
            await self.event(writer.chunk(index, Delta(), result))

    async def _generate(self, served: Served, job: Job) -> None:
        streams = await in_thread(lambda: _streams(served, job))
        writer = Writer(job, served.name, served.model.tokenizer)
        try:
            if job.is_streamed:
                await self.start_events()
            await _all([self._read(i, stream, writer) for i, stream in enumerate(streams)])
        except Error as error:  # the request was sound, but cannot be finished
            raise Refusal.of(error, 422) from None
        finally:
            for stream in streams:
                stream.close()
            results = [stream.result for stream in streams]
            self.catalog.metrics.count_tokens(served.name, results)
        if not job.is_streamed:
            await self.respond(json_response(writer.whole(results)))
            return
        if job.streams_usage:
            await self.event(writer.usage_chunk(results))
        self.status = 200
        await self.event("[DONE]", is_last=True)

    async def handle(self) -> None:
        body = await self.json_body()
        served, job = self.catalog.find(body.get("model"), LanguageModel), job_in(body, self.is_chat)
        with self.catalog.room_for(len(job.inputs) * job.n):
            await self.unless_client_leaves(self._generate(served, job))


class ChatCompletion(Completion):
    is_chat = True

    async def body(self) -> bytes:
        """Only pictures get the larger limit. Other JSON takes far more time and memory to parse."""
        catalog = self.catalog
        if not any(model.takes_pictures for model in catalog.language_models.values()):
            return await super().body()
        data = await self.limited(max(catalog.max_body_bytes, catalog.max_upload_bytes)).body()
        if len(data) > catalog.max_body_bytes:
            n_in_pictures = sum(url.end() - url.start() for url in LONG_DATA_URL.finditer(data))
            if len(data) - n_in_pictures > catalog.max_body_bytes:
                raise Refusal(413, f"the request is over the limit of {catalog.max_body_bytes} bytes, pictures apart")
        return data
