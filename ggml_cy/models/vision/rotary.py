"""What the towers with rotary positions share. They take a whole picture of any size, with no tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Context, Tensor, rope
from ggml_cy.models.vision.importing import section
from ggml_cy.models.vision.pixels import Size, merged

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_DEVIATION = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True, eq=False)
class GridRotary(nn.Module):
    """Turns the first half of a head's pairs by one coordinate of the patch, and the second half by the other.

    `pairing` says which elements make a pair: those in the same place of the head's "halves", "adjacent" ones, or
    those in the same place of neighbouring "quarters". The result is always in halves, as the order of a head's
    elements changes no product of a query and a key.
    """

    periods: Tensor  # for each pair, the distance in patches that turns it by one radian
    pairing: str = "halves"

    def __call__(self, x: Tensor, positions: Tensor) -> Tensor:
        n_pairs = len(self.periods)
        if self.pairing == "adjacent":
            x = x.reshape(-1, n_pairs, 2).swapaxes(1, 2).reshape(x.shape)
        elif self.pairing == "quarters":
            x = x.reshape(-1, 2, 2, n_pairs // 2).swapaxes(1, 2).reshape(x.shape)
        sections = (n_pairs // 2, n_pairs // 2, 0, 0)
        return rope(x, positions, pairing="halves", freq_base=1.0, freq_factors=self.periods, sections=sections)


def grid_rotary(
    settings: Settings, head_size: int, usual_base: float, pairing: str = "halves", *, is_staggered: bool = False
) -> GridRotary:
    """Both coordinates get the even ones of a head's usual frequencies. If staggered, the second gets the odd ones."""
    if head_size % 4:
        raise FormatError(f"{settings.source}: heads of size {head_size} cannot turn by both rows and columns")
    periods = settings.positive("rope.freq_base", usual_base) ** (np.arange(0, head_size, 2) / head_size)
    even, odd = periods[0::2], periods[1::2]
    return GridRotary(Context().tensor(np.concatenate([even, odd if is_staggered else even])), pairing)


def rope_positions(first: NDArray[np.int32], second: NDArray[np.int32]) -> NDArray[np.int32]:
    """For `GridRotary`, from each patch's two coordinates. `rope` always takes four."""
    return np.stack([first, second, first, second])


def in_squares(grid: NDArray[np.float32], side: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Lists the patches of a (rows, columns, values) grid square by square, as they will be merged into tokens.

    It gives (squares, side * side, values), and the row and the column of each patch as (squares, side * side, 2).
    """
    places: Any = np.indices(grid.shape[:2], np.int32).transpose(1, 2, 0)
    return merged(grid, side), merged(places, side).astype(np.int32)


def size_that_fills(size: Size, multiple: int, n_tokens: int) -> Size:
    """Scales up or down to the area of that many tokens, and rounds down. A side never gets shorter than one token."""
    factor = math.sqrt(n_tokens * multiple**2 / math.prod(size))
    n_rows, n_columns = (min(max(math.floor(factor * side / multiple), 1), n_tokens) for side in size)
    return n_rows * multiple, n_columns * multiple


def import_rope_base(vision: Settings, usual_base: float) -> dict[str, Any]:
    """From `vision_config`. llama.cpp ignores the key, and always uses the usual base."""
    vision.require("rope_scaling")
    parameters = section(vision, "rope_parameters")
    parameters.require("rope_type", "axial", "default")
    parameters.require("partial_rotary_factor", 1.0)
    return {"rope.freq_base": parameters.positive("rope_theta", vision.positive("rope_theta", usual_base))}


def ollama_keys(settings: Settings, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of Ollama's settings that an mmproj has under the same name. It leaves some out, or writes 0 for them."""
    settings.require("vision.num_channels", 0, 3)
    keys: dict[str, Any] = {"projection_dim": settings.count("embedding_length")}
    for key, default in defaults.items():
        value = settings.raw(f"vision.{key}")
        is_unset = value is None or (isinstance(value, int | float | np.ndarray) and not np.any(value))
        keys[key] = default if is_unset else value
    return keys
