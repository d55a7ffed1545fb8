"""Whisper's encoder and decoder, under the tensor names of OpenAI and whisper.cpp."""

from collections.abc import Iterator, Sequence
from typing import Any

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, assign, attention, conv_1d, gelu_erf, get_rows, mul_mat
from ggml_cy.models.weights import Weights
from ggml_cy.nn import KVCache, Linear, Step

NAME = "whisper"
EPS = 1e-5
FEW_ROWS = 16


class Attention:
    def __init__(self, weights: Weights, name: str, width: int, n_heads: int) -> None:
        if width % n_heads:
            raise FormatError(f"{weights.source}: a width of {width} does not make {n_heads} heads")
        self.n_heads, self.norm = n_heads, weights.layer_norm(f"{name}_ln", width, EPS)
        self.q, self.k, self.v, self.out = (
            weights.linear(f"{name}.{part}", width, width) for part in ("query", "key", "value", "out")
        )

    def heads(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.n_heads, -1)

    def keys_and_values(self, source: Tensor) -> list[Tensor]:
        return [self.heads(projection(source)).swapaxes(0, 1) for projection in (self.k, self.v)]

    def over(self, h: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.out(attention(self.heads(self.q(h)).swapaxes(0, 1), keys, values).swapaxes(0, 1).reshape(h.shape))

    def as_one_token(self, h: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The same for a few rows, such as beams. As the grouped heads of one token, they read the keys only once."""
        grouped = self.heads(self.q(h)).swapaxes(0, 1).reshape(len(h) * self.n_heads, 1, -1)
        mixed = attention(grouped, keys, values).reshape(self.n_heads, len(h), -1)
        return self.out(mixed.swapaxes(0, 1).reshape(h.shape))


class Block:
    def __init__(self, weights: Weights, name: str, width: int, n_heads: int) -> None:
        self.own = Attention(weights, f"{name}.attn", width, n_heads)
        self.norm = weights.layer_norm(f"{name}.mlp_ln", width, EPS)
        self.up = weights.linear(f"{name}.mlp.0", None, width)
        self.down = weights.linear(f"{name}.mlp.2", width, len(self.up.weight))

    def mlp(self, x: Tensor) -> Tensor:
        return x + self.down(gelu_erf(self.up(self.norm(x))))


class Whisper:
    """All sizes but the counts of heads and layers come from the tensors."""

    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.audio_positions = weights.take("encoder.positional_embedding", None, None)
        self.audio_length, width = self.audio_positions.shape
        self.convolutions = [
            (weights.take(f"encoder.{name}.weight", width, n_inputs, 3), weights.take(f"encoder.{name}.bias", width))
            for name, n_inputs in (("conv1", None), ("conv2", width))
        ]
        self.n_mels = self.convolutions[0][0].shape[1]
        n_heads, n_layers = settings.count("encoder.head_count"), settings.count("encoder.block_count")
        self.encoder = [Block(weights, f"encoder.blocks.{i}", width, n_heads) for i in range(n_layers)]
        self.audio_norm = weights.layer_norm("encoder.ln_post", width, EPS)

        self.embedding = weights.take("decoder.token_embedding.weight", None, width)
        self.text_positions = weights.take("decoder.positional_embedding", None, width)
        self.n_heads, n_layers = settings.count("decoder.head_count"), settings.count("decoder.block_count")
        self.decoder = [Block(weights, f"decoder.blocks.{i}", width, self.n_heads) for i in range(n_layers)]
        self.cross = [
            Attention(weights, f"decoder.blocks.{i}.cross_attn", width, self.n_heads) for i in range(n_layers)
        ]
        self.text_norm = weights.layer_norm("decoder.ln", width, EPS)
        self.vocab_size, self.text_length, self.head_size = (
            len(self.embedding),
            len(self.text_positions),
            width // self.n_heads,
        )
        weights.check_all_taken(NAME)

    def encode(self, mel: Tensor, cross_caches: Sequence[KVCache]) -> list[Tensor]:
        """Reads (frames, mels), and writes each decoder layer's keys and values of it. Returns those writes."""
        x = mel.T
        for stride, (kernel, bias) in enumerate(self.convolutions, 1):
            x = gelu_erf(conv_1d(x, kernel, bias, stride=stride, padding=1))
        x = x.T.copy() + self.audio_positions
        for block in self.encoder:
            h = block.own.norm(x)
            x = block.mlp(x + block.own.over(h, *block.own.keys_and_values(h)))
        x = self.audio_norm(x)
        return [
            assign(variable, value)
            for cross, cache in zip(self.cross, cross_caches, strict=True)
            for variable, value in zip((cache.keys, cache.values), cross.keys_and_values(x), strict=True)
        ]

    def _decoder_states(
        self, step: Step, self_caches: Sequence[Any], cross_caches: Sequence[KVCache]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """For each layer, what its cross-attention reads, and its output."""
        x = get_rows(self.embedding, step.tokens) + get_rows(self.text_positions, step.positions)
        for block, cross, text, audio in zip(self.decoder, self.cross, self_caches, cross_caches, strict=True):
            own, h = block.own, block.own.norm(x)
            x = x + own.out(text.attend(own.heads(own.q(h)), own.heads(own.k(h)), own.heads(own.v(h)), step))
            h, attend = cross.norm(x), cross.as_one_token if 1 < len(x) <= FEW_ROWS else cross.over
            x = block.mlp(x + attend(h, audio.keys, audio.values))
            yield h, x

    def decode(self, step: Step, self_caches: Sequence[Any], cross_caches: Sequence[KVCache]) -> Tensor:
        """The logits of the wanted tokens."""
        *_, (_, x) = self._decoder_states(step, self_caches, cross_caches)
        return Linear(self.embedding, precise=True)(self.text_norm(x[step.wanted]))

    def cross_scores(
        self, step: Step, self_caches: Sequence[KVCache], cross_caches: Sequence[KVCache], heads: list[tuple[int, int]]
    ) -> Iterator[Tensor]:
        """Of each (layer, head), before the softmax: (tokens, frames)."""
        for layer, (h, _) in enumerate(self._decoder_states(step, self_caches, cross_caches)):
            q = self.cross[layer].heads(self.cross[layer].q(h)) * self.head_size**-0.5
            for head in (head for its_layer, head in heads if its_layer == layer):
                yield mul_mat(cross_caches[layer].keys[head], q[:, head])
