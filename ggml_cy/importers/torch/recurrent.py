"""Keeping recurrent layers whole. Export would unroll them, which ties them to the example's length."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

KINDS: dict[Callable[..., Any], str] = {
    torch.lstm: "lstm",
    torch.gru: "gru",
    torch.rnn_tanh: "tanh",
    torch.rnn_relu: "relu",
}


@torch.library.custom_op("ggml_cy::recurrent", mutates_args=())
def recurrent(kind: str, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    """One layer, in one direction or two. It is only ever traced."""
    raise NotImplementedError("this op stands for a layer in an exported graph")


@recurrent.register_fake
def _(kind: str, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    n_ways, _, size = state[0].shape
    return [x.new_empty(*x.shape[:2], n_ways * size), *(part.new_empty(part.shape) for part in state)]


def _layers(kind: str, x: Tensor, first: Any, weights: Sequence[Tensor], n_layers: int, n_ways: int) -> list[Tensor]:
    """x is (steps, batch, size). It gives the outputs, and each part of the last state."""
    count, lasts = len(weights) // n_layers, []
    for i in range(n_layers):
        state = [part[i * n_ways : (i + 1) * n_ways] for part in (first if kind == "lstm" else [first])]
        x, *last = recurrent(kind, x, state, list(weights[i * count : (i + 1) * count]))
        lasts.append(last)
    return [x, *map(torch.cat, zip(*lasts, strict=True))]


class WholeLayers(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        # The form for packed sequences has the weights one place later.
        if function in KINDS and len(args) == 9 and isinstance(args[3], bool):
            x, first, weights, has_biases, n_layers, dropout, is_training, is_two_way, has_batch_first = args
            n_ways = 1 + is_two_way
            has_projections = len(weights) != n_layers * n_ways * (2 + 2 * has_biases)
            if not (has_projections or (dropout and is_training)):
                x = x.transpose(0, 1) if has_batch_first else x
                y, *last = _layers(KINDS[function], x, first, weights, n_layers, n_ways)
                return y.transpose(0, 1) if has_batch_first else y, *last
        return function(*args, **(kwargs or {}))
