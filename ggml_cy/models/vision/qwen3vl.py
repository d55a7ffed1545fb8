"""Qwen3-VL, its MoE and Qwen3.5: learned and rotary positions. Qwen3-VL also has DeepStack's mergers."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, get_rows
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import register_encoder
from ggml_cy.models.vision.importing import import_activation, rename_parts, section
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.qwen import KERNELS, ROPE_BASE, Merger, QwenEncoder, import_qwen, listed_layers
from ggml_cy.models.vision.rotary import grid_rotary, in_squares, ollama_keys, rope_positions
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.weights import Weights

RENAMES: dict[str, str | None] = {
    r"visual\.patch_embed\.proj": "v.patch_embd",
    r"visual\.pos_embed": "v.position_embd",
    r"visual\.blocks\.(\d+)\.norm([12])": r"v.blk.\1.ln\2",
    r"visual\.blocks\.(\d+)\.attn\.qkv": r"v.blk.\1.attn_qkv",
    r"visual\.blocks\.(\d+)\.attn\.proj": r"v.blk.\1.attn_out",
    r"visual\.blocks\.(\d+)\.mlp\.linear_fc1": r"v.blk.\1.ffn_up",
    r"visual\.blocks\.(\d+)\.mlp\.linear_fc2": r"v.blk.\1.ffn_down",
    r"visual\.merger\.norm": "v.post_ln",
    r"visual\.merger\.linear_fc1": "mm.0",
    r"visual\.merger\.linear_fc2": "mm.2",
    r"visual\.deepstack_merger_list\.(\d+)\.(?:linear_)?(norm|fc1|fc2)": r"v.deepstack_merger.\1.\2",
}


class PatchEmbedding(nn.Module):
    """A product, plus a square table of positions that is stretched over the picture."""

    def __init__(self, projection: nn.Linear, table: Tensor) -> None:
        self.projection = projection
        self.table = table

    def __call__(self, patches: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
        x = self.projection(patches)
        for corner in range(4):
            x = x + get_rows(self.table, corners[:, corner]) * shares[:, corner, None]
        return x

    def blend(self, places: NDArray[np.int32], grid: tuple[int, ...]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """For patches at these (row, column): the table's four nearest rows, and the share of each.

        This is bilinear resizing in which the corner patches fall on the corners of the table.
        """
        side = math.isqrt(len(self.table))
        exact = places * (side - 1) / np.maximum(np.array(grid) - 1, 1)  # (patches, 2)
        before = exact.astype(np.int32)
        neighbours = np.stack([before, np.minimum(before + 1, side - 1)], -1)  # (patches, axis, 2)
        nearness = np.stack([1 - (exact - before), exact - before], -1)

        corners = neighbours[:, 0, :, None] * side + neighbours[:, 1, None, :]
        shares = nearness[:, 0, :, None] * nearness[:, 1, None, :]
        return corners.reshape(-1, 4), shares.reshape(-1, 4).astype(np.float32)


@register_encoder
class Qwen3VL(QwenEncoder):
    projector_type = "qwen3vl_merger"
    model_types = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
    ollama_names = ("qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe")
    usual_areas = (256 * 256, 4096 * 4096)
    renames = RENAMES

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        parts = Parts(settings, weights)
        table = weights.take("v.position_embd.weight", None, self.width)
        if not len(table) or math.isqrt(len(table)) ** 2 != len(table):
            raise FormatError(f"{settings.source}: a table of {len(table)} positions is not a square")
        rotary = grid_rotary(settings, parts.head_size, ROPE_BASE)

        self.embedding = PatchEmbedding(self.read_patch_embedding(weights), table)
        self.blocks = [parts.block(layer, parts.layer_norm, rotary=rotary) for layer in range(parts.n_layers)]
        self.merger = self.read_merger(weights, parts.layer_norm("v.post_ln"), "mm.0", "mm.2")
        self.deepstack: dict[int, Merger] = {}  # by the block whose output it reads
        for layer, is_read in enumerate(settings.list_of("is_deepstack_layers", bool, [])[: parts.n_layers]):
            if is_read:
                name = f"v.deepstack.{layer}"
                norm = weights.layer_norm(f"{name}.norm", self.width * self.merge**2, parts.eps)
                self.deepstack[layer] = self.read_merger(weights, norm, f"{name}.fc1", f"{name}.fc2")

    def forward(self, grid: NDArray[np.float32]) -> Work:
        squares, places = in_squares(grid, self.merge)
        shape = (*squares.shape[:2], self.width)
        patches, places = squares.reshape(-1, squares.shape[-1]), places.reshape(-1, 2)
        positions = rope_positions(*places.T)
        x = yield from self.runner.rows(self.embedding, patches, *self.embedding.blend(places, grid.shape[:2]))

        deeper, start = [], 0
        for layer, merger in self.deepstack.items():
            x = yield from self.runner.blocks(self.blocks[start : layer + 1], x, positions)
            deeper.append((yield from self.runner.rows(merger, x.reshape(shape))))
            start = layer + 1
        x = yield from self.runner.blocks(self.blocks[start:], x, positions)
        tokens = yield from self.runner.rows(self.merger, x.reshape(shape))
        return np.stack([tokens, *deeper], axis=1)

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config", depth=27, hidden_size=1152, intermediate_size=4304, patch_size=16)
        keys = import_qwen(vision, processor, weights)
        has_deepstack = config.get("model_type", str).startswith("qwen3_vl")  # Qwen3.5's model ignores the key
        layers = listed_layers(vision, "deepstack_visual_indexes", [8, 16, 24]) if has_deepstack else []
        return keys | {
            "image_size": math.isqrt(vision.count("num_position_embeddings", 2304)) * keys["patch_size"],
            "activation": import_activation(vision, "hidden_act", "gelu_pytorch_tanh"),
            "is_deepstack_layers": _name_mergers_by_layer(weights, layers, keys["block_count"]),
        }

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        defaults = {
            "block_count": None,
            "embedding_length": None,
            "attention.head_count": 16,
            "attention.layer_norm_epsilon": 1e-6,
            "rope.freq_base": ROPE_BASE,
            "patch_size": 16,
            "spatial_merge_size": 2,
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
        }
        keys = ollama_keys(settings, defaults)
        changes = {
            r"^v\.patch_embed\.": "v.patch_embd.",
            r"^v\.pos_embed\.": "v.position_embd.",
            r"\.norm([12])\.": r".ln\1.",
            r"\.mlp\.linear_fc1\.": ".ffn_up.",
            r"\.mlp\.linear_fc2\.": ".ffn_down.",
            r"^v\.merger\.norm\.": "v.post_ln.",
            r"^v\.merger\.linear_fc1\.": "mm.0.",
            r"^v\.merger\.linear_fc2\.": "mm.2.",
            r"\.linear_fc": ".fc",
        }
        rename_parts(tensors, changes)

        both = tensors.get(KERNELS[0])  # (width * 3, frames, rows, columns), since GGUF has at most four axes
        if both is not None and both.ndim == 4 and len(both) % 3 == 0 and both.shape[1] == 2:
            for frame, name in enumerate(KERNELS):
                tensors[name] = both[:, frame].reshape(-1, 3, *both.shape[2:])
        layers = listed_layers(settings, "vision.deepstack_visual_indexes", [])
        n_layers = settings.count("vision.block_count")
        return keys | {
            "activation": "gelu",
            "image_min_pixels": settings.size("vision.shortest_edge", 0) or cls.usual_areas[0],
            "image_max_pixels": settings.size("vision.longest_edge", 0) or cls.usual_areas[1],
            "is_deepstack_layers": _name_mergers_by_layer(tensors, layers, n_layers),
        }


def _name_mergers_by_layer(tensors: dict[str, Any], layers: list[int], n_layers: int) -> NDArray[np.bool_]:
    """A checkpoint counts DeepStack's mergers, and an mmproj names their layers. Returns which layers have one."""
    for name in list(tensors):
        match = re.fullmatch(r"v\.deepstack_merger\.(\d{1,9})\.(.+)", name)
        if match and int(match[1]) < len(layers):
            layer, tensor = layers[int(match[1])], tensors.pop(name)
            if layer < n_layers:  # a merger of any later one never runs
                tensors[f"v.deepstack.{layer}.{match[2]}"] = tensor
    return np.isin(np.arange(min(n_layers, len(tensors))), layers)
