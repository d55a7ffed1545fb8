"""An OpenAI-compatible server, as a plain ASGI app. It needs the extra `serve`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ggml_cy._base.checks import checked_mapping
from ggml_cy._base.errors import DTypeError
from ggml_cy.media.extras import import_extra
from ggml_cy.models import EmbeddingModel, LanguageModel, Model, Reranker, SpeechModel

__all__ = ["create_app"]

SERVED_KINDS = LanguageModel, EmbeddingModel, Reranker, SpeechModel


def create_app(
    models: Mapping[str, Model],
    *,
    api_key: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    max_body_bytes: int = 8 << 20,
    max_upload_bytes: int = 64 << 20,
    max_requests: int = 256,
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """An ASGI app that serves these models under their keys, and their named adapters as "model:adapter".

    It answers to localhost, to IP addresses and to the names in `allowed_hosts`. Web pages may call it only from
    `allowed_origins`. In either list, "*" allows all. `max_requests` counts those that run and those that wait.
    `max_upload_bytes` is the limit for requests that bring sound or pictures, and `max_body_bytes` for the others.
    """
    import_extra("starlette", "serve")
    import_extra("pydantic", "serve")
    import_extra("prometheus_client", "serve")
    from ggml_cy.serve.app import Server
    from ggml_cy.serve.guard import guarded

    models = checked_mapping(models, "models")
    if not models or not all(
        isinstance(name, str) and isinstance(model, SERVED_KINDS) for name, model in models.items()
    ):
        raise DTypeError("models must be a dict of one or more language, embedding, reranking or speech models by name")
    if any(isinstance(model, SpeechModel) for model in models.values()):
        import_extra("python_multipart", "serve")
        import_extra("av", "audio")
    server = Server(models, max_body_bytes, max_upload_bytes, max_requests)
    return guarded(server.app, api_key, allowed_hosts, allowed_origins)
