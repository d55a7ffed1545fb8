"""Layers with a low-rank update (LoRA). `Module.replaced` puts them into a network."""

from dataclasses import dataclass

from ggml_cy._core import Tensor, get_rows, mul_mat
from ggml_cy.nn.layers import Embedding, HasRows
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class LoRALinear(Module):
    """`base(x) + x @ down.T @ up.T * scale`, where `down` is (rank, inputs) and `up` is (outputs, rank)."""

    base: HasRows
    down: Tensor
    up: Tensor
    scale: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        narrow = mul_mat(self.down, x)
        if self.scale != 1:
            narrow = narrow * self.scale
        return self.base(x) + mul_mat(self.up, narrow)

    def rows(self, start: int, stop: int) -> "LoRALinear":
        """As `Linear.rows`."""
        return LoRALinear(self.base.rows(start, stop), self.down, self.up[start:stop], self.scale)


@dataclass(frozen=True, eq=False)
class LoRAEmbedding(Module):
    """`base`, as if its weight had gained `down @ up.T * scale`. `down` is (ids, rank) and `up` is (width, rank)."""

    base: Embedding
    down: Tensor
    up: Tensor
    scale: float = 1.0

    def __call__(self, ids: Tensor) -> Tensor:
        update = mul_mat(self.up, get_rows(self.down, ids))
        scale = self.scale * self.base.scale
        if scale != 1:
            update = update * scale
        return self.base(ids) + update
