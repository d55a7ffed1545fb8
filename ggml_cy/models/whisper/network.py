"""Whisper's encoder and decoder, and reading them from tensors that have the names of OpenAI and whisper.cpp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, conv_1d, gelu_erf
from ggml_cy.models.weights import Weights
from ggml_cy.nn.cross import CrossAttention, CrossCache
from ggml_cy.nn.states import State

NAME = "whisper"
EPS = 1e-5


@dataclass(frozen=True, eq=False)
class Convolution(nn.Module):
    """Along time, three frames wide: from (channels, frames) to (width, frames / stride)."""

    weight: Tensor
    bias: Tensor
    stride: int

    def __call__(self, x: Tensor) -> Tensor:
        return conv_1d(x, self.weight, self.bias, stride=self.stride, padding=1)


@dataclass(frozen=True, eq=False)
class AudioEncoder(nn.Module):
    convolutions: Sequence[Convolution]
    positions: Tensor
    blocks: Sequence[nn.Block]
    norm: nn.LayerNorm

    def __call__(self, mel: Tensor) -> Tensor:
        """From (frames, mels) to (frames / 2, width)."""
        x = mel.T
        for convolution in self.convolutions:
            x = gelu_erf(convolution(x))
        x = x.T.copy() + self.positions
        for block in self.blocks:
            x = block(x, None, nn.NoCache())
        return self.norm(x)


@dataclass(frozen=True, eq=False)
class TextBlock(nn.Module):
    """Attention to the text so far, then to the sound, and then an MLP."""

    attention_norm: nn.LayerNorm
    attention: nn.Attention
    cross_norm: nn.LayerNorm
    cross: CrossAttention
    mlp_norm: nn.LayerNorm
    mlp: nn.MLP

    def __call__(self, x: Tensor, step: nn.Step, text: nn.KVCache, sound: CrossCache) -> tuple[Tensor, Tensor]:
        """Its output, and what its cross-attention reads, which times the words."""
        x = x + self.attention(self.attention_norm(x), step, text)
        listening = self.cross_norm(x)
        x = x + self.cross(listening, step, sound)
        return x + self.mlp(self.mlp_norm(x)), listening


@dataclass(frozen=True, eq=False)
class TextDecoder(nn.Module):
    """What the engine runs. Each block has two caches: that of the text, and then that of the sound."""

    embedding: nn.Embedding
    positions: nn.Embedding
    blocks: Sequence[TextBlock]
    norm: nn.LayerNorm
    output: nn.Linear

    def layer_states(self) -> list[State]:
        return [state for block in self.blocks for state in (block.attention.state, block.cross.state)]

    def _through_blocks(self, step: nn.Step, caches: Sequence[Any]) -> Iterator[tuple[Tensor, Tensor]]:
        x = self.embedding(step.tokens) + self.positions(step.positions)
        for block, text, sound in zip(self.blocks, caches[::2], caches[1::2], strict=True):
            x, listening = block(x, step, text, sound)
            yield x, listening

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        """The logits of the wanted tokens."""
        *_, (x, _) = self._through_blocks(step, caches)
        return self.output(self.norm(x[step.wanted]))

    def cross_scores(
        self, step: nn.Step, caches: Sequence[Any], rows: Tensor, heads: Sequence[tuple[int, int]]
    ) -> Iterator[Tensor]:
        """Of each (layer, head), before the softmax: (tokens, frames). The frames are at `rows` of the caches."""
        for layer, (_, listening) in enumerate(self._through_blocks(step, caches)):
            own_heads = [head for its_layer, head in heads if its_layer == layer]
            yield from self.blocks[layer].cross.scores(listening, caches[2 * layer + 1], rows, own_heads)


class Whisper(nn.Module):
    """All sizes but the counts of heads and layers come from the tensors."""

    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.encoder = _read_encoder(settings, weights)
        self.audio_length, width = self.encoder.positions.shape
        self.n_mels = self.encoder.convolutions[0].weight.shape[1]

        self.decoder = _read_decoder(settings, weights, width, self.audio_length)
        self.vocab_size = len(self.decoder.embedding.weight)
        self.text_length = len(self.decoder.positions.weight)
        weights.check_all_taken(NAME)


# ---- Reading


def _projections(weights: Weights, name: str, width: int) -> list[nn.Linear]:
    return [weights.linear(f"{name}.{part}", width, width) for part in ("query", "key", "value", "out")]


def _head_size(weights: Weights, width: int, n_heads: int) -> int:
    if width % n_heads:
        raise FormatError(f"{weights.source}: a width of {width} does not make {n_heads} heads")
    return width // n_heads


def _read_attention(weights: Weights, name: str, width: int, n_heads: int) -> nn.Attention:
    head_size = _head_size(weights, width, n_heads)
    q, k, v, out = _projections(weights, name, width)
    return nn.Attention([q, k, v], out, n_heads=n_heads, n_kv_heads=n_heads, head_size=head_size)


def _read_mlp(weights: Weights, name: str, width: int) -> nn.MLP:
    up = weights.linear(f"{name}.0", None, width)
    down = weights.linear(f"{name}.2", width, len(up.weight))
    return nn.MLP(up, down, gelu_erf)


def _read_encoder(settings: Settings, weights: Weights) -> AudioEncoder:
    positions = weights.take("encoder.positional_embedding", None, None)
    width = positions.shape[1]
    n_heads = settings.count("encoder.head_count")

    def convolution(name: str, n_inputs: int | None, stride: int) -> Convolution:
        kernel = weights.take(f"{name}.weight", width, n_inputs, 3)
        return Convolution(kernel, weights.take(f"{name}.bias", width), stride)

    def block(name: str) -> nn.Block:
        return nn.Block(
            weights.layer_norm(f"{name}.attn_ln", width, EPS),
            _read_attention(weights, f"{name}.attn", width, n_heads),
            weights.layer_norm(f"{name}.mlp_ln", width, EPS),
            _read_mlp(weights, f"{name}.mlp", width),
        )

    convolutions = [convolution("encoder.conv1", None, 1), convolution("encoder.conv2", width, 2)]
    blocks = [block(f"encoder.blocks.{i}") for i in range(settings.count("encoder.block_count"))]
    return AudioEncoder(convolutions, positions, blocks, weights.layer_norm("encoder.ln_post", width, EPS))


def _read_decoder(settings: Settings, weights: Weights, width: int, audio_length: int) -> TextDecoder:
    embedding = weights.take("decoder.token_embedding.weight", None, width)
    positions = weights.take("decoder.positional_embedding", None, width)
    n_heads = settings.count("decoder.head_count")
    head_size = _head_size(weights, width, n_heads)

    def block(name: str) -> TextBlock:
        q, k, v, out = _projections(weights, f"{name}.cross_attn", width)
        return TextBlock(
            weights.layer_norm(f"{name}.attn_ln", width, EPS),
            _read_attention(weights, f"{name}.attn", width, n_heads),
            weights.layer_norm(f"{name}.cross_attn_ln", width, EPS),
            CrossAttention(q, k, v, out, n_heads=n_heads, head_size=head_size, length=audio_length),
            weights.layer_norm(f"{name}.mlp_ln", width, EPS),
            _read_mlp(weights, f"{name}.mlp", width),
        )

    return TextDecoder(
        nn.Embedding(embedding),
        nn.Embedding(positions),
        [block(f"decoder.blocks.{i}") for i in range(settings.count("decoder.block_count"))],
        weights.layer_norm("decoder.ln", width, EPS),
        nn.Linear(embedding, precise=True),
    )
