"""Qwen2.5-VL: rotary positions alone, and attention within windows in all but a few blocks."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import register_encoder
from ggml_cy.models.vision.importing import import_activation, rename_parts, section
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.qwen import KERNELS, ROPE_BASE, QwenEncoder, import_qwen, listed_layers
from ggml_cy.models.vision.rotary import (
    CLIP_DEVIATION,
    CLIP_MEAN,
    grid_rotary,
    in_squares,
    ollama_keys,
    rope_positions,
)
from ggml_cy.models.vision.runner import Runner, Windows, Work
from ggml_cy.models.weights import Weights

WINDOW_SIZE = 112  # in pixels
FULL_LAYERS = [7, 15, 23, 31]

RENAMES: dict[str, str | None] = {
    r"visual\.patch_embed\.proj": "v.patch_embd",
    r"visual\.blocks\.(\d+)\.norm([12])": r"v.blk.\1.ln\2",
    r"visual\.blocks\.(\d+)\.attn\.qkv": r"v.blk.\1.attn_qkv",
    r"visual\.blocks\.(\d+)\.attn\.proj": r"v.blk.\1.attn_out",
    r"visual\.blocks\.(\d+)\.mlp\.(gate|up|down)_proj": r"v.blk.\1.ffn_\2",
    r"visual\.merger\.ln_q": "v.post_ln",
    r"visual\.merger\.mlp\.([02])": r"mm.\1",
}


@register_encoder
class Qwen25VL(QwenEncoder):
    projector_type = "qwen2.5vl_merger"
    model_types = ("qwen2_5_vl",)
    ollama_names = ("qwen25vl",)
    usual_areas = (56 * 56, 3584 * 3584)
    renames = RENAMES

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        parts = Parts(settings, weights)
        self.full_period = settings.count("n_wa_pattern")  # the last of each so many blocks sees the whole picture
        self.window_side = settings.count("window_size", WINDOW_SIZE) // (self.patch_size * self.merge)  # in tokens
        if not self.window_side:
            raise FormatError(f"{settings.source}: window_size is smaller than one token")
        rotary = grid_rotary(settings, parts.head_size, ROPE_BASE)

        self.embedding = self.read_patch_embedding(weights)
        self.blocks = [parts.block(layer, parts.rms_norm, rotary=rotary) for layer in range(parts.n_layers)]
        self.merger = self.read_merger(weights, parts.rms_norm("v.post_ln"), "mm.0", "mm.2")

    def forward(self, grid: NDArray[np.float32]) -> Work:
        squares, places = in_squares(grid, self.merge)
        order, windows = self._windows(places)
        positions = rope_positions(*places[order].reshape(-1, 2).T)

        x = yield from self.runner.rows(self.embedding, squares[order].reshape(-1, squares.shape[-1]))
        x = yield from self.runner.blocks(self.blocks, x, positions, windows)
        tokens = yield from self.runner.rows(self.merger, x.reshape(len(order), -1, self.width))
        return tokens[np.argsort(order)]

    def _windows(self, places: NDArray[np.int32]) -> tuple[NDArray[np.intp], Windows]:
        """An order of the squares in which each window is a range of patches, so that attention needs no mask."""
        rows, columns = (places[:, 0] // (self.merge * self.window_side)).T
        numbers = rows * (columns.max() + 1) + columns
        order = np.argsort(numbers, kind="stable")

        of_patches = np.repeat(numbers[order], self.merge**2)
        firsts = np.searchsorted(of_patches, of_patches, "left").astype(np.int32)
        lasts = np.searchsorted(of_patches, of_patches, "right").astype(np.int32) - 1
        windowed = [block for number, block in enumerate(self.blocks, 1) if number % self.full_period]
        return order, Windows(firsts, lasts, windowed)

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config", depth=32, hidden_size=3584, intermediate_size=3420, patch_size=14)
        keys = import_qwen(vision, processor, weights)
        _split_projections(weights, config.source)
        return keys | {
            "image_size": 560,  # llama.cpp wants one, although pictures have any size
            "activation": import_activation(vision, "hidden_act", "silu"),
            "window_size": vision.count("window_size", WINDOW_SIZE),
            "n_wa_pattern": _full_period(vision, "fullatt_block_indexes", keys["block_count"]),
        }

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        defaults = {
            "block_count": 32,
            "embedding_length": 1280,
            "attention.head_count": 16,
            "attention.layer_norm_epsilon": 1e-6,
            "rope.freq_base": ROPE_BASE,
            "patch_size": 14,
            "spatial_merge_size": 2,
            "window_size": WINDOW_SIZE,
            "image_mean": list(CLIP_MEAN),
            "image_std": list(CLIP_DEVIATION),
        }
        keys = ollama_keys(settings, defaults)
        changes = {
            r"^v\.patch_embd_0\.weight": KERNELS[0],
            r"^v\.patch_embd_1\.weight": KERNELS[1],
            r"^v\.merger\.ln_q\.": "v.post_ln.",
            r"^v\.merger\.mlp\.": "mm.",
        }
        rename_parts(tensors, changes)
        n_layers = settings.size("vision.block_count", 0) or 32
        return keys | {
            "activation": "silu",
            "n_wa_pattern": _full_period(settings, "vision.fullatt_block_indexes", n_layers),
        }


def _full_period(settings: Settings, key: str, n_layers: int) -> int:
    """An mmproj can only say that every so many blocks see the whole picture."""
    layers = sorted(layer for layer in listed_layers(settings, key, FULL_LAYERS) if layer < n_layers)
    period = min(layers, default=n_layers) + 1
    expected = range(period - 1, n_layers, period)
    if len(layers) != len(expected) or layers != list(expected):
        raise UnsupportedError(f"{settings.source}: {settings.prefix}{key} must be evenly spaced, got {layers!r:.60}")
    return period


def _split_projections(weights: dict[str, Weight], source: object) -> None:
    """llama.cpp takes this family's Q, K and V apart."""
    for name in [name for name in weights if ".attn_qkv." in name]:
        fused = weights.pop(name)
        if not fused.shape or fused.shape[0] % 3:
            raise FormatError(f"{source}: {name} has shape {fused.shape}, which is not three equal parts")
        n_rows = fused.shape[0] // 3
        for number, role in enumerate("qkv"):
            pick = operator.itemgetter(slice(number * n_rows, (number + 1) * n_rows))
            weights[name.replace("qkv", role)] = fused.rearranged(pick, (n_rows, *fused.shape[1:]))
