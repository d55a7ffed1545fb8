"""BERT, the RoBERTas and nomic-bert: a norm follows each residual sum."""

from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._core import Tensor, get_rows, minimum
from ggml_cy.models.architectures.common import identity
from ggml_cy.models.architectures.encoder import Encoder
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.bert import BERTCheckpoint, NomicBERTCheckpoint, RoBERTaCheckpoint, XLMRoBERTaCheckpoint
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.states import State


@dataclass(frozen=True, eq=False)
class PostNormBlock(nn.Module):
    attention: nn.Attention
    attention_norm: Layer
    mlp: Layer
    mlp_norm: Layer

    @property
    def state(self) -> State:
        return self.attention.state

    def __call__(self, x: Tensor, step: nn.Step, cache: Any, *, wanted_only: bool = False) -> Tensor:
        mixed = self.attention(x, step, cache, wanted_only=wanted_only)
        if wanted_only:
            x = x[step.wanted]
        x = self.attention_norm(x + mixed)
        return self.mlp_norm(x + self.mlp(x))


class BERT(BERTCheckpoint, Encoder):
    name = "bert"
    needs_pooler = True

    def build(self, parts: Parts) -> nn.Decoder:
        self.token_types = parts.weights.take_padded("token_types.weight", None, self.width)
        self.embedding_norm = parts.layer_norm("token_embd_norm")
        rotary = self.rotary(parts)
        blocks = []
        for layer in parts.layers:
            block = PostNormBlock(
                attention=parts.attention(layer, rotary=rotary),
                attention_norm=parts.layer_norm(f"{layer}.attn_output_norm"),
                mlp=self.mlp(parts, layer),
                mlp_norm=parts.layer_norm(f"{layer}.layer_output_norm"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, identity)

    def rotary(self, parts: Parts) -> nn.Rotary | None:
        if self.embed_positions is None:
            raise FormatError(f"{parts.weights.source} has no tensor position_embd.weight")
        return None

    def mlp(self, parts: Parts, layer: str) -> Layer:
        return parts.mlp(layer, "gelu_erf")

    def embeddings(self, step: nn.Step, token_types: Tensor) -> Tensor:
        token_types = minimum(token_types, len(self.token_types) - 1)  # RoBERTa has only one
        x = self.embed(step.tokens) + get_rows(self.token_types, token_types)
        if self.embed_positions is not None:
            x = x + self.embed_positions(step.positions)
        return self.embedding_norm(x)


class RoBERTa(RoBERTaCheckpoint, BERT):
    pass


class XLMRoBERTa(XLMRoBERTaCheckpoint, RoBERTa):
    pass


class NomicBERT(NomicBERTCheckpoint, BERT):
    """With rotary positions and SwiGLU."""

    name = "nomic-bert"

    def rotary(self, parts: Parts) -> nn.Rotary | None:
        return parts.rotary("halves")

    def mlp(self, parts: Parts, layer: str) -> Layer:
        return parts.gated_mlp(layer, "silu")
