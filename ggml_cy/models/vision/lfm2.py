"""LFM2-VL: a small picture keeps its proportions, and a large one is cut into tiles and followed by a thumbnail."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder, register_encoder
from ggml_cy.models.vision.importing import import_activation, import_pixels, rename_parts, section
from ggml_cy.models.vision.parts import Layer, Parts
from ggml_cy.models.vision.pixels import RGB, Size, merged, size_within_area, size_within_tokens
from ggml_cy.models.vision.runner import Rows, Runner, Work
from ggml_cy.models.vision.siglip import Siglip, import_ollamas_siglip, import_siglip, siglip_renames
from ggml_cy.models.weights import Weights

PROJECTOR_EPS = 1e-5
MOST_TILES = 1024  # in a file's settings, which bounds the search for a grid


class Projector(nn.Module):
    """From (squares, patches, width) to (squares, text width)."""

    def __init__(self, tower_norm: nn.LayerNorm, norm: Layer, mlp: nn.MLP) -> None:
        self.tower_norm, self.norm, self.mlp = tower_norm, norm, mlp

    def __call__(self, squares: Tensor) -> Tensor:
        joined = self.tower_norm(squares).reshape(len(squares), -1)
        return self.mlp(self.norm(joined))


def _resizing_matrix(new: int, old: int) -> Rows:
    """Linear interpolation with antialiasing: a triangle about each new centre, which widens when it shrinks."""
    scale = old / new
    distances = (np.arange(new)[:, None] + 0.5) * scale - (np.arange(old) + 0.5)
    shares = np.maximum(0, 1 - np.abs(distances) / max(scale, 1))
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)


def _import_sizes(given: Settings, square_size: int) -> dict[str, Any]:
    """Ollama keeps the image processor's names. `square_size` is the side in pixels of what becomes one token."""
    keys = {
        "image_size": 256,  # llama.cpp wants one, though pictures have any size
        "image_min_pixels": given.count("min_image_tokens", 64) * square_size**2,
        "image_max_pixels": given.count("max_image_tokens", 256) * square_size**2,
        "preproc_min_tiles": given.count("min_tiles", 2),
        "preproc_max_tiles": given.count("max_tiles", 10),
        "preproc_tile_size": given.count("tile_size", 512),
        "preproc_max_pixels_tolerance": given.positive("max_pixels_tolerance", 2.0),
        "use_thumbnail": given.get("use_thumbnail", bool, True),
    }
    given.require("use_image_special_tokens", True)
    if not given.get("do_image_splitting", bool, True):
        keys |= {"preproc_min_tiles": 1, "preproc_max_tiles": 1}
    return keys


@register_encoder
class Lfm2(VisionEncoder):
    projector_type = "lfm2"
    model_types = ("lfm2_vl",)
    ollama_names = ("lfm2",)
    placeholder = "<image>"
    usual_resampling = "bilinear"
    renames = siglip_renames(r"vision_tower(?:\.vision_model)?") | {
        r"multi_modal_projector\.layer_norm": "mm.input_norm",
        r"multi_modal_projector\.linear_([12])": r"mm.\1",
    }

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        self.merge = settings.count("projector.scale_factor", 2)
        self.square_size = self.patch_size * self.merge  # the side in pixels of what becomes one token
        self.least_area = settings.count("image_min_pixels", 64 * self.square_size**2)
        self.most_area = settings.count("image_max_pixels", 256 * self.square_size**2)
        self.tolerance = settings.positive("preproc_max_pixels_tolerance", 2.0)
        self.min_tiles = settings.count("preproc_min_tiles", 2)
        self.max_tiles = settings.count("preproc_max_tiles", 10)
        self.tile_size = settings.count("preproc_tile_size", 512)
        self.has_thumbnail = settings.get("use_thumbnail", bool, True)
        if self.tile_size % self.square_size or not self.min_tiles <= self.max_tiles <= MOST_TILES:
            raise FormatError(
                f"{settings.source}: there cannot be from {self.min_tiles} to {self.max_tiles} tiles of "
                f"{self.tile_size} pixels, with {self.square_size} to a token"
            )

        parts = Parts(settings, weights)
        # For a model that reads the last block but one, llama.cpp counts one block fewer, but writes them all.
        weights.drop(rf"v\.blk\.{parts.n_layers}\.")
        self.tower = Siglip(parts, None)
        self.table_side = math.isqrt(len(self.tower.positions))
        if self.table_side**2 != len(self.tower.positions):
            raise FormatError(f"{settings.source}: {len(self.tower.positions)} learned positions are not a square")

        joined_width = self.width * self.merge**2
        norm: Layer = nn.Sequential()
        if "mm.input_norm.weight" in weights:
            norm = weights.layer_norm("mm.input_norm", joined_width, PROJECTOR_EPS)
        up = weights.linear("mm.1", None, joined_width)
        down = weights.linear("mm.2", self.text_width, len(up.weight))
        mlp = nn.MLP(up, down, parts.activation("projector.activation", "gelu_erf"))
        self.projector = Projector(parts.layer_norm("v.post_ln"), norm, mlp)

    def _encode_part(self, cut: Callable[[], RGB]) -> Work:
        patches = self.pixels.patches(cut(), self.patch_size)
        grid = yield from self.tower.run(self.runner, patches, self._positions(*patches.shape[:2]))
        return (yield from self.runner.rows(self.projector, merged(grid, self.merge)))

    def _positions(self, n_rows: int, n_columns: int) -> Rows:
        """The square table, resized to the patches of a picture."""
        side = self.table_side
        table = self.tower.position_table().reshape(side, side * self.width)
        by_row = np.einsum("ij,jk->ik", _resizing_matrix(n_rows, side), table).reshape(n_rows, side, self.width)
        return np.einsum("ij,rjk->rik", _resizing_matrix(n_columns, side), by_row).reshape(-1, self.width)

    # ---- Layout

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        size, side = rgb.shape[:2], self.tile_size
        small = self._small_size(size, max_tokens)
        whole = self._piece(small, lambda: self.pixels.resized(rgb, small))
        n_rows, n_columns = self._grid(size, max_tokens, whole.n_tokens if self.has_thumbnail else 0)
        if n_rows * n_columns == 0:
            return ["<|image_start|>", whole, "<|image_end|>"]

        @functools.cache
        def stretched() -> RGB:
            return self.pixels.resized(rgb, (n_rows * side, n_columns * side))

        def tile(row: int, column: int) -> RGB:
            return stretched()[row * side : (row + 1) * side, column * side : (column + 1) * side]

        layout: Layout = ["<|image_start|>"]
        if n_rows * n_columns == 1:
            return [*layout, self._piece((side, side), stretched), "<|image_end|>"]
        for row in range(n_rows):
            for column in range(n_columns):
                layout.append(f"<|img_row_{row + 1}_col_{column + 1}|>")
                layout.append(self._piece((side, side), functools.partial(tile, row, column)))
        if self.has_thumbnail:
            layout += ["<|img_thumbnail|>", whole]
        return [*layout, "<|image_end|>"]

    def _n_tokens(self, size: Size) -> int:
        return math.prod(size) // self.square_size**2

    def _piece(self, size: Size, cut: Callable[[], RGB]) -> Piece:
        return Piece(self._n_tokens(size), "<image>", functools.partial(self._encode_part, cut))

    def _rounded(self, size: Size, least: int) -> Size:
        height, width = (max(least, round(side / self.square_size) * self.square_size) for side in size)
        return height, width

    def _small_size(self, size: Size, max_tokens: int | None) -> Size:
        """Of a picture that is not cut, or of the thumbnail."""
        rounded = self._rounded(size, self.square_size)
        small = size_within_area(size, self.square_size, self.least_area, self.most_area, rounded)
        if max_tokens is not None and self._n_tokens(small) > max_tokens:
            return size_within_tokens(size, self.square_size, max_tokens)
        return small

    def _grid(self, size: Size, max_tokens: int | None, thumbnail_tokens: int) -> Size:
        """The rows and columns of tiles, or (0, 0) if the picture is not cut."""
        max_tiles = self.max_tiles
        if max_tokens is not None:
            max_tiles = min(max_tiles, (max_tokens - thumbnail_tokens) // self._n_tokens((self.tile_size,) * 2))
        is_large = math.prod(self._rounded(size, self.patch_size)) > self.most_area * self.tolerance
        if not is_large or max_tiles < max(self.min_tiles, 2):
            return 0, 0

        # The nearest proportions win. Of equal ones, the larger grid does, if the picture is over half of its area.
        height, width = size
        best, least_error = (1, 1), math.inf
        for n_tiles in range(self.min_tiles, max_tiles + 1):
            fills_half = height * width > n_tiles * self.tile_size**2 / 2
            for n_columns in range(1, n_tiles + 1):
                n_rows, left_over = divmod(n_tiles, n_columns)
                error = abs(width / height - n_columns / n_rows)
                if not left_over and (error < least_error or (error == least_error and fills_half)):
                    best, least_error = (n_rows, n_columns), error
        return best

    # ---- Other files

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        keys = import_siglip(section(config, "vision_config")) | import_pixels(processor, cls.usual_resampling)
        patch_size, merge = keys["patch_size"], config.count("downsample_factor", 2)
        keys |= _import_sizes(processor, patch_size * merge)
        keys |= {
            "projection_dim": section(config, "text_config").count("hidden_size", 2560),
            "projector.scale_factor": merge,
            "projector.activation": import_activation(config, "projector_hidden_act", "gelu"),
        }
        if f"v.blk.{keys['block_count']}.ln1.weight" in weights:
            raise FormatError(f"{config.source}: the checkpoint has more blocks than vision_config.num_hidden_layers")
        processor.require("encoder_patch_size", patch_size)
        processor.require("downsample_factor", merge)
        for key, name in {"projector_use_layernorm": "mm.input_norm.weight", "projector_bias": "mm.1.bias"}.items():
            if config.get(key, bool, True) != (name in weights):
                raise FormatError(f"{config.source}: {key} does not agree with the checkpoint's tensors")

        kernel = weights.get("v.patch_embd.weight")
        if kernel and kernel.shape[1:] == (3 * patch_size**2,):  # a matrix, whose inputs have their channels last
            weights["v.patch_embd.weight"] = kernel.rearranged(
                lambda values: values.reshape(-1, patch_size, patch_size, 3).transpose(0, 3, 1, 2),
                (kernel.shape[0], 3, patch_size, patch_size),
            )
        return keys

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        keys = import_ollamas_siglip(settings, tensors)
        rename_parts(tensors, {r"^mm\.layer_norm\.": "mm.input_norm."})
        vision = Settings(settings.values, settings.source, f"{settings.prefix}vision.")
        merge = vision.count("projector.scale_factor", 2)
        return keys | _import_sizes(vision, keys["patch_size"] * merge) | {"projector.scale_factor": merge}
