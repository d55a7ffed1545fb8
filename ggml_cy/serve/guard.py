"""Who may call the server."""

import ipaddress
import secrets
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy.serve.errors import Refusal, route_of


def _checked_names(names: Sequence[str], what: str) -> list[str]:
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise DTypeError(f"{what} must be a list of strings, got {names!r:.60}")
    return [name.lower().rstrip("/") for name in names]


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, hosts: list[str], origins: list[str]) -> None:
        self.app, self.api_key, self.hosts, self.origins = app, api_key, ["localhost", *hosts], origins

    def _is_our_host(self, host: str) -> bool:
        """A page that points its own name at us (DNS rebinding) still sends that name. An address is no name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.hosts or "*" in self.hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _refusal(self, scope: Scope) -> Refusal | None:
        headers = Headers(scope=scope)
        if not self._is_our_host(host := headers.get("host", "")):
            return Refusal(403, f"the host {host!r:.100} is not among this server's allowed hosts")
        # A browser sends a plain POST without asking first, so leaving out the CORS headers is not enough.
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in self.origins and "*" not in self.origins:
            return Refusal(403, f"the origin {origin!r:.100} is not among this server's allowed origins")
        if self.api_key is None or route_of(scope) == "/health":
            return None
        scheme, _, key = headers.get("authorization", "").partition(" ")
        keys = [key if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]  # the second is Anthropic's
        if not any(secrets.compare_digest(one.encode("latin-1"), self.api_key.encode()) for one in keys):
            return Refusal(401, "the API key is missing or wrong", code="invalid_api_key")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal.response(scope) if refusal else self.app)(scope, receive, send)


def guarded(app: ASGIApp, api_key: str | None, hosts: Sequence[str], origins: Sequence[str]) -> ASGIApp:
    is_word = isinstance(api_key, str) and api_key.isascii() and api_key.isprintable() and api_key.split() == [api_key]
    if not (api_key is None or is_word):
        raise ArgumentError("the API key must be ASCII text without spaces, and not empty")
    origins = _checked_names(origins, "allowed_origins")
    guard = Guard(app, api_key, _checked_names(hosts, "allowed_hosts"), origins)
    methods = ["GET", "HEAD", "POST", "DELETE"]
    return CORSMiddleware(guard, origins, allow_methods=methods, allow_headers=["*"]) if origins else guard
