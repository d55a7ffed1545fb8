"""A mixture of experts whose MLPs have no gate."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from ggml_cy._core import Tensor, out_prod
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.experts import ExpertLinear
from ggml_cy.nn.module import Module


@dataclass(frozen=True, eq=False)
class PlainExperts(Module):
    """The weighted sum of `down(activation(up(x)))` over the experts that `router` chooses.

    Experts may work at a smaller width, between `to_latent` and `from_latent`. The router still reads all of `x`.
    """

    router: Callable[[Tensor], tuple[Tensor, Tensor]]
    up: ExpertLinear
    down: ExpertLinear
    activation: Layer
    _: KW_ONLY
    to_latent: Layer | None = None
    from_latent: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        ids, weights = self.router(x)  # both (tokens, chosen)
        if self.to_latent is not None:
            x = self.to_latent(x)
        hidden = self.activation(self.up(x[:, None], ids))
        outputs = self.down(hidden, ids)  # (tokens, chosen, width)
        y = out_prod(outputs, weights[..., None])[:, 0]
        return y if self.from_latent is None else self.from_latent(y)
