"""Gemma 4. Its global layers have larger heads. Some sizes add shared keys, an input for each layer, or experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, gelu, rms_norm, where
from ggml_cy.models.architectures.common import Transformer, identity, soft_capped
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gemma4 import Gemma4Checkpoint, Gemma4UnifiedCheckpoint
from ggml_cy.nn.attention import Layer

PERIOD = 6  # in files that do not list the layers that slide
# llama.cpp's files do not record how a picture's tokens see each other, so the sizes are known by their widths.
CAUSAL_WIDTHS = (1536, 2560)  # E2B and E4B: only backwards
UNIFIED_WIDTH = 3840  # 12B: wholly, in every layer. In the others, both ways in the sliding layers, within the window


@dataclass(frozen=True, eq=False)
class LayerInputs(nn.Module):
    """From token ids and their embeddings to (tokens, layers, size)."""

    table: Layer
    project: Layer
    norm: Layer
    size: int

    def __call__(self, ids: Tensor, x: Tensor) -> Tensor:
        n_tokens, width = x.shape
        projected = (self.project(x) * width**-0.5).reshape(n_tokens, -1, self.size)
        looked_up = self.table(ids).reshape(n_tokens, -1, self.size)
        return (self.norm(projected) + looked_up) * 0.5**0.5


@dataclass(frozen=True, eq=False)
class NormedValueAttention(nn.Attention):
    """V has a norm without weights. Where it has no matrix either, it is K before K's norm."""

    eps: float

    def project(self, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        q, *others = (projection(x).reshape(len(x), -1, self.head_size) for projection in self.projections)
        if not others:
            return q, None, None
        k, v = others[0], others[-1]
        return q, k, rms_norm(v, eps=self.eps)


@dataclass(frozen=True, eq=False)
class DenseAndExperts(nn.Module):
    """An MLP and experts side by side, each between norms of its own. The router has its own norm too."""

    dense: Layer  # with its norms
    router_norm: Layer
    experts_norm: Layer
    experts: nn.Experts
    post_experts_norm: Layer

    def __call__(self, x: Tensor) -> Tensor:
        ids, weights = self.experts.router(self.router_norm(x) * x.shape[-1] ** -0.5)
        routed = self.experts.mix(self.experts_norm(x), ids, weights)
        return self.dense(x) + self.post_experts_norm(routed)


@dataclass(frozen=True, eq=False)
class Ending(nn.Module):
    """What follows a block: its own input, if the model has those, and a scale."""

    gate: Layer | None
    project: Layer | None  # with its norm
    scale: Tensor | None

    def __call__(self, x: Tensor, own_input: Tensor | None) -> Tensor:
        if self.gate and self.project and own_input is not None:
            x = x + self.project(gelu(self.gate(x)) * own_input)
        return x if self.scale is None else x * self.scale


class Gemma4(Gemma4Checkpoint, Transformer):
    name = "gemma4"
    takes_pictures = True

    def last_hidden(self, step: nn.Step, caches: Sequence[Any]) -> Tensor:
        x = self.embedded(step)  # (tokens, width)
        inputs = None
        if self.layer_inputs is not None:
            ids = step.tokens
            if step.pictures is not None:
                ids = where(step.pictures.mask[:, 0], self.padding_id, ids)
            inputs = self.layer_inputs(ids, x)  # (tokens, layers, size)

        for number, (block, ending, cache) in enumerate(zip(self.decoder.blocks, self.endings, caches, strict=True)):
            is_last = number == self.n_layers - 1
            x = block(x, step, cache, wanted_only=is_last)
            own_input = None if inputs is None else inputs[:, number]
            if is_last and own_input is not None:
                own_input = own_input[step.wanted]
            x = ending(x, own_input)
        return self.decoder.norm(x)

    def logits(self, hidden: Tensor) -> Tensor:
        return soft_capped(self.output(hidden), self.logit_cap)

    def build(self, parts: Parts) -> nn.Decoder:
        settings = parts.settings
        self.embed = nn.Embedding(self.embedding, self.width**0.5)
        self.layer_inputs = self.read_layer_inputs(parts)
        self.logit_cap = settings.get("final_logit_softcapping", float, 0.0)
        # These three keys are our own.
        self.padding_id = settings.size("padding_token_id", 0)
        two_way = settings.get("mm.bidirectional_attention", bool, self.width not in CAUSAL_WIDTHS)
        is_whole = settings.get("mm.whole_pictures", bool, self.width == UNIFIED_WIDTH) and two_way

        settings.require("attention.value_length", self.head_size)
        global_rotary = parts.rotary("halves")
        sliding_size = settings.count("attention.key_length_swa")
        settings.require("attention.value_length_swa", sliding_size)
        sliding_rotary = nn.Rotary(
            "halves",
            n_dims=settings.count("rope.dimension_count_swa", sliding_size),
            freq_base=settings.positive("rope.freq_base_swa", 1e4),
        )

        if self.n_layers > len(parts.weights.unused):
            raise FormatError(f"{settings.source} has too few tensors for {self.n_layers} layers")
        windows = [parts.window(number, PERIOD) for number in range(self.n_layers)]
        blocks, self.endings = [], []
        for layer, window, kv_layer in zip(parts.layers, windows, self.kv_layers(settings, windows), strict=True):
            if window is None:
                attention = self.attention(
                    parts, layer, self.head_size, kv_layer, rotary=global_rotary, two_way=is_whole
                )
            else:
                reach = {"window": window, "two_way": two_way, "whole_pictures": is_whole}
                attention = self.attention(parts, layer, sliding_size, kv_layer, rotary=sliding_rotary, **reach)
            blocks.append(self.block(parts, layer, attention))
            self.endings.append(self.ending(parts, layer))
        return nn.Decoder(blocks, parts.rms_norm("output_norm"))

    def kv_layers(self, settings: Settings, windows: Sequence[int | None]) -> list[int | None]:
        """The last layers have no keys. Each reads those of the last layer with keys that has the same window."""
        n_with_keys = self.n_layers - settings.size("attention.shared_kv_layers", 0)
        last_with_keys = {window: number for number, window in enumerate(windows) if number < n_with_keys}
        for number, window in enumerate(windows):
            if window not in last_with_keys:
                raise FormatError(f"{settings.source}: no earlier layer has the keys that layer {number} shares")
        return [None if number < n_with_keys else last_with_keys[window] for number, window in enumerate(windows)]

    def read_layer_inputs(self, parts: Parts) -> LayerInputs | None:
        size = parts.settings.size("embedding_length_per_layer_input", 0)
        if not size:
            return None
        table = parts.weights.take("per_layer_token_embd.weight", self.vocab_size, self.n_layers * size)
        return LayerInputs(
            table=nn.Embedding(table, size**0.5),
            project=parts.weights.linear("per_layer_model_proj", self.n_layers * size, self.width),
            norm=parts.rms_norm("per_layer_proj_norm", size),
            size=size,
        )

    def attention(self, parts: Parts, layer: str, head_size: int, kv_layer: int | None, **options: Any) -> nn.Attention:
        weights = parts.weights
        n_heads, n_kv_heads = parts.head_counts(layer)
        projections = [weights.linear(f"{layer}.attn_q", n_heads * head_size, self.width)]
        k_norm = None
        if kv_layer is None:
            projections.append(weights.linear(f"{layer}.attn_k", n_kv_heads * head_size, self.width))
            if f"{layer}.attn_v.weight" in weights:
                projections.append(weights.linear(f"{layer}.attn_v", n_kv_heads * head_size, self.width))
            k_norm = parts.rms_norm(f"{layer}.attn_k_norm", head_size)
        else:
            weights.drop(rf"{layer}\.attn_(k|v|k_norm)\.")
        return NormedValueAttention(
            projections,
            weights.linear(f"{layer}.attn_output", self.width, n_heads * head_size),
            n_heads=n_heads,
            n_kv_heads=n_kv_heads,
            head_size=head_size,
            q_norm=parts.rms_norm(f"{layer}.attn_q_norm", head_size),
            k_norm=k_norm,
            scale=1.0,
            kv_layer=kv_layer,
            eps=parts.rms_eps,
            **options,
        )

    def block(self, parts: Parts, layer: str, attention: nn.Attention) -> nn.SandwichBlock:
        mlp_norm: Layer = parts.rms_norm(f"{layer}.ffn_norm")
        mlp: Layer = parts.gated_mlp(layer, "gelu")
        if parts.has_experts(layer):
            # This is taken first, as the router would read it as the scale of its matrix.
            router_gains = parts.weights.take(f"{layer}.ffn_gate_inp.scale", self.width)
            mlp = DenseAndExperts(
                dense=nn.Sequential(mlp_norm, mlp, parts.rms_norm(f"{layer}.post_ffw_norm_1")),
                router_norm=nn.RMSNorm(router_gains, parts.rms_eps),
                experts_norm=parts.rms_norm(f"{layer}.pre_ffw_norm_2"),
                experts=parts.experts(layer, "gelu"),
                post_experts_norm=parts.rms_norm(f"{layer}.post_ffw_norm_2"),
            )
            mlp_norm = identity
        return nn.SandwichBlock(
            mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
            mixer=attention,
            post_mixer_norm=parts.rms_norm(f"{layer}.post_attention_norm"),
            mlp_norm=mlp_norm,
            mlp=mlp,
            post_mlp_norm=parts.rms_norm(f"{layer}.post_ffw_norm"),
        )

    def ending(self, parts: Parts, layer: str) -> Ending:
        scale = parts.weights.optional(f"{layer}.layer_output_scale.weight", 1)
        if self.layer_inputs is None:
            return Ending(None, None, scale)
        gate = parts.weights.linear(f"{layer}.inp_gate", self.layer_inputs.size, self.width)
        project = parts.weights.linear(f"{layer}.proj", self.width, self.layer_inputs.size)
        return Ending(gate, nn.Sequential(project, parts.rms_norm(f"{layer}.post_norm")), scale)


class Gemma4Unified(Gemma4UnifiedCheckpoint, Gemma4):
    """The text model of the sizes that have no separate encoder of pictures."""
