"""From a picture to patches, with the arithmetic of transformers' image processors."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy.media.extras import import_extra

RGB = NDArray[np.uint8]  # (height, width, 3)
Size = tuple[int, int]  # (height, width)

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of Pillow's numbers


@dataclass(frozen=True, eq=False)
class Pixels:
    """How a model wants its pictures resized and normalized."""

    resampling: str
    mean: NDArray[np.float32]  # for each channel, of values from 0 to 1
    deviation: NDArray[np.float32]

    @classmethod
    def read(cls, settings: Settings, usual_resampling: str) -> "Pixels":
        mean, deviation = (np.array(settings.list_of(key, float), np.float32) for key in ("image_mean", "image_std"))
        if not (len(mean) == len(deviation) == 3 and np.isfinite([mean, deviation]).all() and deviation.all()):
            raise FormatError(
                f"{settings.source}: image_mean and image_std should be three numbers each, the last not 0"
            )
        return cls(settings.choice("image_resize_algo", usual_resampling, *FILTERS), mean, deviation)

    def resized(self, rgb: RGB, size: Size) -> RGB:
        if rgb.shape[:2] == size:
            return rgb
        image = import_extra("PIL.Image", "vision").fromarray(rgb)
        return np.asarray(image.resize((size[1], size[0]), FILTERS.index(self.resampling)))

    def patches(self, rgb: RGB, patch_size: int) -> NDArray[np.float32]:
        """Normalized, as (rows, columns, values). A patch's values go by channel, row and column, as a kernel's do.

        Pixels that are left over at the right and the bottom are dropped, as a convolution drops them.
        """
        n_rows, n_columns = rgb.shape[0] // patch_size, rgb.shape[1] // patch_size
        whole = rgb[: n_rows * patch_size, : n_columns * patch_size]
        cut = whole.reshape(n_rows, patch_size, n_columns, patch_size, 3).transpose(0, 2, 4, 1, 3)
        values = cut.astype(np.float32, order="C")
        values /= np.float32(255)
        values -= self.mean[:, None, None]
        values /= self.deviation[:, None, None]
        return values.reshape(n_rows, n_columns, -1)


def size_within_area(size: Size, multiple: int, least: int, most: int, rounded: Size | None = None) -> Size:
    """Qwen's rule: the nearest multiples or, if their area is out of bounds, the same proportions at that bound.

    `rounded` stands in for the nearest multiples.
    """
    height, width = size
    if rounded is None:
        rounded = round(height / multiple) * multiple, round(width / multiple) * multiple
    if math.prod(rounded) > most:
        shrink = math.sqrt(height * width / most)
        rows, columns = (max(1, math.floor(side / shrink / multiple)) for side in size)
    elif math.prod(rounded) < least:
        growth = math.sqrt(least / (height * width))
        rows, columns = (math.ceil(side * growth / multiple) for side in size)
    else:
        return rounded
    return rows * multiple, columns * multiple


def size_within_tokens(size: Size, multiple: int, max_tokens: int) -> Size:
    """The same proportions in at most that many squares of `multiple` pixels a side. A thin picture is squeezed."""
    shrink = math.sqrt(math.prod(size) / max_tokens)
    rows, columns = (min(max(1, math.floor(side / shrink)), max_tokens) for side in size)
    return rows * multiple, columns * multiple


def merged(grid: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """From (rows, columns, width) to (squares, side * side, width). Both squares and their patches go by rows."""
    n_rows, n_columns, width = grid.shape
    squares = grid.reshape(n_rows // side, side, n_columns // side, side, width).swapaxes(1, 2)
    return squares.reshape(-1, side * side, width)
