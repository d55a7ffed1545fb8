"""What a layer remembers of earlier tokens. A network declares one of these per layer, and the engine allocates it."""

from dataclasses import dataclass

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, DTypeError


@dataclass(frozen=True)
class KVState:
    """Keys and values, of every token or of the last `window`. The layer gets a `KVCache`.

    With `latent_size`, the values are that many first elements of the keys, so only the keys take memory.
    """

    n_heads: int
    head_size: int
    window: int | None = None
    latent_size: int | None = None

    def __post_init__(self) -> None:
        checked_count(self.n_heads, "n_heads", 1)
        checked_count(self.head_size, "head_size", 1)
        if self.window is not None:
            checked_count(self.window, "window", 1)
        if self.latent_size is not None and checked_count(self.latent_size, "latent_size", 1) > self.head_size:
            raise ArgumentError(f"latent_size can be at most the head size {self.head_size}, got {self.latent_size}")


@dataclass(frozen=True)
class SharedState:
    """The keys and values of an earlier layer. The layer gets that one's `KVCache`."""

    layer: int

    def __post_init__(self) -> None:
        checked_count(self.layer, "layer", 0)


@dataclass(frozen=True)
class RecurrentState:
    """An f32 array of each shape, which starts as zeros and which each token changes.

    The layer gets a `RecurrentCache`.
    """

    shapes: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        if not isinstance(self.shapes, tuple | list) or not all(isinstance(one, tuple | list) for one in self.shapes):
            raise DTypeError(f"expected a tuple of shapes, such as ((3, 64),), got {self.shapes!r:.60}")
        if not self.shapes:
            raise ArgumentError("a recurrent state needs at least one shape")
        for shape in self.shapes:
            for size in shape:
                checked_count(size, "a size", 1)


@dataclass(frozen=True)
class CrossState:
    """The keys and values of an encoder's `length` outputs. The layer gets a `CrossCache`."""

    n_heads: int
    head_size: int
    length: int

    def __post_init__(self) -> None:
        checked_count(self.n_heads, "n_heads", 1)
        checked_count(self.head_size, "head_size", 1)
        checked_count(self.length, "length", 1)


State = KVState | SharedState | RecurrentState | CrossState
