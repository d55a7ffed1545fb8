"""Work that must not run on the event loop, and tasks that run together."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """Each model has its own, so that its queue holds up no other."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, "ggml-cy")

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """If this is cancelled, it still waits for work that has begun, so that a request keeps its files and model."""
        future = self._pool.submit(work, *arguments)
        result = asyncio.wrap_future(future)
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            if not future.cancel():
                await asyncio.gather(result, return_exceptions=True)
            raise

    async def steps_of(self, steps: Iterator[T]) -> AsyncIterator[T]:
        """Other requests run between two of them, and a client that leaves ends them."""
        while taken := await self.run(lambda: list(itertools.islice(steps, 1))):
            yield taken[0]


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(work: Coroutine[Any, Any, T], *watchers: Coroutine[Any, Any, None]) -> T:
    """The result of the work, unless one of the watchers raises before it is done."""
    tasks: list[asyncio.Task[Any]] = [asyncio.create_task(one) for one in (work, *watchers)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await _cancel(tasks)


async def all_of(work: list[Coroutine[Any, Any, T]]) -> list[T]:
    """If one fails, the others are cancelled."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)
