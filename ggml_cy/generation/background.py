"""Steps for asyncio's tasks, which must not compute: one thread runs while their requests want tokens."""

import _thread
import array
import asyncio
import contextlib
import sys
from collections.abc import Callable, Sequence

from ggml_cy._base.locks import Guarded
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import Request
from ggml_cy.generation.results import Generation
from ggml_cy.generation.scheduler import Scheduler


def _wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class _News(Request):
    """Stands in for all the tasks. It is ready when one can be woken, or when there is nothing to compute."""

    def __init__(self, background: "Background") -> None:
        super().__init__(array.array("i"))
        self.background, self.is_over = background, True

    def is_ready(self) -> bool:
        return any(one.is_ready() for one in list(self.background.waiting.values())) or not self.background.has_work()

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        """It has no tokens, and so gets no logits."""


class Background(Guarded):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self.scheduler = scheduler
        self._forget()

    def _forget(self) -> None:
        self.requests: dict[Request, None] = {}
        self.waiting: dict[asyncio.Future[None], Request] = {}
        self.is_running = self.has_news = False

    def _after_fork(self) -> None:
        super()._after_fork()
        self._forget()

    def has_work(self) -> bool:
        return any(request.wants_step() for request in list(self.requests))

    # ---- For tasks

    def start(self, requests: Sequence[Request] = ()) -> None:
        """Queue some requests. With none, it sees to those that have been read or cancelled."""
        with self._lock:
            self.requests.update(dict.fromkeys(requests))
            self.scheduler.requests.update(dict.fromkeys(requests))
            self.has_news = True
            if not self.is_running:
                self.is_running = True
                _thread.start_new_thread(self._run, ())  # which takes no lock, so a finalizer may get here

    def cancel(self, requests: Sequence[Request]) -> None:
        for request in requests:
            request.is_over = True
        self.start()

    def drop(self, request: Request) -> None:
        """Its reader is gone. If the thread has stopped for that reader, nothing else would retire the request."""
        if request in self.requests and not request.is_over and not sys.is_finalizing():
            self.cancel([request])

    async def wait_for(self, request: Request) -> None:
        if request.is_ready():
            return
        future = asyncio.get_running_loop().create_future()
        self.waiting[future] = request
        try:
            self.start([request])
            await future
        except BaseException:
            self.cancel([request])
            raise
        finally:
            self.waiting.pop(future, None)

    async def results(self, make: Callable[[], list[Continuation]]) -> list[Generation]:
        """Templates, tokenizers and grammars can take a while too, so the requests are made on another thread."""
        requests = await asyncio.to_thread(make)
        try:
            self.start(requests)
            for request in requests:
                await self.wait_for(request)
                if request.error:
                    raise request.error
        except BaseException:
            self.cancel(requests)
            raise
        return [request.result() for request in requests]

    # ---- The thread

    def _wake_tasks(self) -> None:
        for future, request in list(self.waiting.items()):
            if request.is_ready():
                self.waiting.pop(future, None)
                with contextlib.suppress(RuntimeError):  # its loop is closed
                    future.get_loop().call_soon_threadsafe(_wake, future)

    def _run(self) -> None:
        while True:
            self.has_news = False
            try:
                self.scheduler.wait_for(_News(self))
            except Exception as error:  # no task must wait for ever
                for request in list(self.requests):
                    request.fail(error)
            self._wake_tasks()
            if not self.has_work():
                self._wake_tasks()  # another thread's step may have finished some just now
                self.scheduler.tidy()
            with self._lock:
                self.requests = {request: None for request in list(self.requests) if not request.is_over}
                if not (self.has_news or self.waiting or self.has_work()):
                    self.is_running = False
                    return
