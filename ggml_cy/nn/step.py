"""The inputs of one pass of a language model."""

from dataclasses import dataclass

from ggml_cy._base.errors import DTypeError
from ggml_cy._core import Context, Tensor


@dataclass(frozen=True, eq=False)
class Pictures:
    """What a step has besides its tokens when some of them stand for a picture.

    `rows` is f32 of shape (tokens, n, width). Where `mask`, of shape (tokens, 1), is true, row 0 replaces the token's
    embedding, and any others are added after the first layers. Elsewhere the rows are zeros. `positions` is
    (4, tokens), as `rope` takes with `sections`. `firsts` and `ends` are the first and the last slot of each token's
    picture if that is two-way, and otherwise the token's own.
    """

    rows: Tensor
    mask: Tensor
    positions: Tensor
    firsts: Tensor
    ends: Tensor

    @classmethod
    def inputs(cls, n_tokens: int, n_rows: int, width: int) -> "Pictures":
        """New inputs, named "pictures.rows" and so on."""
        ctx = Context()
        return cls(
            rows=ctx.input((n_tokens, n_rows, width), "f32", name="pictures.rows"),
            mask=ctx.input((n_tokens, 1), "bool", name="pictures.mask"),
            positions=ctx.input((4, n_tokens), "i32", name="pictures.positions"),
            firsts=ctx.input(n_tokens, "i32", name="pictures.firsts"),
            ends=ctx.input(n_tokens, "i32", name="pictures.ends"),
        )


@dataclass(frozen=True, eq=False)
class Step:
    """The integer inputs of one pass of a language model, with one entry per token.

    A token's keys go to row `slots[i]` of the cache, and it sees the rows from `starts[i]` to there. Sequences with
    different starts share a cache without seeing each other. `wanted` lists the tokens whose logits are needed.
    `positions` counts tokens, but a picture may take fewer. `pictures` is None in a step that has only text.
    """

    tokens: Tensor
    positions: Tensor
    slots: Tensor
    starts: Tensor
    wanted: Tensor
    pictures: Pictures | None = None

    @classmethod
    def inputs(cls, n_tokens: int, n_wanted: int, pictures: Pictures | None = None) -> "Step":
        """New inputs, named after the fields."""
        if not isinstance(pictures, Pictures | None):
            raise DTypeError(f"pictures must be an nn.Pictures or None, got {type(pictures).__name__}")
        ctx = Context()
        return cls(
            tokens=ctx.input(n_tokens, "i32", name="tokens"),
            positions=ctx.input(n_tokens, "i32", name="positions"),
            slots=ctx.input(n_tokens, "i32", name="slots"),
            starts=ctx.input(n_tokens, "i32", name="starts"),
            wanted=ctx.input(n_wanted, "i32", name="wanted"),
            pictures=pictures,
        )
