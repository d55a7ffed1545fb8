"""Refusals, in the shape that each protocol gives its errors."""

import io
import json
import operator
from typing import Any

from starlette.responses import Response
from starlette.types import Scope

from ggml_cy._base.errors import AllocationError, ContextOverflow, Error

Json = dict[str, Any]

OVERFLOW = "context_length_exceeded"
OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
ANTHROPIC_TYPES = OPENAI_TYPES | {404: "not_found_error", 413: "request_too_large"}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}


def to_json(body: object) -> str:
    """In ASCII, which can hold any text that a request has brought. Unlike `dumps`, it lets other threads run.

    A function in the body stands for its result, so that a huge answer need not exist as objects all at once.
    """
    text = io.StringIO()
    json.dump(body, text, default=operator.call)
    return text.getvalue()


small_json = json.JSONEncoder(default=operator.call).encode  # the same in one quick call


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body), status, headers, "application/json")


def route_of(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @classmethod
    def of(cls, error: "Error | Refusal", status: int = 400) -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, ContextOverflow):  # clients go by these words, and not by the code
            return cls(status, f"prompt is too long: {error}", code=OVERFLOW)
        return cls(503 if isinstance(error, AllocationError) else status, str(error))

    def body(self, scope: Scope) -> Json:
        route, is_ours = route_of(scope), self.status >= 500
        if route.startswith("/api/"):
            return {"error": str(self)}
        if route.startswith("/v1/messages"):
            kind = ANTHROPIC_TYPES.get(self.status, "api_error" if is_ours else "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": str(self)}}
        kind = OPENAI_TYPES.get(self.status, "server_error" if is_ours else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self, scope: Scope) -> Response:
        return json_response(self.body(scope), self.status, HEADERS.get(self.status))
