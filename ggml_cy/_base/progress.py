"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ggml_cy._base.locks import delays_fork


@contextlib.contextmanager
def progress_bar(title: str, total: float, is_shown: bool, **layout: Any) -> Iterator[Callable[..., None]]:
    """Gives a function that adds to the work done, and may set a note beside the bar.

    tqdm has one lock for all its bars, which a child would inherit.
    """
    with delays_fork:
        from tqdm import tqdm

        bar = tqdm(desc=title, total=total, delay=0.2, disable=not is_shown, **layout)

    def advance(amount: float, note: str = "") -> None:
        with delays_fork:
            if note:
                bar.set_postfix_str(note, refresh=False)
            bar.update(amount)

    try:
        yield advance
    finally:
        with delays_fork:
            bar.close()
