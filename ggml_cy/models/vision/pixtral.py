"""Mistral 3 and Pixtral: rotary positions alone, and a marker after each row of tokens."""

import functools
import math
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.checkpoint import Weight, read_weights, regrouped
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder, register_encoder
from ggml_cy.models.vision.importing import import_activation, import_pixels, rename_parts, section
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.pixels import RGB, Size
from ggml_cy.models.vision.rotary import (
    CLIP_DEVIATION,
    CLIP_MEAN,
    grid_rotary,
    import_rope_base,
    in_squares,
    ollama_keys,
    rope_positions,
)
from ggml_cy.models.vision.runner import Rows, Runner, Work
from ggml_cy.models.weights import Weights

BREAK, END = "[IMG_BREAK]", "[IMG_END]"
BREAK_EMBEDDING = "v.token_embd.img_break"  # llama.cpp's copy of the text model's row for BREAK
ROPE_BASE = 10000.0

RENAMES: dict[str, str | None] = {
    r"vision_tower\.patch_conv": "v.patch_embd",
    r"vision_tower\.ln_pre": "v.pre_ln",
    r"vision_tower\.transformer\.layers\.(\d+)\.attention_norm": r"v.blk.\1.ln1",
    r"vision_tower\.transformer\.layers\.(\d+)\.attention\.([qkv])_proj": r"v.blk.\1.attn_\2",
    r"vision_tower\.transformer\.layers\.(\d+)\.attention\.o_proj": r"v.blk.\1.attn_out",
    r"vision_tower\.transformer\.layers\.(\d+)\.ffn_norm": r"v.blk.\1.ln2",
    r"vision_tower\.transformer\.layers\.(\d+)\.feed_forward\.(gate|up|down)_proj": r"v.blk.\1.ffn_\2",
    r"multi_modal_projector\.norm": "mm.input_norm",
    r"multi_modal_projector\.patch_merger\.merging_layer": "mm.patch_merger",
    r"multi_modal_projector\.linear_([12])": r"mm.\1",
}


class Merger(nn.Module):
    """From (squares, patches, width) to (squares, width). Its product takes a square channel by channel."""

    def __init__(self, norm: nn.RMSNorm, linear: nn.Linear) -> None:
        self.norm = norm
        self.linear = linear

    def __call__(self, squares: Tensor) -> Tensor:
        return self.linear(self.norm(squares).swapaxes(1, 2).reshape(len(squares), -1))


class SharedWork:
    """One encoding for several pieces. Any of them may drive it, and another goes on where that one was dropped."""

    def __init__(self, start: Callable[[], Work]) -> None:
        self._start = start
        self._work: Work | None = None
        self._rows: Rows | None = None

    def part(self, start: int, stop: int) -> Work:
        while self._rows is None:
            work, self._work = self._work or self._start(), None  # one that raises is not kept
            try:
                next(work)
            except StopIteration as done:
                self._rows = done.value
            else:
                self._work = work
                yield
        return self._rows[start:stop]


@register_encoder
class Pixtral(VisionEncoder):
    projector_type = "pixtral"
    model_types = ("mistral3",)
    ollama_names = ("mistral3",)
    placeholder = "[IMG]"
    usual_resampling = "bicubic"
    renames = RENAMES

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        parts = Parts(settings, weights)
        self.merge = settings.size("spatial_merge_size", 0) or 1
        self.long_side = settings.count("preproc_image_size", settings.count("image_size"))
        pairing = settings.choice("rope.pairing", "adjacent", "halves")
        rotary = grid_rotary(settings, parts.head_size, ROPE_BASE, pairing, is_staggered=True)
        weights.drop(re.escape(BREAK_EMBEDDING))

        self.embedding = nn.Sequential(parts.patch_embedding(), parts.rms_norm("v.pre_ln"))
        self.blocks = [parts.block(layer, parts.rms_norm, rotary=rotary) for layer in range(parts.n_layers)]
        self.merger: Merger | None = None  # Pixtral 12B has none
        if self.merge > 1 or "mm.patch_merger.weight" in weights:
            eps = settings.positive("projector.layer_norm_epsilon", parts.eps)
            linear = weights.linear("mm.patch_merger", self.width, self.width * self.merge**2)
            self.merger = Merger(weights.rms_norm("mm.input_norm", self.width, eps), linear)
        self.projector = nn.MLP(
            weights.linear("mm.1", self.text_width, self.width),
            weights.linear("mm.2", self.text_width, self.text_width),
            parts.activation("projector.activation", "gelu_erf"),
        )

    def forward(self, rgb: RGB, size: Size) -> Work:
        grid = self.pixels.patches(self.pixels.resized(rgb, size), self.patch_size)
        squares, places = in_squares(grid, self.merge)
        x = yield from self.runner.rows(self.embedding, squares.reshape(-1, squares.shape[-1]))
        x = yield from self.runner.blocks(self.blocks, x, rope_positions(*places.reshape(-1, 2).T))
        if self.merger is not None:
            x = yield from self.runner.rows(self.merger, x.reshape(len(squares), -1, self.width))
        return (yield from self.runner.rows(self.projector, x))

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        n_rows, n_columns = self._choose_grid((rgb.shape[0], rgb.shape[1]), max_tokens)
        side = self.patch_size * self.merge
        whole = SharedWork(functools.partial(self.forward, rgb, (n_rows * side, n_columns * side)))
        layout: Layout = []
        for row in range(n_rows):
            encode = functools.partial(whole.part, row * n_columns, (row + 1) * n_columns)
            layout += [Piece(n_columns, self.placeholder, encode), END if row == n_rows - 1 else BREAK]
        return layout

    def _choose_grid(self, size: Size, max_tokens: int | None) -> Size:
        """The rows and columns of tokens. To keep within `max_tokens`, the long side gets one fewer at a time."""
        side, long_side = self.patch_size * self.merge, self.long_side
        while True:
            shrink = max(max(size) / long_side, 1)
            n_rows, n_columns = (max(math.ceil(math.floor(length / shrink) / side), 1) for length in size)
            if max_tokens is None or n_rows * n_columns <= max_tokens:
                return n_rows, n_columns
            long_side = (max(n_rows, n_columns) - 1) * side

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config")
        if "vision_config" not in config:  # transformers then has Mistral Small's, whose sizes are not Pixtral's
            vision = section(config, "vision_config", patch_size=14, image_size=1540)
        width, n_heads = vision.count("hidden_size", 1024), vision.count("num_attention_heads", 16)
        patch_size, merge = vision.count("patch_size", 16), config.count("spatial_merge_size", 2)
        n_layers = vision.count("num_hidden_layers", 24)
        vision.require("model_type", "pixtral")
        vision.require("num_channels", 3)
        config.require("vision_feature_layer", -1, n_layers)
        processor.require("patch_size", patch_size, {"height": patch_size, "width": patch_size})
        processor.require("spatial_merge_size", merge)
        for key, token in {"image_token": cls.placeholder, "image_break_token": BREAK, "image_end_token": END}.items():
            processor.require(key, token)
        size = section(processor, "size")
        size.require("height")  # a size is given by its longest edge alone

        for name, weight in weights.items():  # a head's pairs become adjacent, as Llama's do
            if re.search(r"\.attn_[qk]\.", name):
                weights[name] = regrouped(weight, (n_heads, 2, -1, 1), f"{config.source}: {name}")
        weights |= _break_embedding(Path(str(config.source)).parent)

        text = section(config, "text_config")
        has_small_eps = "text_config" in config and text.get("model_type", str, "mistral") != "ministral3"
        return {
            "projection_dim": text.count("hidden_size", 4096 if "text_config" in config else 5120),
            "image_size": vision.count("image_size", 1024),
            "preproc_image_size": size.count("longest_edge", 1024),
            "patch_size": patch_size,
            "embedding_length": width,
            "feed_forward_length": vision.count("intermediate_size", 4096),
            "block_count": n_layers,
            "attention.head_count": n_heads,
            "attention.layer_norm_epsilon": 1e-5,
            "activation": import_activation(vision, "hidden_act", "gelu"),
            "spatial_merge_size": merge,
            "projector.activation": import_activation(config, "projector_hidden_act", "gelu"),
            "projector.layer_norm_epsilon": text.positive("rms_norm_eps", 1e-6 if has_small_eps else 1e-5),
            **import_rope_base(vision, ROPE_BASE),
            **import_pixels(processor, cls.usual_resampling, CLIP_MEAN, CLIP_DEVIATION),
        }

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        defaults = {
            "block_count": 24,
            "embedding_length": 1024,
            "attention.head_count": 16,
            "attention.layer_norm_epsilon": 1e-5,
            "rope.freq_base": ROPE_BASE,
            "image_size": 1540,
            "patch_size": 14,
            "image_mean": list(CLIP_MEAN),
            "image_std": list(CLIP_DEVIATION),
        }
        changes = {
            r"^v\.patch_conv\.": "v.patch_embd.",
            r"^v\.encoder_norm\.": "v.pre_ln.",
            r"\.attn_norm\.": ".ln1.",
            r"\.attn_output\.": ".attn_out.",
            r"\.ffn_norm\.": ".ln2.",
            r"^mm\.norm\.": "mm.input_norm.",
            r"^mm\.patch_merger\.merging_layer\.": "mm.patch_merger.",
            r"^mm\.linear_": "mm.",
        }
        rename_parts(tensors, changes)
        return ollama_keys(settings, defaults) | {
            "activation": "silu",
            "rope.pairing": "halves",  # it leaves the rows of Q and K in the checkpoint's order
            "spatial_merge_size": settings.size("spatial_merge_size", 0) or 2,
        }


def _break_embedding(folder: Path) -> dict[str, Weight]:
    """Only llama.cpp reads it, so a checkpoint that does not show it is no worse for us."""
    added = Settings.read(folder / "tokenizer.json", optional=True).list_of("added_tokens", dict, [])
    ids = [Settings(token, folder).size("id") for token in added if token.get("content") == BREAK]
    tables = [weight for name, weight in read_weights(folder).items() if name.endswith("embed_tokens.weight")]
    if not (ids and tables):
        return {}
    row = ids[0]
    for part in tables[0].parts or tables[:1]:  # a large table is never read whole
        if len(part.shape) == 2 and row < part.shape[0]:
            return {BREAK_EMBEDDING: part.rearranged(operator.itemgetter(row), part.shape[1:])}
        row -= math.prod(part.shape[:1])
    raise FormatError(f"{folder}: the text model has no embedding for {BREAK}")
