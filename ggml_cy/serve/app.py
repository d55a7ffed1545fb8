"""The routes."""

import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ggml_cy.serve.errors import Json, Refusal, json_response
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.guard import guarded
from ggml_cy.serve.metrics import MEDIA_TYPE
from ggml_cy.serve.protocols import anthropic, audio, ollama, ollama_models, openai, responses, retrieval, tokens
from ggml_cy.serve.records import Recorder
from ggml_cy.serve.service import Service

EXCHANGES: dict[str, type[Exchange]] = {
    "/v1/chat/completions": openai.ChatCompletion,
    "/v1/completions": openai.Completion,
    "/v1/responses": responses.Responses,
    "/v1/embeddings": retrieval.Embedding,
    "/v1/rerank": retrieval.Reranking,
    "/v1/audio/transcriptions": audio.Transcription,
    "/v1/audio/translations": audio.Translation,
    "/v1/messages": anthropic.Messages,
    "/v1/messages/count_tokens": anthropic.TokenCount,
    "/api/chat": ollama.Chat,
    "/api/generate": ollama.Generate,
    "/api/embed": ollama.Embed,
    "/api/embeddings": ollama.OneEmbedding,
    "/api/show": ollama_models.Show,
    "/api/pull": ollama_models.Pull,
    "/tokenize": tokens.Tokenize,
    "/detokenize": tokens.Detokenize,
}


class Endpoint:
    """In plain ASGI."""

    def __init__(self, service: Service, exchange: type[Exchange]) -> None:
        self.service, self.exchange = service, exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.exchange(self.service, Request(scope, receive), send).run()


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    refusal = error if isinstance(error, Refusal) else Refusal(500, "the server has failed; see its log")
    return refusal.response(request.scope)


class Pages:
    """The routes that take no body."""

    def __init__(self, service: Service) -> None:
        self.service, self.catalog, self.started = service, service.catalog, int(time.time())

    def _on_thread(self, write: Callable[..., Json]) -> Callable[[Request], Awaitable[Response]]:
        async def page(request: Request) -> Response:
            return await self.service.threads.run(lambda: json_response(write(**request.path_params)))

        return page

    def routes(self) -> list[Route]:
        return [
            Route("/", self.home),
            Route("/health", self.health),
            Route("/metrics", self.metrics),
            Route("/v1/models", self._on_thread(self.models)),
            Route("/v1/models/{name:path}", self._on_thread(self.model)),
            Route("/v1/responses/{response_id}", self._on_thread(self.service.responses.response)),
            Route("/v1/responses/{response_id}", self._on_thread(self.forget), methods=["DELETE"]),
            Route("/api/tags", self._on_thread(functools.partial(ollama_models.tags, self.catalog))),
            Route("/api/ps", self._on_thread(functools.partial(ollama_models.loaded, self.catalog))),
            Route("/api/version", self._on_thread(lambda: {"version": ollama_models.VERSION})),
        ]

    async def home(self, request: Request) -> Response:
        return PlainTextResponse("ggml-cy is running")

    async def health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        return Response(self.service.metrics.text(), media_type=MEDIA_TYPE)

    def _described(self, name: str) -> dict[str, Any]:
        """With OpenAI's fields and Anthropic's, which share this route."""
        openais = {"id": name, "object": "model", "created": self.started, "owned_by": "ggml-cy"}
        anthropics = {"type": "model", "display_name": name, "lifecycle": "active"}
        return openais | anthropics | {"created_at": ollama_models.timestamp(self.started)}

    def models(self) -> Json:
        self.catalog.refresh()
        return {"object": "list", "data": list(map(self._described, self.catalog.listed())), "has_more": False}

    def model(self, name: str) -> Json:
        return self._described(self.catalog.find(name).name)

    def forget(self, response_id: str) -> Json:
        self.service.responses.remove(response_id)
        return {"id": response_id, "object": "response", "deleted": True}


def app_for(service: Service, api_key: str | None, hosts: Sequence[str], origins: Sequence[str]) -> ASGIApp:
    routes = [Route(path, Endpoint(service, kind), methods=["POST"]) for path, kind in EXCHANGES.items()]
    handlers = dict.fromkeys([HTTPException, Refusal, Exception], _error_response)
    app = Starlette(routes=routes + Pages(service).routes(), exception_handlers=handlers)
    return Recorder(guarded(app, api_key, hosts, origins), service.metrics.count)
