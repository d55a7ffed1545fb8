"""Mixtures of experts."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ggml_cy._core import Tensor, add_id, get_rows, glu, mul_mat_id, out_prod, sigmoid, softmax, take, top_k
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.module import Module


def _picked(rows: Tensor, indices: Tensor) -> Tensor:
    """From each row along the last axis, the elements that its own indices name."""
    starts = np.arange(0, rows.size, rows.shape[-1], dtype=np.int32).reshape(*rows.shape[:-1], 1)
    return take(rows, indices + starts)


@dataclass(frozen=True, eq=False)
class Router(Module):
    """From (tokens, width) to the ids and the weights of the experts that each token chooses, both (tokens, chosen).

    The scores are `scoring(logits(x))`. Experts are ranked by their score plus `bias`. With `n_groups` groups of
    consecutive experts, only those of the best `n_chosen_groups` can be chosen, and a group is as good as the sum of
    its best `group_rank_size`. The weights are the scores, divided by their sum if `normalize`, times `scale`.
    """

    logits: Layer
    n_chosen: int
    _: KW_ONLY
    scoring: Layer = softmax
    bias: Tensor | None = None
    normalize: bool = True
    scale: float = 1.0
    n_groups: int = 1
    n_chosen_groups: int = 1
    group_rank_size: int = 2

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scoring(self.logits(x))
        ranks = scores if self.bias is None else scores + self.bias
        ids = top_k(ranks, self.n_chosen) if self.n_chosen_groups >= self.n_groups else self._choose_in_groups(ranks)
        weights = _picked(scores, ids)
        if self.normalize:
            weights = weights / (weights.sum(-1, keepdims=True) + 1e-20)
        return ids, weights if self.scale == 1 else weights * self.scale

    def _choose_in_groups(self, ranks: Tensor) -> Tensor:
        n_tokens, n_experts = ranks.shape
        grouped = ranks.reshape(n_tokens, self.n_groups, -1)
        groups = top_k(_picked(grouped, top_k(grouped, self.group_rank_size)).sum(-1), self.n_chosen_groups)
        members = np.arange(n_experts, dtype=np.int32).reshape(self.n_groups, -1)
        candidates = get_rows(members, groups).reshape(n_tokens, -1)
        return _picked(candidates, top_k(_picked(ranks, candidates), self.n_chosen))


@dataclass(frozen=True, eq=False)
class ExpertLinear(Module):
    """A `Linear` for each expert, called with the operands of `mul_mat_id`.

    `weight` is (experts, outputs, inputs), `bias` is (experts, outputs) and `scale` is (experts,).
    """

    weight: Tensor
    bias: Tensor | None = None
    scale: Tensor | None = None

    def __call__(self, x: Tensor, ids: Tensor) -> Tensor:
        y = mul_mat_id(self.weight, x, ids)
        if self.scale is not None:
            y = y * get_rows(self.scale[:, None], ids)
        return y if self.bias is None else add_id(y, self.bias, ids)


@dataclass(frozen=True, eq=False)
class Experts(Module):
    """The weighted sum of the gated MLPs that `router` chooses. `gating` joins the results of `gate` and `up`."""

    router: Callable[[Tensor], tuple[Tensor, Tensor]]
    gate: ExpertLinear
    up: ExpertLinear
    down: ExpertLinear
    gating: Callable[[Tensor, Tensor], Tensor] = glu

    def __call__(self, x: Tensor) -> Tensor:
        ids, weights = self.router(x)
        return self.mix(x, ids, weights)

    def mix(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """The result for a given choice of the router."""
        x = x[:, None]  # one input for all of a token's experts
        outputs = self.down(self.gating(self.gate(x, ids), self.up(x, ids)), ids)
        return out_prod(outputs, weights[..., None])[:, 0]


@dataclass(frozen=True, eq=False)
class SharedExperts(Module):
    """`routed(x) + shared(x)`, for an MLP that all tokens share. With `gate`, it is times `sigmoid(gate(x))`."""

    routed: Layer
    shared: Layer
    gate: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        routed, shared = self.routed(x), self.shared(x)
        if self.gate is not None:
            shared = shared * sigmoid(self.gate(x))
        return routed + shared
