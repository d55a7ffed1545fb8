"""The one service behind all protocols: places in the queues, models in use, and running jobs."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple, Protocol

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import Error
from ggml_cy._base.heap import HeapTrimmer
from ggml_cy.models import AsyncStream, LanguageModel, Model
from ggml_cy.serve.catalog import Catalog, Served, check_kind
from ggml_cy.serve.errors import Refusal
from ggml_cy.serve.jobs import Job, Progress, Reply
from ggml_cy.serve.metrics import Metrics
from ggml_cy.serve.prompts import complete_replies, start_streams
from ggml_cy.serve.records import PassedOver, Record
from ggml_cy.serve.response_store import ResponseStore
from ggml_cy.serve.threads import Threads, all_of

N_SHARED_THREADS = 16


class Limits(NamedTuple):
    max_body_bytes: int
    max_upload_bytes: int
    max_requests: int


class Listener(Protocol):
    async def on_start(self, model: LanguageModel, n_prompt_tokens: int) -> None:
        """The job has proved sound."""

    async def on_progress(self, progress: Progress) -> None: ...


class Service:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog = catalog
        self.limits = Limits(*(checked_count(value, name, 1) for name, value in limits._asdict().items()))
        self.threads = Threads(N_SHARED_THREADS)  # for reading bodies and writing answers
        self.metrics, self.passed_over, self.responses = Metrics(catalog), PassedOver(), ResponseStore()
        self._heap = HeapTrimmer()
        self._n_arriving = 0
        self._live: set[asyncio.Timeout] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    # ---- Stopping

    @contextlib.asynccontextmanager
    async def until_abandoned(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as deadline:
                self._live.add(deadline)
                try:
                    yield
                finally:
                    self._live.remove(deadline)
        except TimeoutError:
            raise Refusal(503, "the server is stopping") from None

    def abandon(self) -> None:
        """Ends the live requests with an error. From any thread."""

        def expire() -> None:
            for deadline in self._live:
                deadline.reschedule(0)

        if self._loop:
            with contextlib.suppress(RuntimeError):  # it is closed
                self._loop.call_soon_threadsafe(expire)

    # ---- Places

    def _check_room(self, count: int) -> None:
        if self._n_arriving + count > self.limits.max_requests:
            raise Refusal(429, f"the queue is at its limit of {self.limits.max_requests} requests; try again later")

    @contextlib.contextmanager
    def arriving(self) -> Iterator[None]:
        """Until its body has been read, a request may be for any model, and so takes a place in the queue of each."""
        self._check_room(1)
        self._n_arriving += 1
        try:
            yield
        finally:
            self._n_arriving -= 1

    @contextlib.contextmanager
    def place(self, served: Served, record: Record, count: int = 1, keep_alive: float | None = None) -> Iterator[None]:
        """In the queue of a model, which is not closed meanwhile."""
        record.model = served.name
        if count > self.limits.max_requests:
            message = f"the request asks for {count} choices, over the limit of {self.limits.max_requests}"
            raise Refusal(400, message, "n")
        self._check_room(served.entry.n_requests + count)
        with self.catalog.holding(served.entry, count, keep_alive):
            yield

    @contextlib.asynccontextmanager
    async def using(
        self, served: Served, kind: type[Model], record: Record, count: int = 1, keep_alive: float | None = None
    ) -> AsyncIterator[Any]:
        """The model, loaded, with a place in its queue."""
        entry = served.entry
        with self.place(served, record, count, keep_alive):
            if (model := entry.model) is None:
                started = time.monotonic()
                model = await entry.threads.run(self.catalog.load, entry)
                record.load_seconds = time.monotonic() - started
            check_kind(served.name, type(model), kind)
            try:
                yield model
            finally:
                self._heap.trim_soon()

    # ---- Generating

    @staticmethod
    async def _read(choice: int, stream: AsyncStream, job: Job, listener: Listener) -> Reply:
        reply = Reply(job)
        async for delta in stream.deltas():
            await listener.on_progress(Progress(choice, reply.add(delta), delta.logprobs))
        await listener.on_progress(Progress(choice, reply.finish(stream.result)))
        reply.prompt_ids = stream.prompt_ids()
        return reply

    async def generate(self, served: Served, job: Job, record: Record, listener: Listener) -> list[Reply]:
        threads = served.entry.threads
        async with self.using(served, LanguageModel, record, job.n_choices, job.keep_alive) as model:
            streams = await threads.run(start_streams, model, job, served.adapter)
            try:
                await listener.on_start(model, streams[0].result.n_prompt_tokens)
                replies = await all_of([self._read(i, stream, job, listener) for i, stream in enumerate(streams)])
                await threads.run(complete_replies, model, job, replies)
            except Error as error:  # the request was sound, but cannot be finished
                raise Refusal.of(error, 422) from None
            finally:
                for stream in streams:
                    stream.close()
                record.add([stream.result for stream in streams])
        return replies
