"""Layers that hold weights or state. Calling one adds nodes to a graph, like any op."""

from ggml_cy.nn.cache import KVCache, Step
from ggml_cy.nn.layers import LayerNorm, Linear, RMSNorm

__all__ = ["KVCache", "LayerNorm", "Linear", "RMSNorm", "Step"]
