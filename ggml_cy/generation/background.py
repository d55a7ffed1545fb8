"""Steps for asyncio's tasks, which must not compute: one thread runs while their requests want tokens."""

import _thread
import asyncio
import contextlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence

from ggml_cy._base.errors import StateError
from ggml_cy._base.locks import Guarded
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.request import Request, share_turns
from ggml_cy.generation.results import Generation
from ggml_cy.generation.scheduler import Scheduler


def _set_done(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def _wake(future: "asyncio.Future[None]") -> None:
    """From any thread."""
    with contextlib.suppress(RuntimeError):  # its loop is closed
        future.get_loop().call_soon_threadsafe(_set_done, future)


class Background(Guarded):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self.scheduler = scheduler
        self._forget()

    def _forget(self) -> None:
        self.requests: OrderedDict[Request, None] = OrderedDict()  # that may want steps
        self.is_running = False
        self.has_news = False

    def _after_fork(self) -> None:
        super()._after_fork()
        self._forget()

    def is_idle(self) -> bool:
        """It stops at the first request that wants a step. Those before it come back when a task waits for them."""
        with self._lock:
            while self.requests:
                if next(iter(self.requests)).wants_step():
                    return False
                self.requests.popitem(last=False)
            return True

    # ---- For tasks

    @staticmethod
    def is_on_loop() -> bool:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return False
        return True

    @staticmethod
    async def off_loop(make: Callable[[], list[Continuation]]) -> list[Continuation]:
        """Templates, pictures and grammars can take a while, so requests are made on another thread."""
        return await asyncio.to_thread(make)

    @staticmethod
    def error_for_task(error: BaseException) -> Exception:
        """`SystemExit` and the like would stop the whole event loop, or make the task look cancelled."""
        if isinstance(error, Exception):
            return error
        wrapped = StateError(f"a function that this request ran raised {error!r}")
        wrapped.__cause__ = error
        return wrapped

    def start(self, requests: Sequence[Request] = ()) -> None:
        """Queue some requests. With none, it sees to those that have been cancelled."""
        with self._lock:
            self.scheduler.submit(requests)
            self.requests.update(dict.fromkeys(requests))
            self.has_news = True
            if not self.is_running:
                _thread.start_new_thread(self._run, ())  # which takes no lock, so a finalizer may get here
                self.is_running = True

    def cancel(self, requests: Sequence[Request]) -> None:
        for request in requests:
            request.is_over = True
            request.notify()
        self.start()

    def drop(self, request: Request) -> None:
        """Its reader is gone. If the thread has stopped for that reader, nothing else would retire the request."""
        if request.ticket and not request.is_over and not sys.is_finalizing():
            self.cancel([request])

    async def wait_for(self, request: Request) -> None:
        while not request.is_ready():
            await self._news_of(request)
        if request.is_over:
            with self._lock:
                self.requests.pop(request, None)

    async def _news_of(self, request: Request) -> None:
        future = asyncio.get_running_loop().create_future()
        request.listeners.add(lambda: _wake(future))
        try:
            self.start([request])
            request.notify()  # a step may have ended before the listener was there
            await future
        except BaseException:
            self.cancel([request])
            raise

    async def results(self, make: Callable[[], list[Continuation]]) -> list[Generation]:
        requests = await self.off_loop(make)
        try:
            share_turns(requests)
            self.start(requests)
            for request in requests:
                await self.wait_for(request)
                if request.error:
                    raise self.error_for_task(request.error)
        except BaseException:
            self.cancel(requests)
            raise
        if len(requests) == 1:
            return [requests[0].result()]
        return await asyncio.to_thread(lambda: [request.result() for request in requests])

    # ---- The thread

    def _run(self) -> None:
        while True:
            self.has_news = False
            try:
                self.scheduler.wait_until(self.is_idle)
                self.scheduler.tidy()
            except BaseException as error:  # no task must wait for ever
                self._fail_all(error)
            with self._lock:
                if not self.has_news:
                    self.is_running = False
                    return

    def _fail_all(self, error: BaseException) -> None:
        with self._lock:
            requests, self.requests = self.requests, OrderedDict()
        for request in requests:
            if not request.is_over:
                request.fail(error)
            request.notify()
