"""A language model's loss over one pass, in memory that grows linearly with its length."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor, concatenate, cross_entropy, grad, stop_gradient
from ggml_cy.arrays.creation import arange
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.network import Network
from ggml_cy.training.batches import Packing

PIECE_BYTES = 1 << 27  # of logits at a time
PIECE_TOKENS = 256


def packing_for(network: Network) -> Packing:
    is_recurrent = any(isinstance(state, nn.RecurrentState) for state in network.layer_states())
    blocks = [module.block_size for module in network.modules().values() if isinstance(module, nn.BlockIndexer)]
    return Packing(not is_recurrent, max([32, *blocks]))


def _caches(network: Network, step: nn.Step) -> list[Any]:
    caches: list[Any] = []
    for state in network.layer_states():
        if isinstance(state, nn.KVState):
            caches.append(nn.NoCache(causal=True, starts=step.starts))
        elif isinstance(state, nn.SharedState):
            caches.append(caches[state.layer])
        elif isinstance(state, nn.RecurrentState):
            caches.append(nn.NoState(state))
        else:
            raise UnsupportedError(f"a layer with a {type(state).__name__} cannot be fine-tuned")
    return caches


class Loss:
    """It takes the fields of a `Pass`. Unless it is `precise`, products round as `grad` says."""

    def __init__(self, network: Network, precise: bool) -> None:
        if not precise:
            network = network.replaced({"output": dataclasses.replace(network.output, precise=False)})
        self.network, self.precise = network, precise

    def _hidden(self, tokens: Tensor, positions: Tensor, wanted: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """And the way from some of its rows to their logits. A user's own network gives only all the logits."""
        slots = arange(len(tokens), dtype="i32")
        step = nn.Step(tokens, positions, slots, slots - positions, wanted)
        network, caches = self.network, _caches(self.network, step)
        if isinstance(network, Transformer) and type(network).__call__ is Transformer.__call__:
            return network.last_hidden(step, caches), network.logits
        return network(step, caches), lambda logits: logits

    def _pieces(self, tokens: Tensor, positions: Tensor, wanted: Tensor, labels: Tensor, weights: Tensor) -> Any:
        """The hidden states; and some of their rows at a time, with the loss of those."""
        hidden, to_logits = self._hidden(tokens, positions, wanted)
        size = max(32, min(PIECE_TOKENS, PIECE_BYTES // (4 * self.network.vocab_size) // 32 * 32))
        pieces = []
        for start in range(0, len(hidden), size):
            rows = slice(start, start + size)
            piece = stop_gradient(hidden[rows])
            losses = cross_entropy(to_logits(piece), labels[rows], reduction="none")
            pieces.append((piece, (losses * weights[rows]).sum(keepdims=True)))
        return hidden, pieces

    def value(self, *fields: Tensor) -> Tensor:
        _, pieces = self._pieces(*fields)
        return concatenate([loss for _, loss in pieces]).sum()

    def __call__(self, *fields: Tensor) -> Tensor:
        """The same value, for an optimizer. Each piece's gradient is taken at once, and then its logits are free."""
        hidden, pieces = self._pieces(*fields)
        results = []
        for piece, loss in pieces:
            (gradient,) = grad(loss, [piece], precise=self.precise)
            results.append(concatenate([loss, gradient.flatten()]))  # in one node, so that they run together
        value = concatenate([result[:1] for result in results]).sum()
        gradient = concatenate([result[1:] for result in results]).reshape(hidden.shape)

        # This term is 0, and gives the hidden states that gradient.
        product = (hidden * stop_gradient(gradient)).sum()
        return stop_gradient(value) + (product - stop_gradient(product))
