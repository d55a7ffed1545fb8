"""Running the layers with which a model guesses its own next tokens: multi-token prediction.

They read a token and the model's last hidden state before that token, and give logits for the token after it, and a
hidden state to go on from. Their keys and values lie in the model's pages, and row p depends only on the tokens up to
p. So they are shared and kept as the model's own are. The model's steps write the true rows, and guesses write ahead.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import Context, Graph, Tensor, concatenate
from ggml_cy.arrays.creation import arange
from ggml_cy.nn import KVState, Step

N_KEPT = 16  # hidden states of a chunk: as many as a step may check
CARRIED, PREVIOUS = "hidden.carried", "previous"  # the names of two inputs

Hidden = NDArray[np.float32]


class DraftLayers(Protocol):
    """Without states of their own, they read the model's keys, and all their guesses are made from one position."""

    @property
    def states(self) -> Sequence[KVState]: ...

    def __call__(self, x: Tensor, hidden: Tensor, step: Step, caches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """From embeddings and hidden states to logits and new hidden states. Their own caches follow the model's."""


class Drafting(Protocol):
    """A network that has draft layers. Its forward pass is `logits(last_hidden(...))`."""

    width: int
    draft_layers: DraftLayers

    def embedded(self, step: Step) -> Tensor: ...

    def last_hidden(self, step: Step, caches: Sequence[Any]) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor: ...


class HiddenStates:
    """The few of a request's hidden states that are still needed, by the number of tokens that each follows.

    One that is missing, as after a cached prefix, counts as zeros. That can only make a guess worse.
    """

    def __init__(self) -> None:
        self.after: dict[int, Hidden] = {}

    def record(self, start: int, stop: int, rows: Hidden) -> None:
        """The last rows of a chunk. Recurrent layers may have to go back to its start."""
        before = {start: self.after[start]} if start in self.after else {}
        self.after = before | {stop - i: row for i, row in enumerate(rows[::-1][:N_KEPT].copy())}


def model_graph(
    network: Drafting, step: Step, caches: Sequence[Any], n_chunks: int
) -> tuple[list[Tensor], list[Tensor]]:
    """The logits and the hidden states of the wanted tokens, and the writes of the draft layers' keys."""
    n_own = len(network.draft_layers.states)
    if not n_own:
        hidden = network.last_hidden(step, caches)
        return [network.logits(hidden), hidden], []

    n_tokens = len(step.tokens)
    whole = step if len(step.wanted) == n_tokens else dataclasses.replace(step, wanted=arange(n_tokens, dtype="i32"))
    hidden = network.last_hidden(whole, caches[:-n_own])  # (tokens, width)
    carried = Context().input((n_chunks, network.width), name=CARRIED)
    before = concatenate([carried, hidden])[Context().input(n_tokens, "i32", name=PREVIOUS)]
    network.draft_layers(network.embedded(step), before, step, caches)  # only what the writes need is computed
    writes = [write for cache in caches[-n_own:] for write in cache.stored(step)]

    if whole is not step:
        hidden = hidden[step.wanted]
    return [network.logits(hidden), hidden], writes


def guess_graph(network: Drafting, step: Step, caches: Sequence[Any]) -> Graph:
    """For one token. Its outputs are the logits and the hidden state."""
    if network.draft_layers.states:
        step = dataclasses.replace(
            step, starts=step.starts + 1
        )  # no hidden state comes before a sequence's first token
    hidden = Context().input((1, network.width), name=CARRIED)
    return Graph(*network.draft_layers(network.embedded(step), hidden, step, caches))
