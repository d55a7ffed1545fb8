"""Errors in OpenAI's shape."""

import json
from typing import Any

from starlette.responses import Response

from ggml_cy._base.errors import AllocationError, ContextOverflow, Error

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, which can hold any text that a request has brought."""
    return Response(json.dumps(body), status, headers, "application/json")


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @classmethod
    def of(cls, error: "Error | Refusal", status: int = 400) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        code = "context_length_exceeded" if isinstance(error, ContextOverflow) else None
        return cls(503 if isinstance(error, AllocationError) else status, str(error), code=code)

    def body(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(self.status)
        return json_response(self.body(), self.status, headers)
