"""The transformer decoder that the bundled architectures share. Settings and the tensors present decide its form."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ggml_cy._core import Tensor, clip, gelu, gelu_erf, get_rows, relu, rope, silu
from ggml_cy.models.checkpoint import Weight, regrouped
from ggml_cy.models.network import Network, Weights
from ggml_cy.models.settings import Settings
from ggml_cy.nn import KVCache, Step

ACTIVATIONS = {"gelu": gelu, "gelu_erf": gelu_erf, "relu": relu, "silu": silu}
CHECKPOINT_ACTIVATIONS = {"gelu": "gelu_erf", "relu": "relu", "silu": "silu"} | dict.fromkeys(
    ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu"
)


class Block:
    def __init__(self, model: "Decoder", weights: Weights, name: str) -> None:
        width, hidden = model.width, model.hidden_width
        self.model = weakref.proxy(model)  # a cycle would keep the weights after the model is dropped
        self.sizes = [n * model.head_size for n in (model.n_heads, model.n_kv_heads, model.n_kv_heads)]
        parts = (
            {"qkv": sum(self.sizes)}
            if f"{name}.attn_qkv.weight" in weights
            else dict(zip("qkv", self.sizes, strict=True))
        )
        self.attention_norm = model.take_norm(weights, f"{name}.attn_norm")
        self.projections = [weights.linear(f"{name}.attn_{part}", size, width) for part, size in parts.items()]
        self.out = weights.linear(f"{name}.attn_output", width, self.sizes[0])
        self.mlp_norm = None if model.shares_norm else model.take_norm(weights, f"{name}.ffn_norm")
        self.gate = weights.linear(f"{name}.ffn_gate", hidden, width) if model.is_gated else None
        self.up = weights.linear(f"{name}.ffn_up", hidden, width)
        self.down = weights.linear(f"{name}.ffn_down", width, hidden)

    def attend(self, h: Tensor, step: Step, cache: KVCache, is_last: bool) -> Tensor:
        model, parts = self.model, [projection(h) for projection in self.projections]
        if model.clamp > 0:
            parts = [clip(part, -model.clamp, model.clamp) for part in parts]
        if len(parts) == 1:
            n_q, n_k, _ = self.sizes
            parts = [parts[0][:, :n_q], parts[0][:, n_q : n_q + n_k], parts[0][:, n_q + n_k :]]
        q, k, v = map(model.heads, parts)
        if model.rotation:
            q, k = (rope(part, step.positions, **model.rotation) for part in (q, k))
        return self.out(cache.attend(q, k, v, step, wanted_only=is_last, max_bias=model.max_bias))

    def __call__(self, x: Tensor, step: Step, cache: KVCache, is_last: bool) -> Tensor:
        h = self.attention_norm(x)
        attended = self.attend(h, step, cache, is_last)
        if is_last:
            x, h = x[step.wanted], h[step.wanted]
        mixed = x + attended
        if self.mlp_norm:
            h = self.mlp_norm(x if self.model.is_parallel else mixed)
        activate = self.model.activate
        return mixed + self.down(activate(self.gate(h)) * self.up(h) if self.gate else activate(self.up(h)))


class Decoder(Network):
    """A subclass sets the traits below, and says how its checkpoints are named and configured."""

    activation: ClassVar[str] = "gelu"  # for files that do not say
    has_rms_norms: ClassVar[bool] = False
    is_gated: ClassVar[bool] = False
    learns_positions: ClassVar[bool] = False
    pairing: ClassVar[str | None] = None  # of rotary positions, if it has them
    shares_norm: ClassVar[bool] = False  # attention and the MLP read the same norm, side by side

    def __init__(self, settings: Settings, weights: Weights) -> None:
        super().__init__(settings, weights)
        self.eps = settings.get(f"attention.layer_norm{'_rms' * self.has_rms_norms}_epsilon", float)
        self.activate = ACTIVATIONS[settings.choice("activation", self.activation, *ACTIVATIONS)]
        self.is_parallel = settings.get("use_parallel_residual", bool, False)
        self.clamp = settings.get("attention.clamp_kqv", float, 0.0)
        self.max_bias = settings.get("attention.max_alibi_bias", float, 0.0)
        self.rotation = self.read_rotation(settings, weights) if self.pairing else None
        self.position_embedding = None
        if self.learns_positions or "position_embd.weight" in weights:
            self.position_embedding = weights.take("position_embd.weight", self.context_length, self.width)
        self.blocks = [Block(self, weights, f"blk.{i}") for i in range(self.n_layers)]
        self.norm = self.take_norm(weights, "output_norm")

    def take_norm(self, weights: Weights, name: str) -> Callable[[Tensor], Tensor]:
        return (weights.rms_norm if self.has_rms_norms else weights.layer_norm)(name, self.width, self.eps)

    def read_rotation(self, settings: Settings, weights: Weights) -> dict[str, Any]:
        scaling = settings.choice("rope.scaling.type", "linear", "none", "yarn")
        n_dims = settings.count("rope.dimension_count", self.head_size)
        trained = settings.count("rope.scaling.original_context_length", self.context_length)
        return {
            "pairing": self.pairing,
            "n_dims": n_dims,
            "freq_base": settings.get("rope.freq_base", float, 10000.0),
            "freq_scale": 1 if scaling == "none" else 1 / (settings.get("rope.scaling.factor", float, 1.0) or 1),
            "freq_factors": weights.optional("rope_freqs.weight", n_dims // 2),
            "yarn_context": trained if scaling == "yarn" else None,
            "attn_factor": settings.get("rope.scaling.attn_factor", float, 1.0),
        }

    def __call__(self, step: Step, caches: Sequence[KVCache]) -> Tensor:
        x = get_rows(self.embedding, step.tokens)
        if self.position_embedding is not None:
            x = x + get_rows(self.position_embedding, step.positions)
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, step, cache, block is self.blocks[-1])
        return self.output(self.norm(x))


def import_activation(config: Settings, key: str, default: str) -> dict[str, str]:
    """The key is our own. llama.cpp ignores it, and uses the tanh form for every GELU."""
    return {"activation": CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]}


def group_by_role(weights: dict[str, Weight], n_heads: int, source: object) -> None:
    """Some checkpoints keep each head's Q, K and V rows together. GGUF has all of Q, then K, then V."""
    for name, weight in weights.items():
        if ".attn_qkv." in name:
            weights[name] = regrouped(weight, (1, n_heads, 3, -1), f"{source}: {name}")
