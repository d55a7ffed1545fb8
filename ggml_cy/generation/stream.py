"""Reading a continuation while it grows."""

import weakref
from collections.abc import Iterator

from ggml_cy.generation.continuation import Continuation, Generation
from ggml_cy.generation.scheduler import Scheduler


class Stream(Iterator[str]):
    """Pieces of text as they are generated, each of whole characters.

    It may be dropped at any point, which frees its part of the cache. After Ctrl-C, reading on resumes it.
    """

    def __init__(self, request: Continuation, scheduler: Scheduler) -> None:
        self._request, self._scheduler = request, scheduler
        request.stream_to(weakref.ref(self))

    def __next__(self) -> str:
        request = self._request
        while True:
            self._scheduler.wait_for(request)
            if request.n_read == len(request.outputs):
                raise request.error or StopIteration
            piece = request.outputs[request.n_read].piece
            request.n_read += 1
            if piece:
                return piece

    @property
    def result(self) -> Generation:
        """What has been read so far."""
        return self._request.result(self._request.n_read)
