"""Idefics3, SmolVLM and granite-docling: square tiles of a picture, and then the whole of it in one more."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder, register_encoder
from ggml_cy.models.vision.importing import import_pixels, section
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.pixels import RGB, Size, merged
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.vision.siglip import Siglip, import_siglip, siglip_renames, tokens_per_side
from ggml_cy.models.weights import Weights

AROUND = "<fake_token_around_image>"
LONGEST_SIDE = 4096  # transformers' bound, whatever the settings say


class Projector(nn.Module):
    """From (squares, patches, width) to (squares, text width)."""

    def __init__(self, norm: nn.LayerNorm, linear: nn.Linear) -> None:
        self.norm, self.linear = norm, linear

    def __call__(self, squares: Tensor) -> Tensor:
        return self.linear(self.norm(squares).reshape(len(squares), -1))


def _with_long_side(size: Size, long_side: int, is_even: bool) -> Size:
    """The short side is rounded down, and then up to an even number if need be."""
    height, width = size
    aspect = width / height
    short_side = int(long_side / aspect) if width >= height else int(long_side * aspect)
    if is_even:
        short_side += short_side % 2
    short_side = max(short_side, 1)
    return (short_side, long_side) if width >= height else (long_side, short_side)


def _longest_edge(processor: Settings, key: str, default: int) -> int:
    return section(processor, key).count("longest_edge") if key in processor else default


@register_encoder
class Idefics3(VisionEncoder):
    projector_type = "idefics3"
    model_types = ("idefics3", "smolvlm")
    placeholder = "<image>"
    usual_resampling = "lanczos"
    renames = siglip_renames("vision_model") | {r"connector\.modality_projection\.proj": "mm.model.fc"}

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        self.tile_size = settings.count("image_size")
        self.long_side = settings.count("preproc_image_size", 4 * self.tile_size)
        self.is_tiled = settings.get("image_splitting", bool, True)
        self.merge = settings.count("projector.scale_factor")
        self.tile_tokens = tokens_per_side(settings, self.merge) ** 2

        parts = Parts(settings, weights)
        self.tower = Siglip(parts, self.tile_tokens * self.merge**2)
        linear = weights.linear("mm.model.fc", self.text_width, self.width * self.merge**2)
        self.projector = Projector(parts.layer_norm("v.post_ln"), linear)

    def _encode_tile(self, cut: Callable[[], RGB]) -> Work:
        patches = self.pixels.patches(cut(), self.patch_size)
        grid = yield from self.tower.run(self.runner, patches, self.tower.position_table())
        return (yield from self.runner.rows(self.projector, merged(grid, self.merge)))

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        side = self.tile_size
        scaled, (n_rows, n_columns) = self._choose_size(rgb.shape[:2], max_tokens)

        @functools.cache
        def stretched() -> RGB:
            return self.pixels.resized(self.pixels.resized(rgb, scaled), (n_rows * side, n_columns * side))

        def tile(row: int, column: int) -> RGB:
            return stretched()[row * side : (row + 1) * side, column * side : (column + 1) * side]

        def piece(cut: Callable[[], RGB]) -> Piece:
            return Piece(self.tile_tokens, "<image>", functools.partial(self._encode_tile, cut))

        layout: Layout = []
        gap = ""
        if n_rows * n_columns > 1:
            for row in range(n_rows):
                for column in range(n_columns):
                    gap = "\n" if row and not column else ""
                    layout.append(f"{gap}{AROUND}<row_{row + 1}_col_{column + 1}>")
                    layout.append(piece(functools.partial(tile, row, column)))
            gap = "\n\n"
        whole = piece(lambda: self.pixels.resized(stretched(), (side, side)))
        return [*layout, f"{gap}{AROUND}<global-img>", whole, AROUND]

    def _choose_size(self, size: Size, max_tokens: int | None) -> tuple[Size, Size]:
        """The size that the picture is first scaled to, and its rows and columns of tiles.

        To keep within `max_tokens`, the long side gets one tile fewer at a time.
        """
        long_side = self.long_side
        while True:
            scaled = _with_long_side(size, long_side, is_even=True)
            if max(scaled) > LONGEST_SIDE:
                scaled = _with_long_side(scaled, LONGEST_SIDE, is_even=False)
            n_rows, n_columns = self._grid(scaled) if self.is_tiled else (1, 1)
            if max_tokens is None or n_rows * n_columns == 1:
                return scaled, (n_rows, n_columns)
            if (n_rows * n_columns + 1) * self.tile_tokens <= max_tokens:
                return scaled, (n_rows, n_columns)
            long_side = (math.ceil(min(long_side, LONGEST_SIDE) / self.tile_size) - 1) * self.tile_size
            long_side = max(long_side, self.tile_size // 2 * 2)

    def _grid(self, size: Size) -> Size:
        """The long side is stretched to whole tiles, the short one in proportion, and then that to whole tiles too."""
        long_side = math.ceil(max(size) / self.tile_size) * self.tile_size
        height, width = _with_long_side(size, long_side, is_even=False)
        return math.ceil(height / self.tile_size), math.ceil(width / self.tile_size)

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config", hidden_size=1152, num_attention_heads=16, patch_size=32)
        keys = import_siglip(vision) | import_pixels(processor, cls.usual_resampling)
        keys |= {
            "image_size": vision.count("image_size", 224),
            "projection_dim": section(config, "text_config").count("hidden_size", 4096),
            "projector.scale_factor": config.count("scale_factor", 2),
            "preproc_image_size": _longest_edge(processor, "size", 4 * 364),
            "image_splitting": processor.get("do_image_splitting", bool, True),
        }
        if _longest_edge(processor, "max_image_size", 364) != keys["image_size"]:
            raise FormatError(f"{processor.source}: max_image_size should be the tower's, {keys['image_size']}")
        tile_tokens = (keys["image_size"] // keys["patch_size"] // keys["projector.scale_factor"]) ** 2
        if processor.count("image_seq_len", tile_tokens) != tile_tokens:
            raise FormatError(f"{processor.source}: image_seq_len should be {tile_tokens}, the tokens of one tile")
        return keys
