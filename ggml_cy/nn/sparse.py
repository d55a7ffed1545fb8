"""Attention to the few blocks of earlier tokens that an indexer picks."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import (
    Tensor,
    broadcast_to,
    concatenate,
    get_rows,
    maximum,
    mul_mat,
    out_prod,
    relu,
    scatter_nd,
    ssm_conv,
    top_k,
    where,
)
from ggml_cy.arrays.creation import arange
from ggml_cy.nn.attention import Layer, Rotary
from ggml_cy.nn.blocks import Stateful
from ggml_cy.nn.cache import AttentionCache, Bounds
from ggml_cy.nn.module import Module
from ggml_cy.nn.states import KVState, RecurrentState, State
from ggml_cy.nn.step import Step

PAGE_ROWS = 64  # as `attention` defines a page
BLOCK_SIZES = (2, 4, 8, 16, 32, 64)  # so that a page holds whole blocks
TOKENS_AT_ONCE = 32  # each has a score for every head and block, so a whole prompt's would take gigabytes


@dataclass(frozen=True, eq=False)
class BlockIndexer(Module):
    """Picks for each token the best `n_chosen` of the whole blocks up to it. The result is a mask for `attention`.

    A block is `block_size` tokens. Its key is `k_norm` of their mean `k`, rotated to the position of the first. Its
    score is the sum, over the heads of `q`, of the ReLU of their products with that key. The tokens after the last
    whole block are always seen.
    """

    q: Layer
    k: Layer
    _: KW_ONLY
    q_norm: Layer
    k_norm: Layer
    rotary: Rotary
    head_size: int
    block_size: int
    n_chosen: int

    def __post_init__(self) -> None:
        checked_count(self.n_chosen, "n_chosen", 1)
        if self.block_size not in BLOCK_SIZES:
            raise ArgumentError(f"block_size should be one of {BLOCK_SIZES}, got {self.block_size!r:.40}")

    @property
    def states(self) -> list[State]:
        """The last few results of `k`, and for each token the key of a block that would end with it."""
        recent = RecurrentState(((self.block_size - 1, self.head_size),))
        return [recent, KVState(1, self.head_size, latent_size=self.head_size)]

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any], *, wanted_only: bool = False) -> Tensor:
        keys = self._block_keys(x, step, caches)  # (blocks, size), for all the step's sequences
        positions, starts, slots = step.positions, step.starts, step.slots
        if wanted_only:
            x, positions, starts, slots = (one[step.wanted] for one in (x, positions, starts, slots))
        q = self.q(x).reshape(len(x), -1, self.head_size)
        q = self.rotary(self.q_norm(q), positions)
        parts = [_scores(q[i : i + TOKENS_AT_ONCE], keys) for i in range(0, len(q), TOKENS_AT_ONCE)]
        scores = concatenate(parts)  # (tokens, blocks)

        blocks = arange(len(keys), dtype="i32")
        is_own = blocks >= (starts // self.block_size)[:, None]
        is_whole = blocks < ((slots + 1) // self.block_size)[:, None]
        # With too few blocks to choose from, the other picks fall outside the keys that attention gives the token.
        picks = top_k(where(is_own & is_whole, scores, -math.inf), min(self.n_chosen, len(keys)))
        mask = _with_zeros_at(where(is_whole, -math.inf, 0.0), picks)
        return broadcast_to(mask[..., None], (*mask.shape, self.block_size)).reshape(len(mask), -1)

    def _block_keys(self, x: Tensor, step: Step, caches: Sequence[Any]) -> Tensor:
        recent, cache = caches
        means = recent.scan(self._moving_mean, self.k(x))
        first_positions = maximum(step.positions - (self.block_size - 1), 0)
        new_keys = self.rotary(self.k_norm(means)[:, None], first_positions).swapaxes(0, 1)
        cache.store(new_keys, new_keys, step)

        keys, _ = cache.stored(step)  # (1, rows, size)
        if cache.pages is None:  # in training, which has one sequence of whole blocks
            return keys[0, self.block_size - 1 :: self.block_size]
        block_ends = np.arange(self.block_size - 1, PAGE_ROWS, self.block_size, dtype=np.int32)
        rows = cache.pages[:, None] * PAGE_ROWS + block_ends
        return get_rows(keys[0], rows.reshape(-1))

    def _moving_mean(self, states: Sequence[Tensor], k: Tensor) -> tuple[Tensor, list[Tensor]]:
        inputs = concatenate([states[0], k], 1)
        taps = np.full((self.head_size, self.block_size), 1 / self.block_size, np.float32)
        return ssm_conv(inputs, taps), [inputs[:, k.shape[1] :]]


def _scores(q: Tensor, keys: Tensor) -> Tensor:
    """From (tokens, heads, size) and (blocks, size) to (tokens, blocks)."""
    n_tokens, n_heads, size = q.shape
    by_head = relu(mul_mat(keys, q.reshape(-1, size))).reshape(n_tokens, n_heads, -1)
    return out_prod(by_head, np.ones((n_tokens, n_heads, 1), np.float32))[:, 0]  # the sum over the heads


def _with_zeros_at(rows: Tensor, columns: Tensor) -> Tensor:
    """`columns` has some indices for each row."""
    row_starts = np.arange(0, rows.size, rows.shape[1], dtype=np.int32)
    places = (columns + row_starts[:, None]).reshape(-1, 1)
    return scatter_nd(rows.reshape(-1), places, np.zeros(len(places), np.float32)).reshape(rows.shape)


class _MaskedCache(AttentionCache):
    """Another cache, seen through a mask."""

    def __init__(self, cache: AttentionCache, mask: Tensor) -> None:
        self.cache = cache
        self.pages = cache.pages
        self.mask = mask

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        self.cache.store(k, v, step)

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        return self.cache.stored(step)

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        return self.cache.bounds(step, n_tokens, window, two_way)


@dataclass(frozen=True, eq=False)
class SparseAttention(Module):
    """An attention layer that sees only what `indexer` picks. It has several states, so it goes into a `Stack`.

    The other keys are masked, so it takes no less time than attention to all of them.
    """

    attention: Stateful
    indexer: BlockIndexer

    @property
    def states(self) -> list[State]:
        """The attention's state, and then the indexer's."""
        return [self.attention.state, *self.indexer.states]

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any], *, wanted_only: bool = False) -> Tensor:
        mask = self.indexer(x, step, caches[1:], wanted_only=wanted_only)
        return self.attention(x, step, _MaskedCache(caches[0], mask), wanted_only=wanted_only)
