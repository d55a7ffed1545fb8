"""An OpenAI-compatible server, as a plain ASGI app. It needs the extra `serve`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ggml_cy.models import LanguageModel
from ggml_cy.models.extras import import_extra

__all__ = ["create_app"]


def create_app(
    models: Mapping[str, LanguageModel],
    *,
    api_key: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    max_body_bytes: int = 8 << 20,
    max_requests: int = 256,
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """An ASGI app that serves these models under their keys, and their named adapters as "model:adapter".

    It answers to localhost, to IP addresses and to the names in `allowed_hosts`. Web pages may call it only from
    `allowed_origins`. In either list, "*" allows all. `max_requests` counts those that run and those that wait.
    """
    import_extra("starlette", "serve")
    from ggml_cy.serve.app import Server
    from ggml_cy.serve.guard import guarded

    return guarded(Server(models, max_body_bytes, max_requests).app, api_key, allowed_hosts, allowed_origins)
