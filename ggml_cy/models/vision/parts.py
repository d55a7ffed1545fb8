"""Layers that most encoders have, from the usual names of an mmproj file."""

from collections.abc import Callable
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, gelu, gelu_erf, gelu_quick, relu, silu
from ggml_cy.models.weights import Weights

Layer = Callable[[Tensor], Tensor]

ACTIVATIONS: dict[str, Layer] = {
    "gelu": gelu,
    "gelu_erf": gelu_erf,
    "gelu_quick": gelu_quick,
    "relu": relu,
    "silu": silu,
}


class Parts:
    """Takes layers from the weights, with the sizes that the settings give."""

    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.settings, self.weights = settings, weights
        self.width = settings.count("embedding_length")
        self.n_layers = settings.count("block_count")
        self.n_heads = settings.count("attention.head_count")
        self.eps = settings.positive("attention.layer_norm_epsilon")
        if self.width % self.n_heads:
            raise FormatError(f"{settings.source}: a width of {self.width} is not {self.n_heads} whole heads")
        self.head_size = self.width // self.n_heads

    def activation(self, key: str = "activation", default: str = "gelu_quick") -> Layer:
        return ACTIVATIONS[self.settings.choice(key, default, *ACTIVATIONS)]

    def layer_norm(self, name: str) -> nn.LayerNorm:
        return self.weights.layer_norm(name, self.width, self.eps)

    def rms_norm(self, name: str) -> nn.RMSNorm:
        return self.weights.rms_norm(name, self.width, self.eps)

    def patch_embedding(self) -> nn.Linear:
        """A convolution whose stride is its size, as a product with what `Pixels.patches` gives."""
        size = self.settings.count("patch_size")
        kernel = self.weights.take("v.patch_embd.weight", self.width, 3, size, size)
        return nn.Linear(kernel.reshape(self.width, -1), self.weights.optional("v.patch_embd.bias", self.width))

    def attention(self, layer: int, **options: Any) -> nn.Attention:
        """The options are those of `nn.Attention`, such as `rotary`."""
        name, width = f"v.blk.{layer}.attn", self.width
        if f"{name}_qkv.weight" in self.weights:
            projections = [self.weights.linear(f"{name}_qkv", 3 * width, width)]
        else:
            projections = [self.weights.linear(f"{name}_{role}", width, width) for role in "qkv"]
        out = self.weights.linear(f"{name}_out", width, width)
        options |= {"n_heads": self.n_heads, "n_kv_heads": self.n_heads, "head_size": self.head_size}
        return nn.Attention(projections, out, **options)

    def mlp(self, layer: int) -> nn.MLP | nn.GatedMLP:
        """It is gated if the file has a gate."""
        gate, up, down = (f"v.blk.{layer}.ffn_{role}" for role in ("gate", "up", "down"))
        if self._are_exchanged(up):
            up, down = down, up
        widen = self.weights.linear(up, None, self.width)
        hidden_width = len(widen.weight)
        narrow = self.weights.linear(down, self.width, hidden_width)
        if f"{gate}.weight" in self.weights:
            return nn.GatedMLP(self.weights.linear(gate, hidden_width, self.width), widen, narrow, self.activation())
        return nn.MLP(widen, narrow, self.activation())

    def _are_exchanged(self, up: str) -> bool:
        """Older files have ffn_up and ffn_down under each other's names."""
        weight = self.weights.unused.get(f"{up}.weight")
        return weight is not None and weight.shape[-1:] != (self.width,)

    def block(self, layer: int, norm: Callable[[str], Layer], **options: Any) -> nn.Block:
        """`norm` is `layer_norm` or `rms_norm`, and the options are those of `attention`."""
        name = f"v.blk.{layer}"
        return nn.Block(norm(f"{name}.ln1"), self.attention(layer, **options), norm(f"{name}.ln2"), self.mlp(layer))
