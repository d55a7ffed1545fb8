"""The life of a request on any route that computes."""

import abc
import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Send

from ggml_cy._base.errors import Error
from ggml_cy.serve.catalog import Catalog
from ggml_cy.serve.completions import Json
from ggml_cy.serve.errors import Refusal

T = TypeVar("T")

CLIENT_LEFT = 499
EVENT_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


async def _until_first(*work: Coroutine[Any, Any, None]) -> None:
    """The others are cancelled."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def in_thread(work: Callable[[], T]) -> T:
    """If this is cancelled, it still waits for the thread, so that the request keeps its files and its place."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.gather(task, return_exceptions=True)


async def steps_of(steps: Iterator[T]) -> AsyncIterator[T]:
    """Each is computed in a thread. Other requests run between two of them, and a client that leaves ends them."""
    while taken := await in_thread(lambda: list(itertools.islice(steps, 1))):
        yield taken[0]


class Exchange(abc.ABC):
    def __init__(self, catalog: Catalog, request: Request, send: Send) -> None:
        self.catalog, self.request, self.send = catalog, request, send
        self.status = CLIENT_LEFT
        self.is_streaming = False

    @abc.abstractmethod
    async def handle(self) -> None: ...

    def limited(self, limit: int) -> Request:
        """The request, with a body that is refused once it is longer than that."""
        too_large, size = Refusal(413, f"the request is over the limit of {limit} bytes"), 0
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise too_large

        async def receive() -> Message:
            nonlocal size
            message = await self.request.receive()
            if (size := size + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        return Request(self.request.scope, receive)

    async def body(self) -> bytes:
        return await self.limited(self.catalog.max_body_bytes).body()

    async def json_body(self) -> Json:
        data = await self.body()
        try:
            body = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the request is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the request must be a JSON object")
        return body

    async def start_events(self) -> None:
        self.is_streaming = True
        await self.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})

    async def event(self, data: Json | str, is_last: bool = False) -> None:
        text = data if isinstance(data, str) else json.dumps(data)
        await self.send({"type": "http.response.body", "body": f"data: {text}\n\n".encode(), "more_body": not is_last})
        await asyncio.sleep(0)  # when events have piled up, the server must still get to see that a client has left

    async def respond(self, response: Response) -> None:
        self.status = response.status_code
        await response(self.request.scope, self.request.receive, self.send)

    async def _refuse(self, refusal: Refusal) -> None:
        if self.is_streaming:
            self.status = refusal.status
            await self.event(refusal.body(), is_last=True)
        else:
            await self.respond(refusal.response())

    async def _client_leaves(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def unless_client_leaves(self, work: Coroutine[Any, Any, None]) -> None:
        """For after the body has been read."""
        await _until_first(work, self._client_leaves())

    async def run(self) -> None:
        try:
            await self.handle()
        except (Refusal, Error) as error:
            await self._refuse(Refusal.of(error))
        except (ClientDisconnect, OSError):  # ASGI servers may raise the second when they cannot send
            pass
        except Exception:
            self.status = 500
            raise
        finally:
            self.catalog.metrics.count_response(self.status)
