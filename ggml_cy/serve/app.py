"""The routes."""

import time
from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ggml_cy.models import Model
from ggml_cy.serve.audio import Transcription, Translation
from ggml_cy.serve.catalog import Catalog
from ggml_cy.serve.completions import Json
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.generating import ChatCompletion, Completion
from ggml_cy.serve.metrics import MEDIA_TYPE
from ggml_cy.serve.retrieval import Embedding, Reranking

EXCHANGES: dict[str, type[Exchange]] = {
    "/v1/chat/completions": ChatCompletion,
    "/v1/completions": Completion,
    "/v1/embeddings": Embedding,
    "/v1/rerank": Reranking,
    "/v1/audio/transcriptions": Transcription,
    "/v1/audio/translations": Translation,
}


class Endpoint:
    """In plain ASGI."""

    def __init__(self, catalog: Catalog, exchange: type[Exchange]) -> None:
        self.catalog, self.exchange = catalog, exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.exchange(self.catalog, Request(scope, receive), send).run()


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, error.detail)
    return (error if isinstance(error, Refusal) else Refusal(500, "the server has failed; see its log")).response()


class Server:
    def __init__(
        self, models: Mapping[str, Model], max_body_bytes: int, max_upload_bytes: int, max_requests: int
    ) -> None:
        self.catalog = Catalog(models, max_body_bytes, max_upload_bytes, max_requests)
        self.started = int(time.time())
        routes = [
            Route("/health", self.health),
            Route("/metrics", self.report),
            Route("/v1/models", self.list_models),
            Route("/v1/models/{name:path}", self.show_model),
            *(Route(path, Endpoint(self.catalog, kind), methods=["POST"]) for path, kind in EXCHANGES.items()),
        ]
        handlers = dict.fromkeys([HTTPException, Refusal, Exception], _error_response)
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    def _described(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self.started, "owned_by": "ggml-cy"}

    async def health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def report(self, request: Request) -> Response:
        return Response(self.catalog.metrics.text(), media_type=MEDIA_TYPE)

    async def list_models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": [self._described(name) for name in self.catalog.served]})

    async def show_model(self, request: Request) -> Response:
        return json_response(self._described(self.catalog.find(request.path_params["name"]).name))
