"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ggml_cy._base.locks import delays_fork


@contextlib.contextmanager
def progress_bar(title: str, total: float, is_shown: bool, **layout: Any) -> Iterator[Callable[[float], None]]:
    """Gives a function that adds to the work done. tqdm has one lock for all its bars, which a child would inherit."""
    with delays_fork:
        from tqdm import tqdm

        bar = tqdm(desc=title, total=total, delay=0.2, disable=not is_shown, **layout)

    def advance(amount: float) -> None:
        with delays_fork:
            bar.update(amount)

    try:
        yield advance
    finally:
        with delays_fork:
            bar.close()
