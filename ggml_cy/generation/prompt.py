"""What a request starts from: tokens, some of which stand for the rows that an encoder makes of a picture."""

import array
import bisect
import functools
import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError

Rows = NDArray[np.float32]
Encoding = Generator[object, None, Rows]

KEY_BYTES = 8  # of each token


@dataclass(frozen=True, eq=False, kw_only=True)
class Span:
    """Consecutive tokens whose embeddings come from an encoder.

    `encode` gives a generator. Each `next` does about one tile's work at most, and it returns f32 rows of shape
    (length, n, width). Row 0 replaces a token's embedding, and the others are DeepStack's. Generators may be dropped
    halfway, and several may be under way at once.
    """

    start: int
    length: int
    digest: bytes  # a hash of all that the rows depend on: pixels, settings, and which piece of the picture this is
    encode: Callable[[], Encoding]
    grid: tuple[int, int] | None = None  # (rows, columns), if the tokens have positions on several axes
    is_two_way: bool = False  # its tokens see each other, so they are computed in one step

    def __post_init__(self) -> None:
        if self.start < 0 or self.length < 1:
            raise ArgumentError(f"a span cannot have {self.length} tokens from {self.start}")
        if self.grid is not None and self.grid[0] * self.grid[1] != self.length:
            raise ArgumentError(f"a span of {self.length} tokens cannot have the grid {self.grid}")

    @property
    def stop(self) -> int:
        return self.start + self.length

    @functools.cached_property
    def keys(self) -> NDArray[np.int64]:
        """Each hashes the whole span. They are negative, so no token has one of them."""
        identity = repr((self.digest, self.length, self.grid, self.is_two_way)).encode()
        hashed = hashlib.shake_128(identity).digest(self.length * KEY_BYTES)
        return np.frombuffer(hashed, "<i8") | np.int64(-(2**63))


class Prompt:
    """Tokens, with a cache key and a position for each. A span's tokens are the model's filler for pictures.

    A request appends to the `tokens` of its own copy.
    """

    def __init__(self, tokens: Iterable[int], spans: Sequence[Span] = ()) -> None:
        self.tokens = array.array("i", tokens)
        self.spans = tuple(spans)
        self._stops = [span.stop for span in self.spans]
        self._lags = [0]  # how far positions are behind indices, after each number of spans
        end = 0
        for span in self.spans:
            if span.start < end or span.stop > len(self.tokens):
                raise ArgumentError("spans must be in order, apart, and within the prompt")
            end = span.stop
            n_positions = max(span.grid) if span.grid else span.length
            self._lags.append(self._lags[-1] + span.length - n_positions)

    def __len__(self) -> int:
        return len(self.tokens)

    def extended(self, tokens: Iterable[int] = ()) -> "Prompt":
        """A copy, with more tokens at its end."""
        return Prompt(self.tokens + array.array("i", tokens), self.spans)

    def spans_in(self, start: int, stop: int) -> Sequence[Span]:
        """Those that have some of these tokens."""
        first = last = bisect.bisect_right(self._stops, start)
        while last < len(self.spans) and self.spans[last].start < stop:
            last += 1
        return self.spans[first:last]

    def keys(self, length: int) -> bytes:
        """`KEY_BYTES` for each of the first tokens. As far as two prompts' keys agree, so do their states."""
        # The slice is a copy, since an array cannot grow while NumPy looks at it.
        keys = np.frombuffer(self.tokens[:length], np.intc).astype(np.int64)
        for span in self.spans_in(0, length):
            keys[span.start : span.stop] = span.keys[: length - span.start]
        return keys.tobytes()

    def lag(self, index: int) -> int:
        """How far the position of a token of text is behind its index. A grid takes as many as its longer side."""
        return self._lags[bisect.bisect_right(self._stops, index)]

    def positions(self, start: int, stop: int) -> NDArray[np.int32]:
        """With shape (4, tokens): time, row, column, and time again. Outside grids they are all equal."""
        indices = np.arange(start, stop)
        lags = np.array(self._lags)[np.searchsorted(self._stops, indices, "right")]
        positions = np.tile(indices - lags, (4, 1))
        for span in self.spans_in(start, stop):
            if span.grid:
                inside = (span.start <= indices) & (indices < span.stop)
                row, column = np.divmod(indices[inside] - span.start, span.grid[1])
                positions[:, inside] = span.start - self.lag(span.start)
                positions[1, inside] += row
                positions[2, inside] += column
        return positions.astype(np.int32)

    def span_split_at(self, length: int) -> Span | None:
        """The two-way span that a cut after `length` tokens would split."""
        for span in self.spans_in(length, length):
            if span.is_two_way:
                return span
        return None

    def cut_before(self, length: int) -> int:
        """The longest prefix, of at most this length, at which a step may start or end."""
        span = self.span_split_at(length)
        return span.start if span else length


def common_length(a: bytes, b: bytes) -> int:
    """The number of tokens in which two prompts' keys agree."""
    if len(a) > len(b):
        a, b = b, a
    length = len(a) // KEY_BYTES
    if b.startswith(a):
        return length
    differs = np.frombuffer(a, np.int64) != np.frombuffer(b, np.int64, length)
    return int(differs.argmax())
