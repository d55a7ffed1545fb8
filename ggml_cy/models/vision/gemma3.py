"""Gemma 3: a picture is stretched to one square, and its patches are pooled to a fixed number of tokens."""

import functools
import math
from typing import Any

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder, register_encoder
from ggml_cy.models.vision.importing import import_pixels, rename_parts, section
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.pixels import RGB, merged
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.vision.siglip import Siglip, import_ollamas_siglip, import_siglip, siglip_renames, tokens_per_side
from ggml_cy.models.weights import Weights

USUAL_TOKENS = 256


class Projector(nn.Module):
    """From (squares, patches, width) to (squares, text width)."""

    def __init__(self, tower_norm: nn.LayerNorm, norm: nn.RMSNorm, linear: nn.Linear) -> None:
        self.tower_norm, self.norm, self.linear = tower_norm, norm, linear

    def __call__(self, squares: Tensor) -> Tensor:
        pooled = self.tower_norm(squares).mean(1)
        return self.linear(self.norm(pooled))


def _pooling(keys: dict[str, Any], n_tokens: int, source: object) -> int:
    """The side of the squares of patches that give that many tokens."""
    n_patches, side = keys["image_size"] // keys["patch_size"], math.isqrt(n_tokens)
    if side * side != n_tokens or n_patches % side:
        raise FormatError(f"{source}: a side of {n_patches} patches cannot be pooled to {n_tokens} tokens a picture")
    return n_patches // side


@register_encoder
class Gemma3(VisionEncoder):
    projector_type = "gemma3"
    model_types = ("gemma3",)
    ollama_names = ("gemma3",)
    placeholder = "<start_of_image>"
    usual_resampling = "bilinear"
    renames = siglip_renames(r"vision_tower(?:\.vision_model)?") | {
        r"multi_modal_projector\.mm_input_projection_weight": "mm.input_projection.weight",
        r"multi_modal_projector\.mm_soft_emb_norm": "mm.soft_emb_norm",
    }

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        self.image_size = settings.count("image_size")
        self.pooling = settings.count("projector.scale_factor", 4)
        self.n_tokens = tokens_per_side(settings, self.pooling) ** 2

        parts = Parts(settings, weights)
        self.tower = Siglip(parts, self.n_tokens * self.pooling**2)
        linear = nn.Linear(weights.take("mm.input_projection.weight", self.width, self.text_width).T)
        self.projector = Projector(parts.layer_norm("v.post_ln"), parts.rms_norm("mm.soft_emb_norm"), linear)

    def _encode_picture(self, rgb: RGB) -> Work:
        square = self.pixels.resized(rgb, (self.image_size, self.image_size))
        patches = self.pixels.patches(square, self.patch_size)
        grid = yield from self.tower.run(self.runner, patches, self.tower.position_table())
        return (yield from self.runner.rows(self.projector, merged(grid, self.pooling)))

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        encode = functools.partial(self._encode_picture, rgb)
        piece = Piece(self.n_tokens, "<image_soft_token>", encode, is_two_way=True)
        return ["\n\n<start_of_image>", piece, "<end_of_image>\n\n"]

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config")
        keys = import_siglip(vision) | import_pixels(processor, cls.usual_resampling)
        keys["image_size"] = vision.count("image_size", 224)
        keys["projection_dim"] = section(config, "text_config").count("hidden_size", 2304)
        n_tokens = config.count("mm_tokens_per_image", USUAL_TOKENS)
        keys["projector.scale_factor"] = _pooling(keys, n_tokens, config.source)

        processor.require("do_pan_and_scan", False)
        processor.require("image_seq_length", n_tokens)
        processor.require("size", keys["image_size"], dict.fromkeys(("height", "width"), keys["image_size"]))
        if norm := weights.get("mm.soft_emb_norm.weight"):  # the checkpoint applies it as 1 + weight
            weights["mm.soft_emb_norm.weight"] = norm.rearranged(lambda values: values + np.float32(1), norm.shape)
        return keys

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        keys = import_ollamas_siglip(settings, tensors)
        rename_parts(tensors, {r"^mm\.mm_": "mm."})
        keys["image_size"] = settings.count("vision.image_size")
        n_tokens = settings.size("mm.tokens_per_image", 0) or USUAL_TOKENS
        return keys | {"projector.scale_factor": _pooling(keys, n_tokens, settings.source)}
