"""Gemma 4. Its global layers have larger heads. Some sizes add shared keys, an input for each layer, or experts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, gelu, rms_norm
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.architectures.common import (
    AdaptedAttention,
    chain,
    identity,
    soft_capped,
)
from ggml_cy.models.architectures.gemma import Gemma3
from ggml_cy.models.architectures.importing import (
    import_experts,
    layers_of_type,
)
from ggml_cy.models.architectures.llama import Llama
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.architectures.rotary import (
    rotary_settings,
    rotated_dimensions,
    split_by_kind,
)
from ggml_cy.nn.attention import Layer
from ggml_cy.nn.blocks import Stateful

NO_ROTATION = 1e30  # as a frequency factor


@dataclasses.dataclass(frozen=True, eq=False)
class LayerInputs:
    """From token ids and their embeddings to (tokens, layers, size)."""

    table: nn.Embedding
    project: Layer
    norm: Layer
    size: int

    def __call__(self, ids: Tensor, x: Tensor) -> Tensor:
        shape = (len(x), -1, self.size)
        projected = self.norm((self.project(x) * x.shape[-1] ** -0.5).reshape(shape))
        return (projected + self.table(ids).reshape(shape)) * 0.5**0.5


@dataclasses.dataclass(frozen=True, eq=False)
class Ending:
    """What follows a layer's MLP: its own input, if the model has those, and a scale."""

    gate: Layer | None
    project: Layer | None
    scale: Tensor | None

    def __call__(self, x: Tensor, own_input: Tensor | None) -> Tensor:
        if self.gate and self.project and own_input is not None:
            x = x + self.project(gelu(self.gate(x)) * own_input)
        return x if self.scale is None else x * self.scale


class Gemma4(Llama):
    name, model_type = "gemma4", "gemma4_text"
    pairing = "halves"
    ties_output = True
    config_defaults: ClassVar[dict[str, Any]] = {
        "head_dim": 256,
        "global_head_dim": 512,
        "num_key_value_heads": 4,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    }
    renames: ClassVar[dict[str, str | None]] = Gemma3.renames | {
        "embed_tokens_per_layer": "per_layer_token_embd",
        "per_layer_model_projection": "per_layer_model_proj",
        "per_layer_projection_norm": "per_layer_proj_norm",
        r"layers\.(\d+)\.per_layer_input_gate": r"blk.\1.inp_gate",
        r"layers\.(\d+)\.per_layer_projection": r"blk.\1.proj",
        r"layers\.(\d+)\.post_per_layer_input_norm": r"blk.\1.post_norm",
        r"layers\.(\d+)\.layer_scalar": r"blk.\1.layer_output_scale.weight",
        r"layers\.(\d+)\.(pre|post)_feedforward_layernorm_([12])": r"blk.\1.\2_ffw_norm_\3",
        r"layers\.(\d+)\.router\.proj": r"blk.\1.ffn_gate_inp",
        r"layers\.(\d+)\.router\.scale": r"blk.\1.ffn_gate_inp.scale",
        r"layers\.(\d+)\.router\.per_expert_scale": r"blk.\1.ffn_down_exps.scale",
        r"layers\.(\d+)\.experts\.(gate_up|down)_proj": r"blk.\1.ffn_\2_exps.weight",
    }

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.embed = nn.Embedding(self.embedding, self.width**0.5)
        self.logit_cap = settings.get("final_logit_softcapping", float, 0.0)
        self.layer_inputs = self.read_layer_inputs(parts)
        sliding_size = settings.count("attention.key_length_swa")
        settings.require("attention.value_length", self.head_size)
        settings.require("attention.value_length_swa", sliding_size)
        sliding = nn.Rotary(
            self.pairing,
            n_dims=settings.count("rope.dimension_count_swa", sliding_size),
            freq_base=settings.positive("rope.freq_base_swa", 1e4),
        )
        kinds = {True: (sliding_size, sliding), False: (self.head_size, parts.rotary(self.pairing))}
        n_own = self.n_layers - settings.size("attention.shared_kv_layers", 0)

        blocks, self.endings, owners = [], [], dict[int | None, int]()
        for number, layer in enumerate(parts.layers):
            window = parts.window(number, Gemma3.period)
            if number < n_own:
                owners[window] = number
            elif window not in owners:
                raise FormatError(f"{settings.source}: no earlier layer has the keys that layer {number} shares")
            head_size, rotary = kinds[window is not None]
            options = {"rotary": rotary, "window": window, "kv_layer": None if number < n_own else owners[window]}
            attention = self.attention(parts, layer, head_size, **options)
            blocks.append(nn.Block(parts.rms_norm(f"{layer}.attn_norm"), attention, identity, self.mlp(parts, layer)))
            self.endings.append(self.ending(parts, layer))
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def attention(self, parts: Parts, layer: str, head_size: int, **options: Any) -> Stateful:
        """V has a norm without weights. Where it has no matrix either, it is K before K's norm."""
        weights, eps, is_shared = parts.weights, parts.rms_eps, options["kv_layer"] is not None
        n_heads, n_kv_heads = parts.head_counts(layer)
        if is_shared:
            weights.drop(rf"{layer}\.attn_(k|v|k_norm)\.")
        out = weights.linear(f"{layer}.attn_output", self.width, n_heads * head_size)
        attention = nn.Attention(
            [weights.linear(f"{layer}.attn_q", n_heads * head_size, self.width)],
            chain(out, parts.rms_norm(f"{layer}.post_attention_norm")),
            n_heads=n_heads,
            n_kv_heads=n_kv_heads,
            head_size=head_size,
            q_norm=parts.rms_norm(f"{layer}.attn_q_norm", head_size),
            k_norm=None if is_shared else parts.rms_norm(f"{layer}.attn_k_norm", head_size),
            scale=1.0,
            **options,
        )
        if is_shared:
            return attention
        k = weights.linear(f"{layer}.attn_k", n_kv_heads * head_size, self.width)
        has_v = f"{layer}.attn_v.weight" in weights
        v = weights.linear(f"{layer}.attn_v", n_kv_heads * head_size, self.width) if has_v else None

        def with_keys(attention: nn.Attention, x: Tensor, step: nn.Step, rows: Layer) -> nn.Attention:
            keys = k(x)
            values = rms_norm((keys if v is None else v(x)).reshape(len(x), n_kv_heads, head_size), eps=eps)
            return dataclasses.replace(
                attention, projections=[*attention.projections, lambda _: keys, lambda _: values]
            )

        return AdaptedAttention(attention, with_keys)

    def mlp(self, parts: Parts, layer: str) -> Layer:
        """With its norms."""
        dense = chain(parts.rms_norm(f"{layer}.ffn_norm"), parts.gated_mlp(layer, "gelu"))
        last_norm = parts.rms_norm(f"{layer}.post_ffw_norm")
        if not parts.has_experts(layer):
            return chain(dense, last_norm)
        router_norm = nn.RMSNorm(parts.weights.take(f"{layer}.ffn_gate_inp.scale", self.width), parts.rms_eps)
        experts = parts.experts(layer, "gelu")
        before, after_dense, after = (
            parts.rms_norm(f"{layer}.{name}") for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        )

        def both(x: Tensor) -> Tensor:
            choices = experts.router(router_norm(x) * self.width**-0.5)
            routed = dataclasses.replace(experts, router=lambda _: choices)(before(x))
            return last_norm(after_dense(dense(x)) + after(routed))

        return both

    def read_layer_inputs(self, parts: Parts) -> LayerInputs | None:
        if not (size := parts.settings.size("embedding_length_per_layer_input", 0)):
            return None
        table = parts.weights.take("per_layer_token_embd.weight", self.vocab_size, self.n_layers * size)
        project = parts.weights.linear("per_layer_model_proj", self.n_layers * size, self.width)
        return LayerInputs(nn.Embedding(table, size**0.5), project, parts.rms_norm("per_layer_proj_norm", size), size)

    def ending(self, parts: Parts, layer: str) -> Ending:
        scale = parts.weights.optional(f"{layer}.layer_output_scale.weight", 1)
        if self.layer_inputs is None:
            return Ending(None, None, scale)
        gate = parts.weights.linear(f"{layer}.inp_gate", self.layer_inputs.size, self.width)
        project = parts.weights.linear(f"{layer}.proj", self.width, self.layer_inputs.size)
        return Ending(gate, chain(project, parts.rms_norm(f"{layer}.post_norm")), scale)

    def __call__(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        x = self.embed(step.tokens)
        inputs = self.layer_inputs(step.tokens, x) if self.layer_inputs else None
        for number, (block, ending, cache) in enumerate(zip(self.decoder.blocks, self.endings, caches, strict=True)):
            is_last = number == self.n_layers - 1
            own_input = None if inputs is None else inputs[:, number][step.wanted] if is_last else inputs[:, number]
            x = ending(block(x, step, cache, wanted_only=is_last), own_input)
        return soft_capped(self.output(self.decoder.norm(x)), self.logit_cap)

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        config.require("hidden_activation", "gelu_pytorch_tanh")
        config.require("use_bidirectional_attention", "vision")
        slides = layers_of_type(config, "sliding_attention")
        global_size, n_kv_heads = import_heads(config, slides)
        flat, sliding_base = split_by_kind(config, config.positive("rope_theta", 1e4))
        given, sliding_size = rotary_settings(flat), config.count("head_dim")
        given.require("rope_type", "proportional")
        given.require("factor", 1)
        n_turning = rotated_dimensions(flat, global_size, 1.0) // 2
        weights["rope_freqs.weight"] = Weight(
            (global_size // 2,), "f32", lambda: np.where(np.arange(global_size // 2) < n_turning, 1, NO_ROTATION)
        )

        n_shared, hidden = config.size("num_kv_shared_layers", 0), config.count("intermediate_size")
        widening = 2 if config.get("use_double_wide_mlp", bool, False) else 1
        widths = [hidden * (widening if number >= len(slides) - n_shared else 1) for number in range(len(slides))]
        plain = config.replace(
            hidden_act=None,
            per_layer_config=None,
            rope_scaling=None,
            head_dim=global_size,
            rope_parameters={"rope_theta": given.positive("rope_theta")},
        )
        settings = super().import_checkpoint(plain, weights)
        if config.get("enable_moe_block", bool, False):
            settings |= import_experts(
                config.replace(num_experts_per_tok=config.count("top_k_experts")), weights, "num_experts"
            )
        return settings | {
            "feed_forward_length": widths,
            "attention.head_count_kv": n_kv_heads,
            "attention.key_length_swa": sliding_size,
            "attention.value_length_swa": sliding_size,
            "attention.sliding_window": config.count("sliding_window"),
            "attention.sliding_window_pattern": np.array(slides),
            "attention.shared_kv_layers": n_shared,
            "rope.dimension_count_swa": sliding_size,
            "rope.freq_base_swa": sliding_base,
            "embedding_length_per_layer_input": config.size("hidden_size_per_layer_input"),
            "final_logit_softcapping": config.get("final_logit_softcapping", float, 0.0),
        }


class Gemma4Unified(Gemma4):
    """The text model of the sizes that have no separate encoder of pictures."""

    model_type = "gemma4_unified_text"
    config_defaults: ClassVar[dict[str, Any]] = Gemma4.config_defaults | {
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
    }


def import_heads(config: Settings, slides: list[bool]) -> tuple[int, list[int]]:
    """The head size of the global layers, and each layer's heads of keys."""
    usual = {"head_dim": config.count("head_dim"), "num_key_value_heads": config.count("num_key_value_heads")}
    if "per_layer_config" in config:  # newer configs
        given = Settings(config.get("per_layer_config", dict), config.source)
        changes = {key.lstrip("0") or "0": given.get(key, dict) for key in given.values}
        layers = [Settings(usual | changes.get(str(number), {}), config.source) for number in range(len(slides))]
    else:
        is_shared = config.get("attention_k_eq_v", bool, False) and "num_global_key_value_heads" in config
        n_global = config.count("num_global_key_value_heads" if is_shared else "num_key_value_heads")
        wide = {"head_dim": config.count("global_head_dim"), "num_key_value_heads": n_global}
        layers = [Settings(usual if is_sliding else wide, config.source) for is_sliding in slides]
    sizes = {(is_sliding, layer.count("head_dim")) for is_sliding, layer in zip(slides, layers, strict=True)}
    global_size = max((size for is_sliding, size in sizes if not is_sliding), default=usual["head_dim"])
    is_plain = sizes <= {(True, usual["head_dim"]), (False, global_size)}
    if not is_plain or any(layer.values.keys() - usual.keys() for layer in layers):
        raise UnsupportedError(f"{config.source}: per_layer_config may only give the global layers other heads")
    return global_size, [layer.count("num_key_value_heads") for layer in layers]
