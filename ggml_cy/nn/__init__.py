"""Blocks to build networks from, and their kinds of state. Calling a block adds nodes to a graph, like any op."""

from ggml_cy.nn.attention import Attention, LatentAttention, Rotary
from ggml_cy.nn.blocks import MLP, Block, Decoder, GatedMLP, ParallelBlock, SandwichBlock, Sequential
from ggml_cy.nn.cache import AttentionCache, KVCache, NoCache
from ggml_cy.nn.experts import ExpertLinear, Experts, Router, SharedExperts
from ggml_cy.nn.layers import Embedding, GroupedRMSNorm, LayerNorm, Linear, LinearRows, RMSNorm
from ggml_cy.nn.lora import LoRAEmbedding, LoRALinear
from ggml_cy.nn.mixers import GatedDeltaNet, Mamba2, ShortConv
from ggml_cy.nn.module import Module
from ggml_cy.nn.recurrent import RecurrentCache
from ggml_cy.nn.states import KVState, RecurrentState, SharedState
from ggml_cy.nn.step import Pictures, Step

__all__ = [
    "Module",
    "Sequential",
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
    "LatentAttention",
    "ExpertLinear",
    "Experts",
    "Router",
    "GatedDeltaNet",
    "Mamba2",
    "ShortConv",
]
