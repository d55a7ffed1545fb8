"""The memory of cross-attention. A page holds all that an encoder gave for one input, such as a window of sound."""

import itertools
import math
from collections.abc import Sequence

from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Context
from ggml_cy.generation.pools import Pool
from ggml_cy.nn.cross import CrossCache
from ggml_cy.nn.states import CrossState

# Attention sums its keys in runs that start at multiples of this. Pages start at one, so their sums are all alike.
SUMMED_ROWS = 256
LARGEST_GROUP = 16  # more tokens than this read the keys faster in tiles


def cross_groups(pages: Sequence[int]) -> tuple[int, list[int]]:
    """From the page of each token, the size of groups that each read one page, and the page of each group."""
    size = math.gcd(*(len(list(run)) for _, run in itertools.groupby(pages)))
    if size > LARGEST_GROUP:
        size = 1
    return size, list(pages[::size])


class CrossPool(Pool):
    """Its pages belong to whoever runs the encoder. They outlive requests, and the scheduler never takes one back."""

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype, SUMMED_ROWS)
        self.length = 0  # rows in use in each page
        self.layers: list[int] = []

    def declare(self, layer: int, state: CrossState) -> None:
        if self.layers and state.length != self.length:
            raise UnsupportedError(f"all CrossStates must have one length, got {self.length} and {state.length}")
        self.length = state.length
        self.page_rows = math.ceil(state.length / SUMMED_ROWS) * SUMMED_ROWS
        self.layers.append(layer)
        self.add_layer(layer, [((state.n_heads,), state.head_size)] * 2)

    def rows_of(self, page: int) -> range:
        return range(page * self.page_rows, page * self.page_rows + self.length)

    def caches(self, n_groups: int) -> dict[int, CrossCache]:
        """By layer. They read the input `cross_pages`."""
        if not self.layers:
            return {}
        starts = Context().input(n_groups, "i32", name="cross_pages") * self.page_rows
        ends = starts + (self.length - 1)
        return {layer: CrossCache(self.of_layer(layer), starts, ends) for layer in self.layers}
