"""Objects on which threads take turns."""

import os
import threading
import weakref

_live: "weakref.WeakSet[Guarded]" = weakref.WeakSet()


class Guarded:
    """Has a lock that a forked child finds open, since the thread that held it is not there."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _live.add(self)


def _renew_locks() -> None:
    for owner in _live:
        owner._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
