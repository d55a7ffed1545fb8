"""A server with OpenAI's, Anthropic's and Ollama's APIs, as a plain ASGI app. It needs the extra `serve`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ggml_cy._base.checks import checked_mapping
from ggml_cy._base.errors import DTypeError
from ggml_cy.media.extras import import_extra
from ggml_cy.models import EmbeddingModel, LanguageModel, Model, Reranker, SpeechModel

__all__ = ["create_app"]

SERVED_KINDS = LanguageModel, EmbeddingModel, Reranker, SpeechModel


def check_libraries() -> None:
    for name in "starlette", "pydantic", "prometheus_client", "python_multipart":
        import_extra(name, "serve")


def create_app(
    models: Mapping[str, Model],
    *,
    aliases: Mapping[str, str] | None = None,
    api_key: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    max_body_bytes: int = 8 << 20,
    max_upload_bytes: int = 64 << 20,
    max_requests: int = 256,
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """An ASGI app that serves these models under their keys, and their named adapters as "model:adapter".

    `aliases` gives further names, which may have wildcards, as in {"claude-*": "granite"}.

    It answers to localhost, to IP addresses and to the names in `allowed_hosts`. Web pages may call it only from
    `allowed_origins`. In either list, "*" allows all. `max_requests` counts those that run and wait, for each model.
    `max_upload_bytes` is the limit for requests that bring sound or pictures, and `max_body_bytes` for the others.
    """
    check_libraries()
    from ggml_cy.serve.app import app_for
    from ggml_cy.serve.catalog import Catalog
    from ggml_cy.serve.service import Limits, Service

    models = checked_mapping(models, "models")
    if not models or not all(
        isinstance(name, str) and isinstance(model, SERVED_KINDS) for name, model in models.items()
    ):
        raise DTypeError("models must be a dict of one or more language, embedding, reranking or speech models by name")
    aliases = checked_mapping(aliases, "aliases")
    if not all(isinstance(name, str) for pair in aliases.items() for name in pair):
        raise DTypeError("aliases must be a dict from names to the names of models")
    service = Service(Catalog(models, aliases), Limits(max_body_bytes, max_upload_bytes, max_requests))
    return app_for(service, api_key, allowed_hosts, allowed_origins)
