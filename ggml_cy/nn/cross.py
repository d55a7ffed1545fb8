"""Attention over what an encoder gave: a cache that is written once, and that every token reads whole."""

from collections.abc import Sequence

from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Tensor, attention, set_rows
from ggml_cy.nn.step import Step


class CrossCache:
    """One layer's view of the encoded inputs of all requests, for one graph. Only the engine makes one.

    A step's tokens come in groups of equal size, and group i reads the rows from `starts[i]` to `ends[i]`.
    """

    def __init__(self, variables: Sequence[Tensor], starts: Tensor, ends: Tensor) -> None:
        self.keys, self.values = variables  # (heads, rows, size)
        self.starts, self.ends = starts, ends

    def store(self, k: Tensor, v: Tensor, rows: Tensor) -> list[Tensor]:
        """The writes that put an encoder's (length, heads, size) keys and values at `rows`."""
        return [set_rows(self.keys, rows, k.swapaxes(0, 1)), set_rows(self.values, rows, v.swapaxes(0, 1))]

    def attend(self, q: Tensor, k: None, v: None, step: Step, *, scale: float | None = None) -> Tensor:
        """From queries of shape (tokens, heads, size) to (tokens, heads * size), as in `KVCache.attend`."""
        if k is not None or v is not None:
            raise ArgumentError("a CrossCache has the encoder's keys and values, so k and v must be None")
        n_tokens, n_heads, size = q.shape
        n_groups = len(self.starts)
        # The tokens of a group, such as beams, pose as the grouped heads of one token. So they read the keys only once.
        grouped = q.reshape(n_groups, -1, n_heads, size).transpose(2, 1, 0, 3).reshape(-1, n_groups, size)
        mixed = attention(grouped, self.keys, self.values, starts=self.starts, positions=self.ends, scale=scale)
        mixed = mixed.swapaxes(0, 1).reshape(n_groups, n_heads, -1, size)
        return mixed.swapaxes(1, 2).reshape(n_tokens, -1)
