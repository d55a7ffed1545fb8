"""The memory of the caches, in pages. Which sequence holds which page is the business of `holdings.py`."""

import sys
from collections.abc import Sequence

from ggml_cy._core import Context, Tensor, set_rows, take

if sys.platform != "win32":
    import resource

PAGE_ROWS = 64  # tokens in a page of keys and values, as `attention` defines it
FIRST_PAGES = 8

RowShape = tuple[tuple[int, ...], int]  # a variable's axes before its rows, and the size of a row


def pages_for(n_tokens: int) -> int:
    return -(-n_tokens // PAGE_ROWS)


def is_address_space_free() -> bool:
    """Whether memory that is never written costs nothing. Windows charges for it, as do `ulimit -d` and `-v`."""
    if sys.platform == "win32":
        return False
    else:
        limits = resource.RLIMIT_DATA, resource.RLIMIT_AS
        return all(resource.getrlimit(kind)[0] == resource.RLIM_INFINITY for kind in limits)


class Pool:
    """The variables of all the layers that keep the same tokens, so that one page number serves them all.

    A page of keys and values has `PAGE_ROWS` rows. A page of recurrent state, called a slot, has one.
    """

    def __init__(self, dtype: str, page_rows: int, window: int | None = None) -> None:
        self.dtype, self.page_rows, self.window = dtype, page_rows, window
        self.shapes: dict[tuple[int, int], RowShape] = {}  # by layer, and number within the layer
        self.variables: dict[tuple[int, int], Tensor] = {}
        self.n_pages = 0

    def add_layer(self, layer: int, shapes: Sequence[RowShape]) -> None:
        self.shapes |= {(layer, i): shape for i, shape in enumerate(shapes)}

    def of_layer(self, layer: int) -> list[Tensor]:
        return [variable for (owner, _), variable in self.variables.items() if owner == layer]

    def first_page(self, length: int) -> int:
        """The first that a sequence of this length still needs."""
        return max(length - self.window, 0) // PAGE_ROWS if self.window else 0

    def page_bytes(self) -> int:
        return sum(variable.nbytes for variable in self.variables.values()) // self.n_pages

    def _zeros(self, n_pages: int) -> dict[tuple[int, int], Tensor]:
        n_rows = n_pages * self.page_rows
        return {key: Context().zeros((*heads, n_rows, size), self.dtype) for key, (heads, size) in self.shapes.items()}

    def restart(self, n_pages: int = FIRST_PAGES) -> None:
        """Give up the contents."""
        self.variables, self.n_pages = self._zeros(n_pages), n_pages

    def grow(self, n_pages: int) -> None:
        """Zeros take memory only where they are written, so moving one variable at a time needs little extra."""
        n_rows = self.n_pages * self.page_rows
        for key, larger in self._zeros(n_pages).items():
            larger.raw()[..., :n_rows, :] = self.variables[key].raw()[..., :n_rows, :]
            self.variables[key] = larger
        self.n_pages = n_pages

    def copy_rows(self, source: int, target: int, n_rows: int) -> None:
        """In the host's memory, where that is many times faster than a plan."""
        for variable in self.variables.values():
            rows = variable.raw()
            rows[..., target : target + n_rows, :] = rows[..., source : source + n_rows, :]

    def page_copies(self) -> list[Tensor]:
        """The writes that copy a page, from the rows in the input `source` to those in `target`."""
        source = Context().input(self.page_rows, "i32", name="source")
        target = Context().input(self.page_rows, "i32", name="target")
        return [set_rows(variable, target, take(variable, source, -2)) for variable in self.variables.values()]
