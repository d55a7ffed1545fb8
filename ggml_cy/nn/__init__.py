"""Blocks to build networks from, and their kinds of state. Calling a block adds nodes to a graph, like any op."""

from ggml_cy.graphs.modes import training
from ggml_cy.nn.attention import Attention, LatentAttention, Rotary
from ggml_cy.nn.blocks import MLP, Block, Decoder, GatedMLP, ParallelBlock, SandwichBlock, Sequential
from ggml_cy.nn.cache import AttentionCache, KVCache, NoCache
from ggml_cy.nn.convolutions import BatchNorm, Conv1d, Conv2d, GroupNorm
from ggml_cy.nn.dropout import Dropout
from ggml_cy.nn.experts import ExpertLinear, Experts, Router, SharedExperts
from ggml_cy.nn.imported import Imported
from ggml_cy.nn.layers import Embedding, GroupedRMSNorm, LayerNorm, Linear, LinearRows, RMSNorm
from ggml_cy.nn.lora import LoRAEmbedding, LoRALinear
from ggml_cy.nn.mixers import GatedDeltaNet, Mamba2, ShortConv
from ggml_cy.nn.module import Module
from ggml_cy.nn.ngrams import NGramEmbedding, NGramMemory
from ggml_cy.nn.plain_experts import PlainExperts
from ggml_cy.nn.recurrent import NoState, RecurrentCache
from ggml_cy.nn.sparse import BlockIndexer, SparseAttention
from ggml_cy.nn.stack import Residual, Stack
from ggml_cy.nn.states import KVState, RecurrentState, SharedState
from ggml_cy.nn.step import Pictures, Step
from ggml_cy.nn.streams import HyperConnection, StreamMean, Streams

__all__ = [
    "Module",
    "Sequential",
    "training",
    "Dropout",
    "Conv1d",
    "Conv2d",
    "BatchNorm",
    "GroupNorm",
    "Imported",
    "LoRALinear",
    "LoRAEmbedding",
    "LinearRows",
    "GroupedRMSNorm",
    "SandwichBlock",
    "SharedExperts",
    "MLP",
    "Attention",
    "Block",
    "Decoder",
    "Embedding",
    "GatedMLP",
    "KVCache",
    "KVState",
    "LayerNorm",
    "Linear",
    "ParallelBlock",
    "RMSNorm",
    "RecurrentCache",
    "RecurrentState",
    "Rotary",
    "SharedState",
    "Step",
    "Pictures",
    "AttentionCache",
    "NoCache",
    "NoState",
    "LatentAttention",
    "ExpertLinear",
    "Experts",
    "Router",
    "GatedDeltaNet",
    "Mamba2",
    "ShortConv",
    "Stack",
    "Residual",
    "PlainExperts",
    "SparseAttention",
    "BlockIndexer",
    "Streams",
    "StreamMean",
    "HyperConnection",
    "NGramEmbedding",
    "NGramMemory",
]
