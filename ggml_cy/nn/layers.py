"""Layers that are a weight and an optional bias."""

from dataclasses import dataclass
from typing import Protocol, Self

from ggml_cy._base.checks import checked_flag, checked_non_negative
from ggml_cy._core import Context, Tensor, get_rows, layer_norm, mul_mat, rms_norm
from ggml_cy.nn import initial
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class Linear(Module):
    """`x @ weight.T * scale + bias`, with `weight` (outputs, inputs) in any type. For `precise`, see `mul_mat`."""

    weight: Tensor
    bias: Tensor | None = None
    precise: bool = False
    scale: Tensor | None = None

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(cls, n_inputs: int, n_outputs: int, *, bias: bool = True) -> Self:
        """With random variables, drawn as in PyTorch."""
        return cls(*initial.weight_and_bias(initial.sizes(n_outputs=n_outputs, n_inputs=n_inputs), bias))

    def __call__(self, x: Tensor) -> Tensor:
        y = mul_mat(self.weight, x, precise=self.precise)
        if self.scale is not None:
            y = y * self.scale
        return y if self.bias is None else y + self.bias

    def rows(self, start: int, stop: int) -> "Linear":
        """The layer that gives only those outputs, on views of this one's tensors."""
        bias, scale = self.bias, self.scale
        if bias is not None:
            bias = bias[start:stop]
        if scale is not None and scale.size > 1:
            scale = scale[start:stop]
        return Linear(self.weight[start:stop], bias, self.precise, scale)


class HasRows(Protocol):
    """A `Linear`, with or without an update."""

    def __call__(self, x: Tensor) -> Tensor: ...

    def rows(self, start: int, stop: int) -> "HasRows": ...


@dataclass(frozen=True, eq=False)
class LinearRows(Module):
    """The outputs `start` to `stop` of a `Linear` or a `LoRALinear`, for a file that has fused several matrices."""

    whole: HasRows
    start: int
    stop: int

    def __call__(self, x: Tensor) -> Tensor:
        return self.whole.rows(self.start, self.stop)(x)


@dataclass(frozen=True, eq=False)
class Embedding(Module):
    """The rows of `weight` at some ids, as f32, times `scale`."""

    weight: Tensor
    scale: float = 1.0

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(cls, n_ids: int, width: int, *, std: float = 1.0) -> Self:
        """With a variable from a normal distribution."""
        return cls(initial.normal(initial.sizes(n_ids=n_ids, width=width), checked_non_negative(std, "std")))

    def __call__(self, ids: Tensor) -> Tensor:
        rows = get_rows(self.weight, ids)
        return rows if self.scale == 1 else rows * self.scale


@dataclass(frozen=True, eq=False)
class LayerNorm(Module):
    """See `layer_norm`."""

    weight: Tensor
    bias: Tensor | None = None
    eps: float = 1e-5

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(cls, size: int, *, bias: bool = True, eps: float = 1e-5) -> Self:
        """With variables of ones and zeros."""
        return cls(
            initial.ones(size), Context().zeros(size) if checked_flag(bias, "bias") else None, initial.epsilon(eps)
        )

    def __call__(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, eps=self.eps)


@dataclass(frozen=True, eq=False)
class RMSNorm(Module):
    """See `rms_norm`."""

    weight: Tensor
    eps: float = 1e-5

    def __post_init__(self) -> None:
        initial.check_is_weight(self, self.weight)

    @classmethod
    def new(cls, size: int, *, eps: float = 1e-5) -> Self:
        """With a variable of ones."""
        return cls(initial.ones(size), initial.epsilon(eps))

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, eps=self.eps)


@dataclass(frozen=True, eq=False)
class GroupedRMSNorm(Module):
    """An `RMSNorm` of each group of consecutive elements, with gains of its own. `weight` is (groups, size)."""

    weight: Tensor
    eps: float = 1e-5

    def __call__(self, x: Tensor) -> Tensor:
        grouped = x.reshape(*x.shape[:-1], *self.weight.shape)
        return rms_norm(grouped, self.weight, eps=self.eps).reshape(x.shape)
