"""The line of log and the count for each request. Neither has any of its content."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ggml_cy._base.errors import one_line
from ggml_cy.models import Generation
from ggml_cy.serve.errors import route_of

logger = logging.getLogger("ggml_cy.serve")

KEY = "ggml_cy.record"  # in a request's scope
CLIENT_LEFT = 499
POLLED = ("/health", "/metrics")
MOST_NAMES, MOST_NAMES_AT_ONCE = 1000, 50  # that are logged as passed over


@dataclass
class Record:
    status: int = CLIENT_LEFT
    model: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    load_seconds: float = 0
    prompt_seconds: float = 0
    decode_seconds: float = 0
    started: float = field(default_factory=time.monotonic)

    def add(self, results: Sequence[Generation]) -> None:
        for result in results:
            self.prompt_tokens += result.n_prompt_tokens
            self.cached_tokens += result.n_cached_tokens
            self.generated_tokens += len(result.tokens)
            self.prompt_seconds += result.prompt_seconds
            self.decode_seconds += result.decode_seconds

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def line(self, scope: Scope) -> str:
        line = f"{scope['method']:.10} {scope['path']:.80} {self.status} seconds={self.seconds():.3f}"
        if self.model:
            line += (
                f" model={self.model} prompt_tokens={self.prompt_tokens} cached_tokens={self.cached_tokens}"
                f" generated_tokens={self.generated_tokens} load_seconds={self.load_seconds:.3f}"
                f" prompt_seconds={self.prompt_seconds:.3f} decode_seconds={self.decode_seconds:.3f}"
            )
        return one_line(line)


class Recorder:
    """The outermost layer, so that it sees every status. A stream sets its own when it ends."""

    def __init__(self, app: ASGIApp, count: Callable[[Record], None]) -> None:
        self.app, self.count = app, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        record = Record()

        async def noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
            await send(message)

        try:
            await self.app({**scope, KEY: record}, receive, noting_status)
        except Exception:
            record.status = 500
            raise
        finally:
            if record.status != 200 or route_of(scope) not in POLLED:
                self.count(record)
                logger.info("%s", record.line(scope))


class PassedOver:
    """What requests bring that has no effect. Each name is logged once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def note(self, kind: str, names: Iterable[str]) -> None:
        for name in itertools.islice(names, MOST_NAMES_AT_ONCE):
            what = f"the {kind} {name!r:.60}"
            if what not in self._logged and len(self._logged) < MOST_NAMES:
                self._logged.add(what)
                logger.info("%s is accepted, and has no effect", what)
