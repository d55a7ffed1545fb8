"""Attention over what an encoder gave: a cache that is written once, and that every token reads whole."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._core import Tensor, get_rows, mul_mat, set_rows
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.cache import AttentionCache, Bounds
from ggml_cy.nn.module import Module
from ggml_cy.nn.states import CrossState
from ggml_cy.nn.step import Step


class CrossCache(AttentionCache):
    """One layer's view of the encoded inputs of all requests, for one graph. Only the engine makes one.

    A step's tokens come in groups of equal size, and group i reads the rows from `starts[i]` to `ends[i]`.
    """

    def __init__(self, variables: Sequence[Tensor], starts: Tensor, ends: Tensor) -> None:
        self.keys, self.values = variables  # (heads, rows, size)
        self.starts, self.ends = starts, ends

    def attend(self, q: Tensor, k: Tensor | None, v: Tensor | None, step: Step | None = None, **options: Any) -> Tensor:
        """The tokens of a group, such as beams, pose as the grouped heads of one token, and read the keys only once."""
        for name, value in options.items():
            is_given = isinstance(value, Tensor) or bool(value)
            if is_given and name not in ("scale", "softcap"):
                raise UnsupportedError(f"cross-attention does not take {name}")
        n_tokens, n_heads, size = q.shape
        n_groups = len(self.starts)
        if n_groups == n_tokens:
            return super().attend(q, k, v, step, **options)
        grouped = q.reshape(n_groups, -1, n_heads, size).swapaxes(1, 2).reshape(n_groups, -1, size)
        mixed = super().attend(grouped, k, v, step, **options)
        return mixed.reshape(n_groups, n_heads, -1, size).swapaxes(1, 2).reshape(n_tokens, -1)

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        raise ArgumentError("a CrossCache has the encoder's keys and values, so k and v must be None")

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        return self.keys, self.values

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        return self.starts, self.ends


@dataclass(frozen=True, eq=False)
class CrossAttention(Module):
    """From (tokens, width) to (tokens, width), attending to the `length` outputs of an encoder."""

    q: Layer
    k: Layer
    v: Layer
    out: Layer
    _: KW_ONLY
    n_heads: int
    head_size: int
    length: int

    @property
    def state(self) -> CrossState:
        return CrossState(self.n_heads, self.head_size, self.length)

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.n_heads, self.head_size)

    def remember(self, encoded: Tensor, cache: CrossCache, rows: Tensor) -> list[Tensor]:
        """The writes that put the keys and values of `encoded`, which is (length, width), at `rows` of the cache."""
        keys = self._heads(self.k(encoded)).swapaxes(0, 1)
        values = self._heads(self.v(encoded)).swapaxes(0, 1)
        return [set_rows(cache.keys, rows, keys), set_rows(cache.values, rows, values)]

    def __call__(self, x: Tensor, step: Step, cache: CrossCache) -> Tensor:
        return self.out(cache.attend(self._heads(self.q(x)), None, None, step))

    def scores(self, x: Tensor, cache: CrossCache, rows: Tensor, heads: Sequence[int]) -> Iterator[Tensor]:
        """Of each of `heads`, before the softmax: (tokens, rows)."""
        q = self._heads(self.q(x)) * self.head_size**-0.5
        for head in heads:
            yield mul_mat(get_rows(cache.keys[head], rows), q[:, head])
