"""The routes, and the life of a request on them."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ggml_cy._checks import checked_count, checked_mapping
from ggml_cy._errors import DTypeError, Error
from ggml_cy.models import AsyncStream, Delta, LanguageModel
from ggml_cy.serve.bodies import Job, job_in
from ggml_cy.serve.completions import Json, Writer
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.heap import HeapTrimmer
from ggml_cy.serve.metrics import MEDIA_TYPE, Metrics

CLIENT_LEFT = 499
EVENT_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class Served(NamedTuple):
    name: str
    model: LanguageModel
    adapter: str | None

    def streams(self, job: Job) -> list[AsyncStream]:
        start = self.model.astream_chat if job.is_chat else self.model.astream
        inputs = [one for one in job.inputs for _ in range(job.n)]
        return [start(one, adapter=self.adapter, **job.options_of(i)) for i, one in enumerate(inputs)]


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


async def _all(work: list[Awaitable[None]]) -> None:
    """If one fails, the others are cancelled."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Exchange:
    """One request for completions. It runs beside a watch for the client's leaving, even while it is queued."""

    def __init__(self, server: "Server", request: Request, send: Send) -> None:
        self.server, self.request, self.send = server, request, send
        self.status = CLIENT_LEFT
        self.is_streaming = False

    async def _body(self) -> Json:
        limit, data = self.server.max_body_bytes, bytearray()
        too_large = Refusal(413, f"the request is over the limit of {limit} bytes")
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise too_large
        async for piece in self.request.stream():
            data += piece
            if len(data) > limit:
                raise too_large
        try:
            body = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the request is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the request must be a JSON object")
        return body

    async def _event(self, data: Json | str, is_last: bool = False) -> None:
        text = data if isinstance(data, str) else json.dumps(data)
        await self.send({"type": "http.response.body", "body": f"data: {text}\n\n".encode(), "more_body": not is_last})

    async def _respond(self, response: Response) -> None:
        self.status = response.status_code
        await response(self.request.scope, self.request.receive, self.send)

    async def _refuse(self, refusal: Refusal) -> None:
        if self.is_streaming:
            self.status = refusal.status
            await self._event(refusal.body(), is_last=True)
        else:
            await self._respond(refusal.response())

    async def _read(self, index: int, stream: AsyncStream, writer: Writer) -> None:
        async for delta in stream.deltas():
            if self.is_streaming:
                await self._event(writer.chunk(index, delta))
        if self.is_streaming:
            await self._event(writer.chunk(index, Delta(), stream.result))

    async def _generate(self, served: Served, job: Job) -> None:
        streams = await asyncio.to_thread(served.streams, job)
        writer = Writer(job, served.name, served.model.tokenizer)
        try:
            if job.is_streamed:
                self.is_streaming = True
                await self.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
            await _all([self._read(i, stream, writer) for i, stream in enumerate(streams)])
        except Error as error:  # the request was sound, but cannot be finished
            raise Refusal.of(error, 422) from None
        finally:
            for stream in streams:
                stream.close()
            results = [stream.result for stream in streams]
            self.server.metrics.count_tokens(served.name, results)
        if not job.is_streamed:
            await self._respond(json_response(writer.whole(results)))
            return
        if job.streams_usage:
            await self._event(writer.usage_chunk(results))
        self.status = 200
        await self._event("[DONE]", is_last=True)

    async def _client_leaves(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def run(self, is_chat: bool) -> None:
        try:
            body = await self._body()
            served, job = self.server.find(body.get("model")), job_in(body, is_chat)
            with self.server.room_for(len(job.inputs) * job.n):
                await _until_first(self._generate(served, job), self._client_leaves())
        except (Refusal, Error) as error:
            await self._refuse(Refusal.of(error))
        except (ClientDisconnect, OSError):  # ASGI servers may raise the second when they cannot send
            pass
        except Exception:
            self.status = 500
            raise
        finally:
            self.server.metrics.count_response(self.status)


class Completions:
    """An endpoint in plain ASGI."""

    def __init__(self, server: "Server", is_chat: bool) -> None:
        self.server, self.is_chat = server, is_chat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self.server, Request(scope, receive), send).run(self.is_chat)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    return (error if isinstance(error, Refusal) else Refusal(500, "the server has failed; see its log")).response()


class Server:
    def __init__(self, models: Mapping[str, LanguageModel], max_body_bytes: int, max_requests: int) -> None:
        self.models = checked_mapping(models, "models")
        if not models or not all(isinstance(n, str) and isinstance(m, LanguageModel) for n, m in models.items()):
            raise DTypeError("models must be a dict of one or more language models by their names")
        self.max_body_bytes = checked_count(max_body_bytes, "max_body_bytes", 1)
        self.max_requests, self.n_requests = checked_count(max_requests, "max_requests", 1), 0
        self.started, self.metrics = int(time.time()), Metrics()
        self.heap = HeapTrimmer()
        self.served = {name: Served(name, model, None) for name, model in models.items()}
        for name, model in models.items():
            for adapter in model.adapters:
                if adapter != model._maker.default_adapter:
                    self.served[f"{name}:{adapter}"] = Served(f"{name}:{adapter}", model, adapter)
        routes = [
            Route("/health", self.health),
            Route("/metrics", self.report),
            Route("/v1/models", self.list_models),
            Route("/v1/models/{name:path}", self.show_model),
            Route("/v1/chat/completions", Completions(self, is_chat=True), methods=["POST"]),
            Route("/v1/completions", Completions(self, is_chat=False), methods=["POST"]),
        ]
        handlers = dict.fromkeys([HTTPException, Refusal, Exception], _error_response)
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    def find(self, name: object) -> Served:
        """A name is only ever looked up among the loaded models."""
        if name is None and len(self.models) == 1:
            name = next(iter(self.models))
        if not (isinstance(name, str) and name in self.served):
            message = f"there is no model {name!r:.100}; the models are {', '.join(self.served)}"
            raise Refusal(404, message, "model", "model_not_found")
        return self.served[name]

    @contextlib.contextmanager
    def room_for(self, count: int) -> Iterator[None]:
        if count > self.max_requests:
            raise Refusal(400, f"the request asks for {count} choices, over the limit of {self.max_requests}", "n")
        if self.n_requests + count > self.max_requests:
            raise Refusal(429, f"the queue is at its limit of {self.max_requests} requests; try again later")
        self.n_requests += count
        try:
            yield
        finally:
            self.n_requests -= count
            self.heap.trim_if_due()

    def _described(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self.started, "owned_by": "ggml-cy"}

    async def health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def report(self, request: Request) -> Response:
        return Response(self.metrics.text(self.models), media_type=MEDIA_TYPE)

    async def list_models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": [self._described(name) for name in self.served]})

    async def show_model(self, request: Request) -> Response:
        return json_response(self._described(self.find(request.path_params["name"]).name))
