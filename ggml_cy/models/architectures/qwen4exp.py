"""Qwen4-Exp: Qwen3.5's MoE on several residual streams, with sparse attention and a memory of n-grams."""

import dataclasses
import logging
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._core import Tensor, glu, sigmoid
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.qwen35 import Qwen35MoE
from ggml_cy.models.checkpoints.qwen4exp import TABLE, Qwen4ExpCheckpoint
from ggml_cy.models.checkpoints.qwen35 import PERIOD
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.sparse import BLOCK_SIZES

NO_BLOCK_SIZE = (
    "this file's attention.compress_ratios is 0, so its attention is right only within {} tokens; "
    "for a longer context, load or convert the checkpoint with ggml-cy"
)


def sigmoid_gating(gate: Tensor, y: Tensor) -> Tensor:
    return sigmoid(gate) * y


GATINGS = {"sigmoid": sigmoid_gating, "silu": glu}


class Qwen4Exp(Qwen4ExpCheckpoint, Qwen35MoE):
    name = "qwen4exp"
    takes_pictures = has_position_axes = False
    dense_limit: int | None = None  # the longest context, if the file cannot say which keys to pick beyond it

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.n_streams = settings.count("hyper_connection.count")
        self.embed = nn.Sequential(self.embed, nn.Streams(self.n_streams))
        rotary = parts.rotary("halves")
        period = settings.count("full_attention_interval", PERIOD)
        gating = GATINGS[settings.choice("ssm.gate_activation", "sigmoid", *GATINGS)]
        memory_layers = settings.list_of("ple.layers", int, [])

        blocks: list[nn.Module] = []
        for number, layer in enumerate(parts.layers):
            if number in memory_layers:
                blocks.append(self.ngram_memory(parts, layer))
            mixer: Any
            if parts.is_marked("attention.recurrent_layers", number, period):
                mixer = self.delta_net(parts, layer)
                mixer = dataclasses.replace(mixer, gating=gating)
            else:
                mixer = self.sparse_attention(parts, layer, rotary)
            blocks.append(self.connection(parts, f"{layer}.hc_attn", mixer))
            blocks.append(self.connection(parts, f"{layer}.hc_ffn", parts.feed_forward(layer)))

        down = parts.weights.linear("output_hc_down", self.rank(parts), self.n_streams * self.width)
        last = nn.Sequential(self.stream_norm(parts, "output_hc_norm"), self.stream_mean(parts, "output_hc", down))
        return nn.Stack(blocks, last)

    # ---- Streams

    def rank(self, parts: Parts) -> int:
        return parts.settings.count("hyper_connection.low_rank")

    def stream_norm(self, parts: Parts, name: str) -> nn.GroupedRMSNorm:
        gains = parts.weights.take(f"{name}.weight", self.n_streams * self.width)
        return nn.GroupedRMSNorm(gains.reshape(self.n_streams, self.width), parts.rms_eps)

    def stream_mean(self, parts: Parts, name: str, down: Layer) -> nn.StreamMean:
        up = parts.weights.linear(f"{name}_up", self.n_streams * self.width, self.rank(parts))
        return nn.StreamMean(down, up, self.n_streams)

    def connection(self, parts: Parts, name: str, branch: Any) -> nn.HyperConnection:
        """llama.cpp's converter fuses the two matrices that read all the streams."""
        weights, rank, all_streams = parts.weights, self.rank(parts), self.n_streams * self.width
        down: Layer
        write: Layer
        if f"{name}_down_inject.weight" in weights:
            both = weights.linear(f"{name}_down_inject", rank + self.n_streams, all_streams)
            down = nn.LinearRows(both, 0, rank)
            write = nn.LinearRows(both, rank, rank + self.n_streams)
        else:
            down = weights.linear(f"{name}_down", rank, all_streams)
            write = weights.linear(f"{name}_inject", self.n_streams, all_streams)
        norm = self.stream_norm(parts, f"{name}_norm")
        return nn.HyperConnection(norm, self.stream_mean(parts, name, down), branch, write)

    # ---- Sparse attention

    def sparse_attention(self, parts: Parts, layer: str, rotary: nn.Rotary) -> Any:
        settings, weights = parts.settings, parts.weights
        attention = self.attention(parts, layer, rotary)
        n_heads = settings.count("attention.indexer.head_count")
        head_size = settings.count("attention.indexer.key_length")
        budget = settings.count("attention.indexer.top_k")  # in tokens
        block_size = parts.size("attention.compress_ratios", layer)
        if block_size == 0:
            # llama.cpp's converter writes this for the layers that transformers 5.27 calls indexed_attention.
            weights.drop(rf"{layer}\.indexer\.")
            self.dense_limit = budget
            return attention
        if block_size not in BLOCK_SIZES or budget % block_size:
            raise UnsupportedError(
                f"{settings.source}: attention.compress_ratios should divide 64 and attention.indexer.top_k, "
                f"and be above 1; got {block_size}"
            )
        if (rotary.n_dims or 0) > head_size:
            raise FormatError(f"{settings.source}: cannot rotate {rotary.n_dims} elements of an indexer's {head_size}")
        indexer = nn.BlockIndexer(
            weights.linear(f"{layer}.indexer.q_proj", n_heads * head_size, self.width),
            weights.linear(f"{layer}.indexer.k_proj", head_size, self.width),
            q_norm=parts.rms_norm(f"{layer}.indexer.q_norm", head_size),
            k_norm=parts.rms_norm(f"{layer}.indexer.k_norm", head_size),
            rotary=rotary,
            head_size=head_size,
            block_size=block_size,
            n_chosen=budget // block_size,
        )
        return nn.SparseAttention(attention, indexer)

    def choose_context(self, wanted: int | None) -> int:
        length = super().choose_context(wanted)
        if self.dense_limit is None or length <= self.dense_limit:
            return length
        message = NO_BLOCK_SIZE.format(self.dense_limit)
        if wanted is not None:
            raise UnsupportedError(message)
        logging.getLogger("ggml_cy").warning(message)
        return self.dense_limit

    # ---- N-grams

    def ngram_memory(self, parts: Parts, layer: str) -> nn.NGramMemory:
        settings, weights, all_streams = parts.settings, parts.weights, self.n_streams * self.width
        embedding = self.ngram_embedding(parts)
        embedded_size = len(embedding.sizes) * settings.count("embedding_length_per_layer_input")
        key = weights.linear(f"{layer}.ple_key", all_streams, embedded_size)
        n_taps = settings.count("ple.conv_kernel")
        if n_taps == 1:
            raise UnsupportedError(f"{settings.source}: ple.conv_kernel = 1 is not supported")
        return nn.NGramMemory(
            embedding,
            query=self.stream_norm(parts, f"{layer}.ple_norm_query"),
            key=nn.Sequential(key, self.stream_norm(parts, f"{layer}.ple_norm_key")),
            value=weights.linear(f"{layer}.ple_value", self.width, embedded_size),
            conv_norm=self.stream_norm(parts, f"{layer}.ple_norm_conv"),
            conv_weight=weights.take(f"{layer}.ple_conv1d.weight", all_streams, n_taps),
            dilation=len(embedding.multipliers),
        )

    def ngram_embedding(self, parts: Parts) -> nn.NGramEmbedding:
        settings = parts.settings
        table = parts.weights.take(f"{TABLE}.weight", None, settings.count("embedding_length_per_layer_input"))
        multipliers = settings.list_of("ple.layer_multipliers", int)
        sizes = settings.list_of("ple.head_vocab_sizes", int)
        offsets = settings.list_of("ple.head_offsets", int)
        settings.raw("ple.image_token_id")  # which stands for a picture's tokens

        longest = settings.count("ple.ngram_size")
        n_heads = (longest - 1) * settings.count("ple.heads_per_ngram")
        if len(multipliers) != longest or not 0 < n_heads == len(sizes) == len(offsets):
            raise FormatError(f"{settings.source}: the hash does not fit ple.ngram_size and ple.heads_per_ngram")
        if not all(0 <= multiplier < 2**63 for multiplier in multipliers):
            raise FormatError(f"{settings.source}: ple.layer_multipliers should be from 0 to 2**63 - 1")
        if not all(0 <= offset < offset + size <= len(table) for offset, size in zip(offsets, sizes, strict=True)):
            raise FormatError(f"{settings.source}: ple.head_offsets and ple.head_vocab_sizes do not fit {TABLE}")
        boundary = settings.size("ple.eos_token_id")
        if boundary >= self.vocab_size:
            raise FormatError(f"{settings.source}: ple.eos_token_id is not in the vocabulary")
        return nn.NGramEmbedding(
            nn.Embedding(table),
            multipliers=tuple(multipliers),
            sizes=tuple(sizes),
            offsets=tuple(offsets),
            boundary=boundary,
        )
