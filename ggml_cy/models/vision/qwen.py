"""What the encoders of Qwen2.5-VL and Qwen3-VL share: sizes, the kernel over two frames, and the merger."""

import abc
import functools
import math
import operator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, ShapeError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, cast, gelu_erf
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder
from ggml_cy.models.vision.importing import import_pixels, section
from ggml_cy.models.vision.pixels import RGB, Size, size_within_area
from ggml_cy.models.vision.rotary import CLIP_DEVIATION, CLIP_MEAN, import_rope_base, size_that_fills
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.weights import Weights

# The checkpoints allow 13 to 17 million pixels, and attention's work grows with the square of that: a phone's photo
# would take 25 times as much as at this bound. A screen of 1920x1200, or an A4 page at 150 dpi, is within it.
USUAL_MOST_PIXELS = 2_400_000
MOST_ASPECT = 200  # transformers refuses a narrower picture too
ROPE_BASE = 10000.0
KERNELS = ("v.patch_embd.weight", "v.patch_embd.weight.1")  # for the first and the second frame


class Merger(nn.Module):
    """From (squares, patches, width) to (squares, text width). The norm is of each patch, or of a whole square."""

    def __init__(self, norm: nn.LayerNorm | nn.RMSNorm, mlp: nn.MLP) -> None:
        self.norm = norm
        self.mlp = mlp

    def __call__(self, squares: Tensor) -> Tensor:
        normed = self.norm(squares.reshape(-1, len(self.norm.weight)))
        return self.mlp(normed.reshape(len(squares), -1))


class QwenEncoder(VisionEncoder):
    """A picture is one piece, with a token for each square of patches."""

    placeholder = "<|image_pad|>"  # the template writes the markers around it
    usual_resampling = "bicubic"
    usual_areas: ClassVar[tuple[int, int]]  # the least and the most pixels, which llama.cpp's files do not store

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        self.merge = settings.count("spatial_merge_size", 2)
        self.least_pixels = settings.size("image_min_pixels", self.usual_areas[0])
        self.most_pixels = settings.count("image_max_pixels", self.usual_areas[1])

    @abc.abstractmethod
    def forward(self, grid: NDArray[np.float32]) -> Work:
        """From patches of shape (rows, columns, values) to the rows of the tokens."""

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        size = self._choose_size((rgb.shape[0], rgb.shape[1]), max_tokens)
        n_rows, n_columns = (side // (self.patch_size * self.merge) for side in size)
        encode = functools.partial(self._encode_at, rgb, size)
        return [Piece(n_rows * n_columns, self.placeholder, encode, grid=(n_rows, n_columns))]

    def _encode_at(self, rgb: RGB, size: Size) -> Work:
        return (yield from self.forward(self.pixels.patches(self.pixels.resized(rgb, size), self.patch_size)))

    def _choose_size(self, size: Size, max_tokens: int | None) -> Size:
        if max(size) > MOST_ASPECT * min(size):
            raise ShapeError(
                f"the picture is {size[1]}x{size[0]}, but for this model one side may be at most {MOST_ASPECT} times "
                "the other"
            )
        side = self.patch_size * self.merge
        bound = max(USUAL_MOST_PIXELS, self.least_pixels) if max_tokens is None else max_tokens * side**2
        most = min(self.most_pixels, bound)
        chosen = size_within_area(size, side, max(min(self.least_pixels, most), 1), most)
        if max_tokens is not None and math.prod(chosen) > bound:  # a side was rounded up
            return size_that_fills(size, side, max_tokens)
        return chosen

    def read_patch_embedding(self, weights: Weights) -> nn.Linear:
        """A picture is shown as two equal frames, so their kernels can be summed."""
        shape = (self.width, 3, self.patch_size, self.patch_size)
        first, second = (cast(weights.take(name, *shape), "f32") for name in KERNELS)
        return nn.Linear((first + second).reshape(self.width, -1), weights.optional("v.patch_embd.bias", self.width))

    def read_merger(self, weights: Weights, norm: nn.LayerNorm | nn.RMSNorm, first: str, second: str) -> Merger:
        square_width = self.width * self.merge**2
        up = weights.linear(first, square_width, square_width)
        down = weights.linear(second, self.text_width, square_width)
        return Merger(norm, nn.MLP(up, down, gelu_erf))


# ---- Checkpoints


def import_qwen(vision: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
    """The settings that both families have. `vision` is `vision_config`, with its defaults."""
    vision.require("in_channels", 3)
    vision.require("temporal_patch_size", 2)
    patch_size, merge = vision.count("patch_size"), vision.count("spatial_merge_size", 2)
    processor.require("temporal_patch_size", 2)
    processor.require("patch_size", patch_size)
    processor.require("merge_size", merge)
    _split_frames(weights, vision.source)

    size = section(processor, "size")  # whose edges are really areas
    least = size.size("shortest_edge", size.size("min_pixels", 56 * 56))
    most = size.count("longest_edge", size.count("max_pixels", 1280 * 28 * 28))
    return {
        "projection_dim": vision.count("out_hidden_size", 3584),
        "patch_size": patch_size,
        "embedding_length": vision.count("hidden_size"),
        "feed_forward_length": vision.count("intermediate_size"),
        "block_count": vision.count("depth"),
        "attention.head_count": vision.count("num_heads", 16),
        "attention.layer_norm_epsilon": 1e-6,
        "spatial_merge_size": merge,
        "image_min_pixels": processor.size("min_pixels", least),
        "image_max_pixels": processor.count("max_pixels", most),
        **import_rope_base(vision, ROPE_BASE),
        **import_pixels(processor, QwenEncoder.usual_resampling, CLIP_MEAN, CLIP_DEVIATION),
    }


def _split_frames(weights: dict[str, Weight], source: object) -> None:
    both = weights.get(KERNELS[0])
    if both is None or len(both.shape) != 5 or both.shape[2] != 2:
        raise FormatError(f"{source}: patch_embed.proj.weight should have the shape (width, 3, 2, patch, patch)")
    for frame, name in enumerate(KERNELS):
        pick = operator.itemgetter((slice(None), slice(None), frame))
        weights[name] = both.rearranged(pick, both.shape[:2] + both.shape[3:])


def listed_layers(settings: Settings, key: str, default: list[int]) -> list[int]:
    layers = settings.list_of(key, int, default)
    if len(set(layers)) < len(layers) or min(layers, default=0) < 0:
        raise FormatError(f"{settings.source}: {settings.prefix}{key} should list different layers, got {layers!r:.60}")
    return layers
