"""Reading a continuation while it grows."""

import copy
import functools
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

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
        scheduler.note_stream(request)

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
    """A `Stream` for `async for`. Dropping it, or cancelling the task that waits for it, ends its request.

    On an event loop, its prompt is worked out on another thread at the first read, which raises any errors in it.
    """

    def __init__(
        self, background: "Background", make: Callable[[list[Any], Any], list[Continuation]], prompt: Any, options: Any
    ) -> None:
        self._background = background
        self._request: Continuation | None = None
        self.call: object = None  # see `as_one_call`
        self._is_closed = False
        if background.is_on_loop():
            prompt = copy.copy(prompt) if isinstance(prompt, list | np.ndarray) else prompt  # which may grow meanwhile
            self._make: Callable[[], list[Continuation]] | None = functools.partial(make, [prompt], options)
        else:
            self._adopt(make([prompt], options)[0])

    def __reduce__(self) -> Any:
        raise DTypeError(CANNOT_PICKLE)

    def _adopt(self, request: Continuation) -> None:
        background = self._background
        request.stream_to(weakref.ref(self, lambda _: background.drop(request)))
        background.scheduler.note_stream(request)
        self._request, self._make = request, None

    async def prepare(self) -> None:
        """Work out its prompt now, and raise any errors in it. Nothing is generated until it is read."""
        if self._make is None or self._is_closed:
            return
        try:
            (request,) = await self._background.off_loop(self._make)
        except BaseException as error:
            self._is_closed |= not isinstance(error, Exception)  # its task was cancelled
            raise
        if self._request is None and not self._is_closed:
            self._adopt(request)

    async def _next_delta(self) -> Delta | None:
        await self.prepare()
        request = self._request
        if request is None:
            return None
        request.call = self.call
        await self._background.wait_for(request)
        if request.error and request.n_read == len(request.outputs):
            raise self._background.error_for_task(request.error)
        return _read(request)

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

    def prompt_ids(self) -> list[int]:
        request = self._request
        return request.tokens[: request.n_prompt].tolist() if request else []

    def close(self) -> None:
        """End its request now."""
        self._is_closed = True
        if self._request and not self._request.is_over:
            self._background.cancel([self._request])

    @property
    def result(self) -> Generation:
        """What has been read so far."""
        if self._request is None:
            return Generation("", [], "length", 0)
        return self._request.result(self._request.n_read)


def as_one_call(streams: Iterable[AsyncStream]) -> None:
    """Together they get no more of the model's places than any other call. For streams that nobody has read yet."""
    call = object()
    for stream in streams:
        stream.call = call
