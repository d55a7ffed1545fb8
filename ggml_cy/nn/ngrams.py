"""Embeddings of the last few tokens together, and the layer that adds them to residual streams."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ggml_cy._core import Tensor, absolute, cast, concatenate, maximum, sigmoid, sign, silu, sqrt, stack, where
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.module import Module
from ggml_cy.nn.recurrent import RecurrentCache
from ggml_cy.nn.states import RecurrentState, State
from ggml_cy.nn.step import Step


@dataclass(frozen=True, eq=False)
class NGramEmbedding(Module):
    """From token ids to (tokens, heads * size): for each head, the row of `table` at a hash of the last few tokens.

    The hash of n tokens is the XOR of each times its entry of `multipliers`, the newest first. Each n from 2 to
    `len(multipliers)` has equally many heads, and head h takes row `offsets[h] + hash % sizes[h]`. The token
    `boundary` stands in for all that came before it, and for what is before the start.
    """

    table: Layer
    _: KW_ONLY
    multipliers: tuple[int, ...]
    sizes: tuple[int, ...]
    offsets: tuple[int, ...]
    boundary: int

    @property
    def state(self) -> RecurrentState:
        """The last ids, less `boundary`, so that the zeros of a new state stand for that token."""
        return RecurrentState(((len(self.multipliers) - 1,),))

    def __call__(self, ids: Tensor, step: Step, cache: RecurrentCache, *, wanted_only: bool = False) -> Tensor:
        recent = cache.scan(self._advance, cast(ids - self.boundary, "f32"))  # (tokens, n); exact below 2**24
        if wanted_only:
            recent = recent[step.wanted]
        products = (cast(recent, "i64") + self.boundary) * np.array(self.multipliers, np.int64)

        hashes = []
        running = products[:, 0]
        for back in range(1, len(self.multipliers)):
            running = running ^ products[:, back]
            hashes.append(running)
        sizes = np.array(self.sizes, np.int64).reshape(len(hashes), -1)
        offsets = np.array(self.offsets, np.int64).reshape(sizes.shape)
        rows = stack(hashes, 1)[..., None] % sizes + offsets  # (tokens, n - 1, heads of each)
        return self.table(cast(rows, "i32").reshape(-1)).reshape(len(recent), -1)

    def _advance(self, states: Sequence[Tensor], ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        n_kept, n_tokens = states[0].shape[1], ids.shape[1]
        all_ids = concatenate([states[0], ids], 1)
        recent = [ids]
        for back in range(1, n_kept + 1):
            earlier = all_ids[:, n_kept - back : n_kept - back + n_tokens]
            if back > 1:
                earlier = where(recent[-1], earlier, 0.0)  # nothing is seen beyond a boundary
            recent.append(earlier)
        return stack(recent, -1), [all_ids[:, n_tokens:]]


@dataclass(frozen=True, eq=False)
class NGramMemory(Module):
    """Adds a value from the step's n-grams to each stream of (tokens, streams * width), as far as their key suits it.

    `key` gives a key for each stream from `embedding`, and `value` one value for all. A stream's score is the scaled
    product of `query(x)` and its key, and its gate is the sigmoid of that score's signed root. With `gated` as the
    gates times the value, the result is `x + gated + silu(conv(conv_norm(gated)))`. The convolution is causal, its
    `conv_weight` is (streams * width, taps), and its taps are `dilation` tokens apart.
    """

    embedding: NGramEmbedding
    _: KW_ONLY
    query: Layer
    key: Layer
    value: Layer
    conv_norm: Layer
    conv_weight: Tensor
    dilation: int

    @property
    def states(self) -> list[State]:
        """The last ids, and the convolution's last inputs."""
        channels, n_taps = self.conv_weight.shape
        return [self.embedding.state, RecurrentState((((n_taps - 1) * self.dilation, channels),))]

    def __call__(self, x: Tensor, step: Step, caches: Sequence[Any], *, wanted_only: bool = False) -> Tensor:
        embedded = self.embedding(step.tokens, step, caches[0])
        value = self.value(embedded)  # (tokens, width)
        width = value.shape[1]
        products = (self.query(x) * self.key(embedded)).reshape(len(x), -1, width)
        scores = products.sum(-1, keepdims=True) / math.sqrt(width)  # (tokens, streams, 1)
        gates = sigmoid(sign(scores) * sqrt(maximum(absolute(scores), 1e-6)))
        gated = (gates * value[:, None]).reshape(x.shape)
        x = x + (gated + silu(caches[1].scan(self._convolve, self.conv_norm(gated))))
        return x[step.wanted] if wanted_only else x

    def _convolve(self, states: Sequence[Tensor], x: Tensor) -> tuple[Tensor, list[Tensor]]:
        n_tokens = x.shape[1]
        inputs = concatenate([states[0], x], 1)
        taps = cast(self.conv_weight, "f32").T
        y = inputs[:, :n_tokens] * taps[0]
        for tap in range(1, len(taps)):
            start = tap * self.dilation
            y = y + inputs[:, start : start + n_tokens] * taps[tap]
        return y, [inputs[:, n_tokens:]]
