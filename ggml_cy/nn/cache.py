"""Attention over a cache of keys and values."""

from dataclasses import dataclass

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, UnsupportedError
from ggml_cy._core import Context, Tensor, attention, maximum, set_rows
from ggml_cy.nn.states import KVState


@dataclass(frozen=True, eq=False)
class Step:
    """The integer inputs of one pass of a language model, with one entry per token.

    A token's keys go to row `slots[i]` of the cache, and it sees the rows from `starts[i]` to there. Sequences with
    different starts share a cache without seeing each other. `wanted` lists the tokens whose logits are needed.
    """

    tokens: Tensor
    positions: Tensor
    slots: Tensor
    starts: Tensor
    wanted: Tensor

    @classmethod
    def inputs(cls, n_tokens: int, n_wanted: int) -> "Step":
        """New inputs, named after the fields."""
        ctx = Context()
        sizes = dict.fromkeys(("tokens", "positions", "slots", "starts"), n_tokens) | {"wanted": n_wanted}
        return cls(**{name: ctx.input(size, "i32", name=name) for name, size in sizes.items()})


class KVCache:
    """One layer's keys and values, as variables of shape (heads, capacity, size) that take memory as they fill."""

    _pages: Tensor | None = None
    _stored: tuple[Step, Tensor, Tensor] | None = None  # the versions of the variables after the last write

    def __init__(self, n_heads: int, capacity: int, head_size: int, dtype: str = "f16") -> None:
        self.keys = Context().zeros((n_heads, capacity, head_size), dtype)
        self.values = Context().zeros((n_heads, capacity, head_size), dtype)

    def attend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        step: Step,
        *,
        wanted_only: bool = False,
        scale: float | None = None,
        max_bias: float = 0.0,
        softcap: float = 0.0,
        window: int | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        """Store `k` and `v`, then attend. All are (tokens, heads, size), and the result is (tokens, heads * size).

        If `k` and `v` are None, it reads those that an earlier layer stored in this step. With `window`, a token sees
        only that many keys, its own included. With `wanted_only`, the result has rows for `step.wanted` alone, which
        is all that a last layer needs. The other options are those of `attention`.
        """
        self._check_window(None if window is None else checked_count(window, "window", 1))
        if k is not None and v is not None:
            self._stored = (step, *self._store(k.swapaxes(0, 1), v.swapaxes(0, 1), step))
        elif k is not v or self._stored is None or self._stored[0].slots is not step.slots:
            raise ArgumentError("attend needs both k and v, unless an earlier layer has stored them in this step")
        _, keys, values = self._stored

        slots, starts = step.slots, step.starts
        if wanted_only:
            q, slots, starts = q[step.wanted], slots[step.wanted], starts[step.wanted]
        if window is not None:
            starts = maximum(starts, slots - (window - 1))
        mixed = attention(
            q.swapaxes(0, 1),
            keys,
            values,
            positions=slots,
            starts=starts,
            pages=self._pages,
            scale=scale,
            max_bias=max_bias,
            softcap=softcap,
            sinks=sinks,
        )
        return mixed.swapaxes(0, 1).reshape(len(q), -1)

    def _check_window(self, window: int | None) -> None:
        """This cache keeps every key, so any window will do."""

    def _store(self, k: Tensor, v: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        values = self.values if v.shape[-1] == k.shape[-1] else self.values[..., : v.shape[-1]]
        return set_rows(self.keys, step.slots, k), set_rows(values, step.slots, v)


class PagedKVCache(KVCache):
    """A layer's view of the engine's pages, for one graph.

    A step's slots and starts count through the page table `pages`. `rows` says where those slots really are.
    """

    def __init__(self, variables: list[Tensor], slots: Tensor, rows: Tensor, pages: Tensor, state: KVState) -> None:
        self._variables, self._slots, self._rows, self._pages = variables, slots, rows, pages
        self._window, self._latent_size = state.window, state.latent_size

    def __getattr__(self, name: str) -> Tensor:
        if name in ("keys", "values"):
            raise UnsupportedError(f"a model's cache is paged, so it has no {name} in order; use attend")
        raise AttributeError(name)

    def _check_window(self, window: int | None) -> None:
        if self._window is not None and (window is None or window > self._window):
            raise ArgumentError(f"this layer's state keeps {self._window} keys, but it attends with window={window}")

    def _store(self, k: Tensor, v: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        if step.slots is not self._slots:
            raise UnsupportedError("a model's cache is paged, so attend needs the step's own slots")
        keys = set_rows(self._variables[0], self._rows, k)
        if self._latent_size is not None:
            return keys, keys[..., : self._latent_size]
        return keys, set_rows(self._variables[1], self._rows, v)
