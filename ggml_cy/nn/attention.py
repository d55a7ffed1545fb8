"""Self-attention, and rotary positions."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from ggml_cy._base.errors import ArgumentError, ShapeError
from ggml_cy._core import Tensor, clip, concatenate, mul_mat, rope
from ggml_cy.arrays.creation import arange
from ggml_cy.nn import initial
from ggml_cy.nn.cache import AttentionCache, NoCache
from ggml_cy.nn.layers import Linear
from ggml_cy.nn.module import Module
from ggml_cy.nn.states import KVState, SharedState
from ggml_cy.nn.step import Step

Layer = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Rotary(Module):
    """The settings of `rope`.

    `sections` apply to positions of shape (4, tokens), which `Attention` gives it in a step that has a picture. Text
    has the same position on every axis, so that it turns alike with and without them.
    """

    pairing: str = "adjacent"
    _: KW_ONLY
    n_dims: int | None = None
    freq_base: float = 10000.0
    freq_scale: float = 1.0
    freq_factors: Tensor | None = None
    yarn_context: int | None = None
    attn_factor: float = 1.0
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    sections: tuple[int, ...] | None = None
    interleaved: bool = False

    def __call__(self, x: Tensor, positions: Tensor) -> Tensor:
        settings = dict(vars(self))
        if self.sections is not None and positions.ndim == 1:
            settings |= {"sections": None, "interleaved": False}
        return rope(x, positions, **settings)


@dataclass(frozen=True, eq=False)
class Attention(Module):
    """Self-attention with grouped heads, from (tokens, width) to (tokens, width). Its cache says if it is causal.

    `projections` holds those of Q, K and V, or one whose rows are all of Q, then K, then V. A layer that reads the keys
    and values of the layer `kv_layer` has Q's alone. The projections are clipped to `clamp`, then each head passes
    through `q_norm` or `k_norm`, and then `rotary`, which is usually a `Rotary`. For the other settings, see
    `AttentionCache.attend`. With a `NoCache` and no `rotary`, the `Step` may be None.

    Called with `x` alone, it takes whole sequences, as (..., tokens, width), and `causal` says what a token sees.

    A variant overrides `project`, or `__call__` with its own steps around `attend`.
    """

    projections: Sequence[Layer]
    out: Layer
    _: KW_ONLY
    n_heads: int
    n_kv_heads: int
    head_size: int
    rotary: Callable[[Tensor, Tensor], Tensor] | None = None
    q_norm: Layer | None = None
    k_norm: Layer | None = None
    window: int | None = None
    scale: float | None = None
    softcap: float = 0.0
    max_bias: float = 0.0
    clamp: float | None = None
    kv_layer: int | None = None
    sinks: Tensor | None = None
    two_way: bool = False
    whole_pictures: bool = False
    causal: bool = True

    @classmethod
    def new(cls, width: int, n_heads: int, *, n_kv_heads: int | None = None, bias: bool = True, **options: Any) -> Self:
        """With new `Linear` layers. The options are the other settings, such as `causal` and `rotary`."""
        n_kv_heads = n_heads if n_kv_heads is None else n_kv_heads
        width, n_heads, n_kv_heads = initial.sizes(width=width, n_heads=n_heads, n_kv_heads=n_kv_heads)
        if n_heads % n_kv_heads or (width % n_heads and "head_size" not in options):
            raise ArgumentError(f"a width of {width} cannot have {n_heads} heads that share {n_kv_heads} of keys")
        (size,) = initial.sizes(head_size=options.pop("head_size", width // n_heads))
        projections = [Linear.new(width, count * size, bias=bias) for count in (n_heads, n_kv_heads, n_kv_heads)]
        out = Linear.new(n_heads * size, width, bias=bias)
        return cls(projections, out, n_heads=n_heads, n_kv_heads=n_kv_heads, head_size=size, **options)

    @property
    def state(self) -> KVState | SharedState:
        """What this layer keeps of earlier tokens."""
        if self.kv_layer is not None:
            return SharedState(self.kv_layer)
        return KVState(self.n_kv_heads, self.head_size, self.window)

    def __call__(self, x: Tensor, step: Any = None, cache: Any = None, *, wanted_only: bool = False) -> Tensor:
        if cache is None:
            return self._over_sequences(x, step)
        q, k, v = self.project(x)
        return self.out(self.attend(q, k, v, step, cache, wanted_only=wanted_only))

    def _over_sequences(self, x: Tensor, step: Step | None) -> Tensor:
        """They go end to end, and each token sees only its own."""
        if step is not None:
            raise ArgumentError("attention that is given a step needs a cache too, such as a NoCache")
        if x.ndim < 2 or not x.size:
            raise ShapeError(f"attention needs some (..., tokens, width), got shape {x.shape}")
        length, tokens = x.shape[-2], x.reshape(-1, x.shape[-1])
        slots = arange(len(tokens), dtype="i32")
        positions = slots % length
        starts = slots - positions
        cache = NoCache(causal=self.causal, starts=starts, ends=starts + (length - 1))
        return self(tokens, Step(slots, positions, slots, starts, slots), cache).reshape(*x.shape[:-1], -1)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Q, K and V, as (tokens, heads, size). K and V are None in a layer that reads another's."""
        heads = [self.n_heads] if self.kv_layer is not None else [self.n_heads, self.n_kv_heads, self.n_kv_heads]
        if len(self.projections) not in (1, len(heads)):
            raise ArgumentError(f"expected one projection, or one each for Q, K and V; got {len(self.projections)}")
        parts = [projection(x) for projection in self.projections]
        if self.clamp is not None:
            parts = [clip(part, -self.clamp, self.clamp) for part in parts]
        if len(parts) < len(heads):
            fused, kv_width = parts[0], self.n_kv_heads * self.head_size
            parts = [fused[:, : -2 * kv_width], fused[:, -2 * kv_width : -kv_width], fused[:, -kv_width:]]

        q = parts[0].reshape(len(x), self.n_heads, -1)  # a subclass may project more than a query for each head
        if self.kv_layer is not None:
            return q, None, None
        k, v = (part.reshape(len(x), self.n_kv_heads, self.head_size) for part in parts[1:])
        return q, k, v

    def attend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        step: Any,
        cache: AttentionCache,
        *,
        wanted_only: bool = False,
    ) -> Tensor:
        """All that lies between `project` and `out`: the norms, the rotation and `cache.attend`."""
        q = self._position(q, self.q_norm, step)
        if k is not None:
            k = self._position(k, self.k_norm, step)
        return cache.attend(
            q,
            k,
            v,
            step,
            wanted_only=wanted_only,
            scale=self.scale,
            max_bias=self.max_bias,
            softcap=self.softcap,
            window=self.window,
            sinks=self.sinks,
            two_way=self.two_way,
            whole_pictures=self.whole_pictures,
        )

    def _position(self, heads: Tensor, norm: Layer | None, step: Step) -> Tensor:
        if norm is not None:
            heads = norm(heads)
        if self.rotary is None:
            return heads
        has_sections = isinstance(self.rotary, Rotary) and self.rotary.sections is not None
        if has_sections and step.pictures is not None:
            return self.rotary(heads, step.pictures.positions)
        return self.rotary(heads, step.positions)


@dataclass(frozen=True, eq=False)
class LatentAttention(Module):
    """DeepSeek's attention, whose cache holds one short vector per token for all the heads.

    `kv` gives a latent, which passes through `latent_norm`, and then a rotated part that all keys share. `q` gives each
    head an unrotated and then a rotated part. `key_map`, of shape (heads, latent, unrotated), takes a query to the
    latent, and `value_map`, of shape (heads, value size, latent), expands what it has attended to.
    """

    q: Layer
    kv: Layer
    out: Layer
    _: KW_ONLY
    latent_norm: Layer
    key_map: Tensor
    value_map: Tensor
    rotary: Rotary
    rotated_size: int
    scale: float

    @property
    def state(self) -> KVState:
        """What this layer keeps of earlier tokens."""
        latent_size = self.key_map.shape[1]
        return KVState(1, latent_size + self.rotated_size, latent_size=latent_size)

    def __call__(self, x: Tensor, step: Step, cache: AttentionCache, *, wanted_only: bool = False) -> Tensor:
        n_heads, latent_size, unrotated_size = self.key_map.shape
        q = self.q(x).reshape(len(x), n_heads, -1)
        absorbed = mul_mat(self.key_map, q[..., :unrotated_size].swapaxes(0, 1)).swapaxes(0, 1)
        q = concatenate([absorbed, self.rotary(q[..., unrotated_size:], step.positions)], -1)

        kv = self.kv(x)[:, None]
        latent = self.latent_norm(kv[..., :latent_size])
        k = concatenate([latent, self.rotary(kv[..., latent_size:], step.positions)], -1)

        mixed = cache.attend(q, k, latent, step, wanted_only=wanted_only, scale=self.scale)
        values = mul_mat(self.value_map, mixed.reshape(len(mixed), n_heads, latent_size).swapaxes(0, 1))
        return self.out(values.swapaxes(0, 1).reshape(len(mixed), -1))
