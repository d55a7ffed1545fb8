"""Locks that are safe across `fork`. A child has only the thread that forked, so others cannot release theirs."""

import functools
import importlib
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ggml_cy._base.errors import UnsupportedError

T = TypeVar("T")

# `fork` waits for this lock. Hold it around what takes a lock that is not ours, such as a late import.
delays_fork = threading.RLock()

_live: "weakref.WeakSet[Guarded]" = weakref.WeakSet()
_own_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_held_for_fork: list["threading.RLock"] = []


def lock_that_delays_fork() -> "threading.RLock":
    """For long work, which must not hold up all that needs `delays_fork`. Nothing under it may take that lock."""
    with delays_fork:
        _own_locks.add(lock := threading.RLock())
        return lock


@functools.cache
def preload(*modules: str) -> None:
    """For modules that a library would import on first use, where we cannot hold `delays_fork`."""
    with delays_fork:
        for module in modules:
            importlib.import_module(module)


@functools.cache
def import_dependency(module: str) -> Any:
    """For a library that is not installed on platforms where it has no wheel."""
    try:
        with delays_fork:
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"this needs the {error.name} module: pip install {error.name}") from None


def result_of(future: Future[T]) -> T:
    """It waits in short steps, because on Windows Ctrl-C does not end a wait for a lock."""
    while not wait([future], timeout=0.05).done:
        pass
    return future.result()


def interruptibly(work: Callable[[], T]) -> T:
    """For a library's long call, which Ctrl-C would wait for. After an interrupt it ends unseen, on its own thread."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result_of(outcome)


class Guarded:
    """Has a lock that a forked child finds open."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _live.add(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


def _before_fork() -> None:
    delays_fork.acquire()
    for lock in list(_own_locks):
        lock.acquire()
        _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    delays_fork.release()


def _in_child() -> None:
    _after_fork()
    for owner in _live:
        owner._after_fork()  # noqa: SLF001 (models inherit it, and it is no part of their API)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
