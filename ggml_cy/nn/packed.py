"""Attention within each of several texts that lie end to end in one pass."""

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor, maximum, minimum, set_rows
from ggml_cy.nn.cache import AttentionCache, Bounds
from ggml_cy.nn.step import Step


class PackedCache(AttentionCache):
    """It serves every layer, and keeps nothing from one to the next.

    Each text has its own section of the page table `pages`, as in generation. So, unlike with a `NoCache`, its sums
    are added up in the same order wherever it lies in the pass, and its result does not depend on the other texts.

    `keys` and `values` are variables of shape (heads, rows, size), and `rows` says where each token's go. The step's
    slots and starts count through the page table, as does `ends`, the last slot of each token's text. Unless attention
    is causal, a window reaches half of its size to each side.
    """

    def __init__(self, keys: Tensor, values: Tensor, rows: Tensor, pages: Tensor, ends: Tensor, causal: bool) -> None:
        self.keys, self.values = keys, values
        self.rows, self.pages, self.ends = rows, pages, ends
        self.causal = causal

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        self.keys = set_rows(self.keys, self.rows, k)
        self.values = set_rows(self.values, self.rows, v)

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        return self.keys, self.values

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        if step is None:
            raise ArgumentError("attend needs the step, to find each token's text")
        first = step.starts
        last = step.slots if self.causal else self.ends
        if window is not None:
            reach = window - 1 if self.causal else window // 2
            first = maximum(first, step.slots - reach)
            last = minimum(last, step.slots + reach)
        return first, last
