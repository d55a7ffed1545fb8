"""What the bundled architectures share: reading `nn` blocks under GGUF's usual names and keys."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from ggml_cy import nn
from ggml_cy._core import Tensor, gelu, gelu_erf, relu, silu
from ggml_cy._errors import FormatError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight, regrouped
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.states import State

ACTIVATIONS = {"gelu": gelu, "gelu_erf": gelu_erf, "relu": relu, "silu": silu}
CHECKPOINT_ACTIVATIONS = {
    "gelu": "gelu_erf",
    "gelu_fast": "gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "relu": "relu",
    "silu": "silu",
}


def chain(first: Layer, second: Layer) -> Layer:
    return lambda x: second(first(x))


class Parts:
    """Takes blocks from a file, in the sizes that the network has read."""

    def __init__(self, sizes: Network, settings: Settings, weights: Weights) -> None:
        self.sizes, self.settings, self.weights = sizes, settings, weights
        self.layers = (f"blk.{i}" for i in range(sizes.n_layers))  # lazy, as a damaged file may claim billions

    def layer_norm(self, name: str) -> nn.LayerNorm:
        return self.weights.layer_norm(name, self.sizes.width, self.settings.get("attention.layer_norm_epsilon", float))

    def rms_norm(self, name: str, size: int | None = None) -> nn.RMSNorm:
        eps = self.settings.get("attention.layer_norm_rms_epsilon", float)
        return self.weights.rms_norm(name, size or self.sizes.width, eps)

    def qk_norms(self, layer: str) -> dict[str, nn.RMSNorm]:
        """For `attention`: over each head."""
        return {f"{part}_norm": self.rms_norm(f"{layer}.attn_{part}_norm", self.sizes.head_size) for part in "qk"}

    def window(self, number: int, period: int) -> int | None:
        """Of a layer. The file lists the layers that slide, or gives a period whose last layer does not."""
        settings, key = self.settings, "attention.sliding_window_pattern"
        if np.ndim(settings._raw(key)):
            slides = settings.list_of(key, bool)
            if len(slides) != self.sizes.n_layers:
                raise FormatError(f"{settings.source}: {key} should have {self.sizes.n_layers} entries")
            is_sliding = slides[number]
        else:
            is_sliding = (number + 1) % settings.count(key, period) != 0
        return settings.count("attention.sliding_window") if is_sliding else None

    def learned_positions(self) -> nn.Embedding:
        return nn.Embedding(self.weights.take("position_embd.weight", self.sizes.context_length, self.sizes.width))

    def rotary(self, pairing: str) -> nn.Rotary:
        settings = self.settings
        scaling = settings.choice("rope.scaling.type", "linear", "none", "yarn")
        older_factor = settings.get("rope.scale_linear", float, 1.0)
        factor = 1.0 if scaling == "none" else settings.get("rope.scaling.factor", float, older_factor)
        n_dims = settings.count("rope.dimension_count", self.sizes.head_size)
        trained = settings.count("rope.scaling.original_context_length", self.sizes.context_length)
        return nn.Rotary(
            pairing,
            n_dims=n_dims,
            freq_base=settings.get("rope.freq_base", float, 10000.0),
            freq_scale=1 / (factor or 1),
            freq_factors=self.weights.optional("rope_freqs.weight", n_dims // 2),
            yarn_context=trained if scaling == "yarn" else None,
            attn_factor=settings.get("rope.scaling.attn_factor", float, 1.0),
        )

    def attention(self, layer: str, **options: Any) -> nn.Attention:
        sizes, weights = self.sizes, self.weights
        q_width, kv_width = sizes.n_heads * sizes.head_size, sizes.n_kv_heads * sizes.head_size
        if f"{layer}.attn_qkv.weight" in weights:
            widths = {"qkv": q_width + 2 * kv_width}
        else:
            widths = {"q": q_width, "k": kv_width, "v": kv_width}
        clamp = self.settings.get("attention.clamp_kqv", float, 0.0)
        return nn.Attention(
            [weights.linear(f"{layer}.attn_{part}", width, sizes.width) for part, width in widths.items()],
            weights.linear(f"{layer}.attn_output", sizes.width, q_width),
            n_heads=sizes.n_heads,
            n_kv_heads=sizes.n_kv_heads,
            head_size=sizes.head_size,
            max_bias=self.settings.get("attention.max_alibi_bias", float, 0.0),
            clamp=clamp if clamp > 0 else None,
            **options,
        )

    def activation(self, default: str) -> Layer:
        return ACTIVATIONS[self.settings.choice("activation", default, *ACTIVATIONS)]

    def mlp(self, layer: str, activation: str) -> nn.MLP:
        """`activation` is for files that name none."""
        width, hidden = self.sizes.width, self.sizes.hidden_width
        up = self.weights.linear(f"{layer}.ffn_up", hidden, width)
        down = self.weights.linear(f"{layer}.ffn_down", width, hidden)
        return nn.MLP(up, down, self.activation(activation))

    def gated_mlp(self, layer: str, activation: str) -> nn.GatedMLP:
        gate = self.weights.linear(f"{layer}.ffn_gate", self.sizes.hidden_width, self.sizes.width)
        plain = self.mlp(layer, activation)
        return nn.GatedMLP(gate, plain.up, plain.down, plain.activation)


class Transformer(Network):
    """Embeddings, a decoder and the output matrix. A subclass builds the decoder."""

    def __init__(self, settings: Settings, weights: Weights) -> None:
        super().__init__(settings, weights)
        settings.require("attention.causal", True)
        parts = Parts(self, settings, weights)
        self.embed = nn.Embedding(self.embedding)
        self.embed_positions = parts.learned_positions() if "position_embd.weight" in weights else None
        self.decoder = self.build(parts)

    @abc.abstractmethod
    def build(self, parts: Parts) -> nn.Decoder: ...

    def layer_states(self) -> list[State]:
        return self.decoder.states

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        x = self.embed(step.tokens)
        if self.embed_positions is not None:
            x = x + self.embed_positions(step.positions)
        return self.output(self.decoder(x, step, caches))


def import_activation(config: Settings, key: str, default: str) -> dict[str, str]:
    """The key is our own. llama.cpp ignores it, and uses the tanh form for every GELU."""
    return {"activation": CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]}


def import_window(config: Settings, usual_period: int) -> dict[str, Any]:
    """Its size and, unless they are the usual ones, the layers that slide."""
    settings: dict[str, Any] = {"attention.sliding_window": config.count("sliding_window")}
    if "layer_types" in config:
        kinds = config.list_of("layer_types", str)
        if not set(kinds) <= {"sliding_attention", "full_attention"}:
            raise FormatError(f"{config.source}: each of layer_types should be sliding_attention or full_attention")
        slides = [kind == "sliding_attention" for kind in kinds]
        if slides != [number % usual_period != 0 for number in range(1, len(kinds) + 1)]:
            settings["attention.sliding_window_pattern"] = np.array(slides)
    elif (period := config.count("sliding_window_pattern", usual_period)) != usual_period:
        settings["attention.sliding_window_pattern"] = period
    return settings


def group_by_role(weights: dict[str, Weight], n_heads: int, source: object) -> None:
    """Some checkpoints keep each head's Q, K and V rows together. GGUF has all of Q, then K, then V."""
    for name, weight in weights.items():
        if ".attn_qkv." in name:
            weights[name] = regrouped(weight, (1, n_heads, 3, -1), f"{source}: {name}")
