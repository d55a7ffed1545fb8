"""Attention over a cache of keys and values."""

from dataclasses import dataclass

from ggml_cy._core import Context, Tensor, attention, set_rows


@dataclass(frozen=True)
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

    def __init__(self, n_heads: int, capacity: int, head_size: int, dtype: str = "f16") -> None:
        self.keys = Context().zeros((n_heads, capacity, head_size), dtype)
        self.values = Context().zeros((n_heads, capacity, head_size), dtype)

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        step: Step,
        *,
        wanted_only: bool = False,
        scale: float | None = None,
        max_bias: float = 0.0,
    ) -> Tensor:
        """Store `k` and `v`, then attend. All are (tokens, heads, size), and the result is (tokens, heads * size).

        With `wanted_only`, the result has rows for `step.wanted` alone, which is all that a last layer needs.
        `scale` and `max_bias` are those of `attention`.
        """
        keys = set_rows(self.keys, step.slots, k.swapaxes(0, 1))
        values = set_rows(self.values, step.slots, v.swapaxes(0, 1))
        slots, starts = step.slots, step.starts
        if wanted_only:
            q, slots, starts = q[step.wanted], slots[step.wanted], starts[step.wanted]
        mixed = attention(
            q.swapaxes(0, 1), keys, values, positions=slots, starts=starts, scale=scale, max_bias=max_bias
        )
        return mixed.swapaxes(0, 1).reshape(len(q), -1)
