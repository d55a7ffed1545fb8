"""The life of a request on any route that has a body."""

import abc
import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, ClassVar, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Send

from ggml_cy._base.errors import Error
from ggml_cy.models import Model
from ggml_cy.serve import records
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.errors import Json, Refusal, json_response, small_json, to_json
from ggml_cy.serve.fields import Body
from ggml_cy.serve.service import Service
from ggml_cy.serve.threads import first_of

T = TypeVar("T")
B = TypeVar("B", bound=Body)

BODY_SECONDS = 20  # that a body may be silent, and that it has besides what its bytes earn
SLOWEST_UPLOAD = 16 << 10  # bytes a second
READER_SECONDS = 50  # that a keep-alive, or the end of a stream, may wait for a client that does not read
KEEP_ALIVE_SECONDS = 10
EVENTS_PER_PAUSE = 4
EVENT_STREAM = "text/event-stream; charset=utf-8"


def data_line(data: Json) -> str:
    """For a small event, such as a token's."""
    return f"data: {small_json(data)}\n\n"


def named_event(data: Json) -> str:
    text = small_json(data) if data["type"].endswith("delta") else to_json(data)
    return f"event: {data['type']}\ndata: {text}\n\n"


@contextlib.asynccontextmanager
async def _unless_unread() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(READER_SECONDS):
            yield
    except TimeoutError:
        raise ClientDisconnect from None


class Exchange(abc.ABC):
    media_type: ClassVar[str] = EVENT_STREAM  # of a stream
    pictures: ClassVar[re.Pattern[bytes] | None] = None  # how they look in a body

    def __init__(self, service: Service, request: Request, send: Send) -> None:
        self.service, self.request, self._send = service, request, send
        self.record: records.Record = request.scope[records.KEY]
        self.is_streaming, self._n_sent = False, 0
        self._last_sent, self._sending = time.monotonic(), asyncio.Lock()

    @abc.abstractmethod
    async def handle(self) -> None: ...

    # ---- The request

    def limited(self, limit: int) -> Request:
        """The request, with a body that is refused once it is longer than that, or too slow."""
        too_large, size = Refusal(413, f"the request is over the limit of {limit} bytes"), 0
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise too_large

        async def receive() -> Message:
            nonlocal size
            earned = size / SLOWEST_UPLOAD - self.record.seconds()
            try:
                async with asyncio.timeout(BODY_SECONDS + min(earned, 0)):
                    message = await self.request.receive()
            except TimeoutError:
                raise Refusal(408, "the request's body has stalled, or comes too slowly") from None
            if (size := size + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        return Request(self.request.scope, receive)

    def _parsed(self, data: bytes, kind: type[B]) -> B:
        limit = self.service.limits.max_body_bytes
        if self.pictures and len(data) > limit:
            n_in_pictures = sum(found.end() - found.start() for found in self.pictures.finditer(data))
            if len(data) - n_in_pictures > limit:
                raise Refusal(413, f"the request is over the limit of {limit} bytes, pictures apart")
        try:
            body = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the request is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the request must be a JSON object")
        return self.fields_in(body, kind)

    def fields_in(self, body: Json, kind: type[B]) -> B:
        fields, known = kind.read(body), kind.model_fields.keys() | kind.unobeyed.keys()
        self.service.passed_over.note("field", (name for name in body if name not in known))
        return fields

    async def read(self, kind: type[B]) -> B:
        """Only pictures get the larger limit. Other JSON takes far more time and memory to parse."""
        service, limit = self.service, self.service.limits.max_body_bytes
        entries = service.catalog.entries()
        if self.pictures and any(entry.offer or getattr(entry.model, "takes_pictures", False) for entry in entries):
            limit = max(limit, service.limits.max_upload_bytes)
        with service.arriving():
            data = b"".join([chunk async for chunk in self.limited(limit).stream()])
            return await service.threads.run(self._parsed, data, kind)

    # ---- The model

    async def find(self, name: object, kind: type[Model]) -> Served:
        return await self.service.threads.run(self.service.catalog.find, name, kind)

    async def on_model(
        self, served: Served, kind: type[Model], work: Callable[[Any], T], keep_alive: float | None = None
    ) -> T:
        """For work of one step, which runs on a thread of the model's."""

        async def run() -> T:
            async with self.service.using(served, kind, self.record, keep_alive=keep_alive) as model:
                return await served.entry.threads.run(work, model)

        return await self.while_client_waits(run())

    # ---- The answer

    async def _sent(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:  # as ASGI servers may raise when they cannot send
            raise ClientDisconnect from None

    async def respond(self, response: Response) -> None:
        await response(self.request.scope, self.request.receive, self._sent)

    async def respond_with(self, write: Callable[[], object]) -> None:
        """JSON, which is made on a thread."""
        await self.respond(await self.service.threads.run(lambda: json_response(write())))

    async def emit(self, text: str) -> None:
        """The next part of a stream. The first sends its headers."""
        self._last_sent = time.monotonic()
        async with self._sending:  # which keeps parts in the order in which they were made
            if not self.is_streaming:
                self.is_streaming = True
                headers = [(b"content-type", self.media_type.encode()), (b"cache-control", b"no-cache")]
                await self._sent({"type": "http.response.start", "status": 200, "headers": headers})
            await self._sent({"type": "http.response.body", "body": text.encode(), "more_body": True})
        self._n_sent += 1
        if self._n_sent % EVENTS_PER_PAUSE == 0:  # when they have piled up, a client that has left must still be seen
            await asyncio.sleep(0)

    async def end_stream(self, text: str) -> None:
        async with _unless_unread():
            await self.emit(text)
            await self._sent({"type": "http.response.body"})

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def failure(self, refusal: Refusal) -> str:
        """The end of a stream that cannot go on."""
        return data_line(refusal.body(self.request.scope))

    async def refuse(self, refusal: Refusal) -> None:
        if self.is_streaming:
            await self.end_stream(self.failure(refusal))
            self.record.status = refusal.status
        else:
            await self.respond(refusal.response(self.request.scope))

    # ---- Meanwhile

    async def _keep_stream_alive(self) -> None:
        while True:
            await asyncio.sleep(self._last_sent + KEEP_ALIVE_SECONDS - time.monotonic())
            if time.monotonic() >= self._last_sent + KEEP_ALIVE_SECONDS:
                async with _unless_unread():  # it waits behind any event that cannot be sent
                    await self.emit(self.keep_alive())

    async def _watch_client(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def while_client_waits(self, work: Coroutine[Any, Any, T], is_streamed: bool = False) -> T:
        """For after the body has been read. A client that leaves ends the work."""
        watchers = [self._watch_client(), self._keep_stream_alive()] if is_streamed else [self._watch_client()]
        return await first_of(work, *watchers)

    async def run(self) -> None:
        try:
            try:
                async with self.service.until_abandoned():
                    await self.handle()
            except (Refusal, Error) as error:
                await self.refuse(Refusal.of(error))
            except RecursionError:
                await self.refuse(Refusal(400, "the request is nested too deeply"))
        except ClientDisconnect:
            self.record.status = records.CLIENT_LEFT
