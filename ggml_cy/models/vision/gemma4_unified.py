"""Gemma 4's unified sizes, which have no tower: each token's pixels go straight into the text model."""

from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, rms_norm
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import register_encoder
from ggml_cy.models.vision.gemma4 import Gemma4Encoder, Positions, import_gemma4, put_channels_first
from ggml_cy.models.vision.importing import section
from ggml_cy.models.vision.pixels import RGB
from ggml_cy.models.vision.rotary import in_squares
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.weights import Weights

RENAMES: dict[str, str | None] = {
    r"(?:vision_embedder|embed_vision)\.patch_ln([12])": r"v.patch_norm.\1",
    r"(?:vision_embedder|embed_vision)\.patch_dense": "v.patch_embd",
    r"(?:vision_embedder|embed_vision)\.pos_embedding": "v.position_embd.weight",
    r"(?:vision_embedder|embed_vision)\.pos_norm": "v.patch_norm.3",
    r"embed_vision\.(?:multimodal_embedder\.)?embedding_projection": "mm.input_projection",
}


@dataclass(frozen=True, eq=False)
class UnifiedEmbedding(nn.Module):
    """From a token's pixels straight to its embedding."""

    patch: nn.Sequential  # a norm, a product and a norm
    positions: Positions
    norm: nn.LayerNorm
    linear: nn.Linear
    eps: float

    def __call__(self, patches: Tensor, places: Tensor) -> Tensor:
        x = self.norm(self.patch(patches) + self.positions(places))
        return self.linear(rms_norm(x, eps=self.eps))


@register_encoder
class Gemma4Unified(Gemma4Encoder):
    projector_type = "gemma4uv"
    model_types = ("gemma4_unified",)
    renames = RENAMES

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        settings.choice("activation", "gelu")  # llama.cpp's converter names one, although nothing uses it
        n_values = 3 * (self.patch_size * self.merge) ** 2
        patch = nn.Sequential(
            weights.layer_norm("v.patch_norm.1", n_values, 1e-5),
            weights.linear("v.patch_embd", self.width, n_values),
            weights.layer_norm("v.patch_norm.2", self.width, 1e-5),
        )
        self.embedding = UnifiedEmbedding(
            patch,
            Positions(weights.take("v.position_embd.weight", 2, None, self.width)),
            weights.layer_norm("v.patch_norm.3", self.width, 1e-5),
            weights.linear("mm.input_projection", self.text_width, self.width),
            settings.positive("attention.layer_norm_epsilon"),
        )

    def forward(self, rgb: RGB) -> Work:
        patches, places = in_squares(self.pixels.patches(rgb, self.patch_size * self.merge), 1)
        return (yield from self.runner.rows(self.embedding, patches[:, 0], places[:, 0]))

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        keys = import_gemma4(config, processor)
        side = keys["patch_size"] * keys["projector.scale_factor"]
        for name in ("v.patch_norm.1.weight", "v.patch_norm.1.bias", "v.patch_embd.weight"):
            put_channels_first(weights, name, side, (3 * side**2,))
        table = weights.get("v.position_embd.weight")
        if table is not None and len(table.shape) == 3:
            n_places, n_axes, width = table.shape
            weights["v.position_embd.weight"] = table.rearranged(lambda t: t.swapaxes(0, 1), (n_axes, n_places, width))
        no_tower = dict.fromkeys(("feed_forward_length", "block_count", "attention.head_count"), 0)  # for llama.cpp
        width = section(config, "vision_config").count("mm_embed_dim", 3840)
        return keys | no_tower | {"embedding_length": width, "activation": "gelu"}
