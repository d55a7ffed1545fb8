"""LSTM, GRU and plain recurrent layers."""

import functools
from collections.abc import Callable
from typing import Any, Literal

from ggml_cy import _core as ops
from ggml_cy._base.errors import UnsupportedError
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation, manipulation
from ggml_cy.graphs import recurrences
from ggml_cy.graphs.onnx.indexing import reverse_sequence
from ggml_cy.graphs.onnx.operators import Values, onnx
from ggml_cy.graphs.registry import register

Activation = Callable[[Tensor], Tensor]
ACTIVATIONS: dict[str, Activation] = {"sigmoid": ops.sigmoid, "tanh": ops.tanh, "relu": ops.relu}
Optional = Tensor | None
Direction = Literal["forward", "reverse", "bidirectional"]


def _plain_step(acts: list[Activation], x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor) -> list[Tensor]:
    return [acts[0](state[0] @ r.T + bias + x)]


def _lstm_step(
    acts: list[Activation], x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor, peepholes: Optional = None
) -> list[Tensor]:
    """The gates are in the order input, output, forget, cell."""
    hidden, cell = state
    gates, size = hidden @ r.T + bias + x, hidden.shape[-1]
    if peepholes is None:
        admitted, shown, kept = manipulation.split(acts[0](gates[:, : 3 * size]), 3, -1)
        cell = kept * cell + admitted * acts[1](gates[:, 3 * size :])
        return [shown * acts[2](cell), cell]
    (i, o, f, c), (peep_i, peep_o, peep_f) = manipulation.split(gates, 4, -1), manipulation.split(peepholes, 3)
    cell = acts[0](f + peep_f * cell) * cell + acts[0](i + peep_i * cell) * acts[1](c)
    return [acts[0](o + peep_o * cell) * acts[2](cell), cell]


def _gru_step(
    resets_last: bool, acts: list[Activation], x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor
) -> list[Tensor]:
    """The gates are in the order update, reset, hidden."""
    (hidden,), edge = state, 2 * state[0].shape[-1]
    kept, reset = manipulation.split(acts[0](hidden @ r[:edge].T + bias[:edge] + x[:, :edge]), 2, -1)
    recalled = (hidden if resets_last else reset * hidden) @ r[edge:].T + bias[edge:]
    recalled = reset * recalled if resets_last else recalled
    new = acts[1](x[:, edge:] + recalled)
    return [new + kept * (hidden - new)]


def _activations(names: list[str], clip: float | None) -> list[Activation]:
    if unknown := [name for name in names if name.lower() not in ACTIVATIONS]:
        raise UnsupportedError(f"a recurrent layer cannot have the activation {unknown[0]}")

    def clipped(function: Activation, x: Tensor) -> Tensor:
        return function(ops.clip(x, -clip, clip) if clip else x)

    functions = [ACTIVATIONS[name.lower()] for name in names]
    return [*(functools.partial(clipped, function) for function in functions[:2]), *functions[2:]]


def _until_the_end(step: recurrences.Cell, x: Tensor, state: list[Tensor], *weights: Tensor) -> list[Tensor]:
    """The last of a step's inputs says whether its sequence goes on."""
    following = step(x[:, :-1], state, *weights)
    return [ops.where(x[:, -1:], new, old) for new, old in zip(following, state, strict=True)]


def _one_way(
    step: recurrences.Cell, x: Tensor, first: Tensor, weights: list[Tensor], lengths: Any, is_reversed: bool
) -> tuple[Tensor, Tensor]:
    if lengths is None or (lengths == len(x)).all():
        outputs, last = recurrences.run(step, ops.flip(x, 0) if is_reversed else x, first, weights)
        return ops.flip(outputs, 0) if is_reversed else outputs, last
    lengths = creation.asarray(lengths, "i64")
    goes_on = (creation.arange(len(x))[:, None] < lengths)[..., None]
    x = ops.concatenate([reverse_sequence(x, lengths) if is_reversed else x, goes_on.astype("f32")], -1)
    outputs, last = recurrences.run(functools.partial(_until_the_end, step), x, first, weights)
    return ops.where(goes_on, reverse_sequence(outputs, lengths) if is_reversed else outputs, 0.0), last


def layer(
    step: Callable[..., list[Tensor]],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Optional, Optional],
    lengths: Any,
    firsts: list[Optional],
    activations: list[str],
    clip: float | None,
    direction: str,
    layout: int,
) -> tuple[Tensor, ...]:
    """The outputs, (steps, directions, batch, size), and each part of the last state."""
    w, r, biases, peepholes = weights
    (n_ways, n_gates, size), x = r.shape, ops.swapaxes(x, 0, 1) if layout else x
    zeros = creation.zeros((n_ways, x.shape[1], size))
    first = ops.stack([zeros if one is None else ops.swapaxes(one, 0, 1) if layout else one for one in firsts], 1)
    biases = creation.zeros((n_ways, 2 * n_gates)) if biases is None else biases
    n_activations = {1: 1, 3: 2, 4: 3}[n_gates // size]  # by the number of gates
    results = []
    for way in range(n_ways):
        names = (activations * 2)[way * n_activations : (way + 1) * n_activations]
        own = [r[way], biases[way, n_gates:], *([] if peepholes is None else [peepholes[way]])]
        cell, projected = functools.partial(step, _activations(names, clip)), x @ w[way].T + biases[way, :n_gates]
        results.append(_one_way(cell, projected, first[way], own, lengths, way == 1 or direction == "reverse"))
    outputs, lasts = (ops.stack(list(parts), 1) for parts in zip(*results, strict=True))
    if layout:
        outputs, lasts = outputs.transpose(2, 0, 1, 3), ops.swapaxes(lasts, 1, 2)
    return outputs, *manipulation.unstack(lasts)


@onnx("RNN")
def plain(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Optional = None,
    lengths: Values | None = None,
    h: Optional = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    return layer(_plain_step, x, (w, r, b, None), lengths, [h], activations or ["Tanh"], clip, direction, layout)


@onnx("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Optional = None,
    lengths: Values | None = None,
    h: Optional = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    step = functools.partial(_gru_step, bool(linear_before_reset))
    return layer(step, x, (w, r, b, None), lengths, [h], activations or ["Sigmoid", "Tanh"], clip, direction, layout)


@onnx("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Optional = None,
    lengths: Values | None = None,
    h: Optional = None,
    c: Optional = None,
    peepholes: Optional = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    activations = activations or ["Sigmoid", "Tanh", "Tanh"]
    return layer(_lstm_step, x, (w, r, b, peepholes), lengths, [h, c], activations, clip, direction, layout)


@register("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(x: Tensor, w: Tensor, r: Tensor, *others: Any, **options: Any) -> tuple[Tensor, ...]:
    """Its weights are transposed. They are decoded, and the activations are not rounded."""
    b, lengths, h, c, peepholes, *parameters = others
    if lengths is not None:
        raise UnsupportedError("a quantized LSTM with the lengths of its sequences")
    w_scale, w_zero, r_scale, r_zero = (one.astype("f32").reshape(len(w), -1, 1) for one in parameters)
    return lstm(x, (w.mT - w_zero) * w_scale, (r.mT - r_zero) * r_scale, b, None, h, c, peepholes, **options)


@register("ggml_cy.recurrent")
def from_pytorch(kind: str, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    """Each direction has two matrices, and perhaps two biases. PyTorch has the gates in another order."""
    n_ways, order = len(state[0]), {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}.get(kind, [0])
    weights = [one.reshape(len(order), -1)[order].reshape(one.shape) for one in weights]
    w, r, *biases = (ops.stack(weights[i :: len(weights) // n_ways]) for i in range(len(weights) // n_ways))
    options: Any = {"gru": {"linear_before_reset": 1}, "relu": {"activations": ["Relu"]}}.get(kind, {})
    run: Any = {"lstm": lstm, "gru": gru}.get(kind, plain)
    y, *last = run(x, w, r, ops.concatenate(biases, 1) if biases else None, None, *state, **options)
    return [ops.swapaxes(y, 1, 2).reshape(*x.shape[:2], n_ways * r.shape[-1]), *last]
