"""Layers that are a weight and an optional bias."""

from dataclasses import dataclass, field

from ggml_cy._core import Tensor, get_rows, layer_norm, mul_mat, rms_norm
from ggml_cy.nn.adapters import in_use, update_of
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class Linear(Module):
    """`x @ weight.T * scale + bias`, with `weight` (outputs, inputs) in any type. For `precise`, see `mul_mat`."""

    weight: Tensor
    bias: Tensor | None = None
    precise: bool = False
    scale: Tensor | None = None
    _part_of: tuple[Tensor, slice] | None = field(default=None, repr=False)  # a file's weight, and our rows of it

    def __call__(self, x: Tensor) -> Tensor:
        y = mul_mat(in_use(self.weight), x, precise=self.precise)
        if self.scale is not None:
            y = y * self.scale
        whole, rows = self._part_of or (self.weight, None)
        if update := update_of(whole):
            y = y + mul_mat(update.up if rows is None else update.up[rows], mul_mat(update.down, x))
        return y if self.bias is None else y + in_use(self.bias)


@dataclass(frozen=True, eq=False)
class Embedding(Module):
    """The rows of `weight` at some ids, as f32, times `scale`."""

    weight: Tensor
    scale: float = 1.0

    def __call__(self, ids: Tensor) -> Tensor:
        rows = get_rows(in_use(self.weight, is_lookup=True), ids)
        if update := update_of(self.weight, is_lookup=True):
            rows = rows + mul_mat(update.up, get_rows(update.down, ids))
        return rows if self.scale == 1 else rows * self.scale


@dataclass(frozen=True, eq=False)
class LayerNorm(Module):
    """See `layer_norm`."""

    weight: Tensor
    bias: Tensor | None = None
    eps: float = 1e-5

    def __call__(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, eps=self.eps)


@dataclass(frozen=True, eq=False)
class RMSNorm(Module):
    """See `rms_norm`."""

    weight: Tensor
    eps: float = 1e-5

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, eps=self.eps)
