"""Reading a continuation while it grows."""

import weakref
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from ggml_cy._base.errors import DTypeError
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.results import Delta, Generation
from ggml_cy.generation.scheduler import Scheduler

if TYPE_CHECKING:  # it imports asyncio, which most programs can do without
    from ggml_cy.generation.background import Background

NOTHING = Delta()
CANNOT_PICKLE = "a stream cannot be pickled or copied; read it, and send its text or its result"


def _read(request: Continuation) -> Delta | None:
    """From a request that is ready. None at its end."""
    if request.n_read == len(request.outputs):
        if request.error:
            raise request.error
        return None
    delta = request.outputs[request.n_read].delta
    request.n_read += 1
    return delta


class Stream(Iterator[str]):
    """Pieces of text as they are generated, each of whole characters.

    It may be dropped at any point, which frees its part of the cache. After Ctrl-C, reading on resumes it.
    """

    def __init__(self, request: Continuation, scheduler: Scheduler) -> None:
        self._request, self._scheduler = request, scheduler
        request.stream_to(weakref.ref(self))

    def __reduce__(self) -> Any:
        raise DTypeError(CANNOT_PICKLE)

    def _next_delta(self) -> Delta | None:
        self._scheduler.wait_for(self._request)
        return _read(self._request)

    def __next__(self) -> str:
        while delta := self._next_delta():
            if delta.text:
                return delta.text
        raise StopIteration

    def deltas(self) -> Iterator[Delta]:
        """Read it with its reasoning, tool calls and log-probabilities, and not only its text."""
        while delta := self._next_delta():
            if delta != NOTHING:
                yield delta

    @property
    def result(self) -> Generation:
        """What has been read so far."""
        return self._request.result(self._request.n_read)


class AsyncStream(AsyncIterator[str]):
    """A `Stream` for `async for`. Dropping it, or cancelling the task that waits for it, ends its request."""

    def __init__(self, request: Continuation, background: "Background") -> None:
        self._request, self._background = request, background
        request.stream_to(weakref.ref(self, lambda _: background.drop(request)))

    def __reduce__(self) -> Any:
        raise DTypeError(CANNOT_PICKLE)

    async def _next_delta(self) -> Delta | None:
        await self._background.wait_for(self._request)
        return _read(self._request)

    async def __anext__(self) -> str:
        while delta := await self._next_delta():
            if delta.text:
                return delta.text
        raise StopAsyncIteration

    async def deltas(self) -> AsyncIterator[Delta]:
        """As `Stream.deltas`."""
        while delta := await self._next_delta():
            if delta != NOTHING:
                yield delta

    def close(self) -> None:
        """End its request now."""
        self._background.cancel([self._request])

    @property
    def result(self) -> Generation:
        """What has been read so far."""
        return self._request.result(self._request.n_read)
