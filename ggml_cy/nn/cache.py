"""The one interface of attention, `attend`, and the places where its keys and values may be kept."""

import abc

from ggml_cy._base.checks import checked_count, checked_flag
from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._core import Context, Tensor, attention, maximum, minimum, set_rows
from ggml_cy.arrays.creation import arange
from ggml_cy.nn.states import KVState
from ggml_cy.nn.step import Step

Bounds = tuple[Tensor | None, Tensor | None]  # the first and last key that each token sees; None is no limit


class AttentionCache(abc.ABC):
    """What an attention layer is handed. Its kind decides where keys are kept and which of them a token sees.

    So one layer serves generation, with a `KVCache`, and encoders and training, with a `NoCache`.
    """

    pages: Tensor | None = None  # a page table, as in `attention`
    mask: Tensor | None = None  # as in `attention`, with a row for each token of the result

    def attend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        step: Step | None = None,
        *,
        wanted_only: bool = False,
        scale: float | None = None,
        max_bias: float = 0.0,
        softcap: float = 0.0,
        window: int | None = None,
        sinks: Tensor | None = None,
        two_way: bool = False,
        whole_pictures: bool = False,
    ) -> Tensor:
        """Store `k` and `v`, then attend. All are (tokens, heads, size), and the result is (tokens, heads * size).

        If `k` and `v` are None, it reads those that an earlier layer stored in this step. With `window`, a token sees
        only that many keys, its own included. With `two_way`, the tokens of a picture also see those after them, up to
        `step.pictures.ends`. With `whole_pictures`, the window never hides the start of a token's own picture. With
        `wanted_only`, the result has rows for `step.wanted` alone, which is all that a last layer needs. The other
        options are those of `attention`.
        """
        if window is not None:
            window = checked_count(window, "window", 1)
        if (k is None) != (v is None):
            raise ArgumentError("attend needs both k and v, or neither")
        if k is not None and v is not None:
            self.store(k.swapaxes(0, 1), v.swapaxes(0, 1), step)
        keys, values = self.stored(step)
        first, last = self.bounds(step, len(q), window, two_way)
        if whole_pictures and first is not None and step is not None and step.pictures is not None:
            first = minimum(first, step.pictures.firsts)
        if wanted_only:
            wanted = _needed(step).wanted
            q = q[wanted]
            first = None if first is None else first[wanted]
            last = None if last is None else last[wanted]
        mixed = attention(
            q.swapaxes(0, 1),
            keys,
            values,
            mask=self.mask,
            starts=first,
            positions=last,
            pages=self.pages,
            scale=scale,
            max_bias=max_bias,
            softcap=softcap,
            sinks=sinks,
        )
        return mixed.swapaxes(0, 1).reshape(len(q), -1)

    @abc.abstractmethod
    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        """For subclasses: take a step's keys and values, as (heads, tokens, size)."""

    @abc.abstractmethod
    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        """For subclasses: all the keys and values, as (heads, rows, size)."""

    @abc.abstractmethod
    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        """For subclasses: the first and the last row that each token sees. None stands for no limit."""


def _needed(step: Step | None) -> Step:
    if step is None:
        raise ArgumentError("attend needs the step, to use a KVCache or wanted_only")
    return step


def _nothing_stored() -> ArgumentError:
    return ArgumentError("attend needs both k and v, unless an earlier layer has stored them in this step")


class NoCache(AttentionCache):
    """Attention among the tokens of one pass, which keeps nothing: for encoders, vision towers and training.

    Every token sees all, or with `causal` those up to itself. `starts` and `ends`, with an integer for each token,
    narrow that to a range, such as one window of a picture or one of several texts. Unless it is causal, the `window`
    of `attend` reaches half of its size to each side. One of these may serve all layers.
    """

    def __init__(self, *, causal: bool = False, starts: Tensor | None = None, ends: Tensor | None = None) -> None:
        self.causal = checked_flag(causal, "causal")
        self.starts = starts
        self.ends = ends
        self._latest: tuple[Tensor, Tensor] | None = None

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        self._latest = k, v

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        if self._latest is None:
            raise _nothing_stored()
        return self._latest

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        first, last = self.starts, self.ends
        if window is None and not self.causal:
            return first, last
        own = arange(n_tokens, dtype="i32")
        if self.causal:
            pictures = step.pictures if step and two_way else None
            last = _lower(last, pictures.ends if pictures else own)
        if window is not None:
            reach = window - 1 if self.causal else window // 2
            first = maximum(0 if first is None else first, own - reach)
            if not self.causal:
                last = _lower(last, minimum(own + reach, n_tokens - 1))
        return first, last


def _lower(limit: Tensor | None, other: Tensor) -> Tensor:
    return other if limit is None else minimum(limit, other)


class KVCache(AttentionCache):
    """One layer's keys and values, as variables of shape (heads, capacity, size) that take memory as they fill."""

    _written: tuple[Tensor, Tensor, Tensor] | None = None  # a step's slots, and the variables after its write

    def __init__(self, n_heads: int, capacity: int, head_size: int, dtype: str = "f16") -> None:
        self.keys = Context().zeros((n_heads, capacity, head_size), dtype)
        self.values = Context().zeros((n_heads, capacity, head_size), dtype)

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        slots = _needed(step).slots
        values = self.values
        if v.shape[-1] != k.shape[-1]:
            values = values[..., : v.shape[-1]]
        self._written = slots, set_rows(self.keys, slots, k), set_rows(values, slots, v)

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        if self._written is None or self._written[0] is not _needed(step).slots:
            raise _nothing_stored()
        return self._written[1:]

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        step = _needed(step)
        first, last = step.starts, step.slots
        if window is not None:
            first = maximum(first, step.slots - (window - 1))
        if two_way and step.pictures is not None:
            last = step.pictures.ends
        return first, last


class PagedKVCache(KVCache):
    """A layer's view of the engine's pages, for one graph.

    A step's slots and starts count through the page table `pages`. `rows` says where those slots really are.
    """

    def __init__(self, variables: list[Tensor], slots: Tensor, rows: Tensor, pages: Tensor, state: KVState) -> None:
        self.pages = pages
        self._variables = variables
        self._slots = slots
        self._rows = rows
        self._state = state

    def __getattr__(self, name: str) -> Tensor:
        if name in ("keys", "values"):
            raise UnsupportedError(f"a model's cache is paged, so it has no {name} in order; use attend")
        raise AttributeError(name)

    def store(self, k: Tensor, v: Tensor, step: Step | None) -> None:
        if _needed(step).slots is not self._slots:
            raise UnsupportedError("a model's cache is paged, so attend needs the step's own slots")
        keys = set_rows(self._variables[0], self._rows, k)
        if self._state.latent_size is None:
            values = set_rows(self._variables[1], self._rows, v)
        elif self._state.latent_size == self._state.head_size:
            values = keys
        else:
            values = keys[..., : self._state.latent_size]
        self._written = self._slots, keys, values

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        kept = self._state.window
        if kept is not None and (window is None or window > kept):
            raise ArgumentError(f"this layer's state keeps {kept} keys, but it attends with window={window}")
        return super().bounds(step, n_tokens, window, two_way)


class EarlierKeys(PagedKVCache):
    """For layers that have no keys, in a step that stores none: a token sees only those before its own slot."""

    def stored(self, step: Step | None) -> tuple[Tensor, Tensor]:
        keys, values = self._variables
        return keys, values

    def bounds(self, step: Step | None, n_tokens: int, window: int | None, two_way: bool) -> Bounds:
        first, _ = super().bounds(step, n_tokens, window, two_way)
        return first, self._slots - 1
