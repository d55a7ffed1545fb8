"""Gemma 4: a picture is scaled to a budget of tokens, and the tower's patches are averaged in squares."""

import abc
import functools
import math
import re
from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import LARGEST_FLOAT, Settings
from ggml_cy._core import Tensor, clip, get_rows, mean, rms_norm
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.encoder import Layout, Piece, VisionEncoder, register_encoder
from ggml_cy.models.vision.importing import import_activation, import_pixels, section
from ggml_cy.models.vision.parts import Layer, Parts
from ggml_cy.models.vision.pixels import RGB, Size
from ggml_cy.models.vision.rotary import (
    GridRotary,
    grid_rotary,
    import_rope_base,
    in_squares,
    ollama_keys,
    rope_positions,
    size_that_fills,
)
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.weights import Weights

BUDGETS = (70, 140, 280, 560, 1120)  # of tokens, that it was trained with
USUAL_BUDGET = 280
MOST_MERGE = 16  # no tensor shows it, and a damaged file could ask for a picture that fills the memory
ROPE_BASE = 100.0
BOUNDS = ("input_min", "input_max", "output_min", "output_max")

LAYER = r"vision_tower\.encoder\.layers\.(\d+)"
LINEAR = r"(?:\.linear|(\.\w+_(?:min|max)))"  # the product itself, or one of its bounds
RENAMES: dict[str, str | None] = {
    r"vision_tower\.patch_embedder\.input_proj": "v.patch_embd",
    r"vision_tower\.patch_embedder\.position_embedding_table": "v.position_embd.weight",
    rf"{LAYER}\.input_layernorm": r"v.blk.\1.ln1",
    rf"{LAYER}\.self_attn\.([qkv])_proj{LINEAR}": r"v.blk.\1.attn_\2\3",
    rf"{LAYER}\.self_attn\.([qk])_norm": r"v.blk.\1.attn_\2_norm",
    rf"{LAYER}\.self_attn\.o_proj{LINEAR}": r"v.blk.\1.attn_out\2",
    rf"{LAYER}\.post_attention_layernorm": r"v.blk.\1.attn_post_norm",
    rf"{LAYER}\.pre_feedforward_layernorm": r"v.blk.\1.ln2",
    rf"{LAYER}\.mlp\.(gate|up|down)_proj{LINEAR}": r"v.blk.\1.ffn_\2\3",
    rf"{LAYER}\.post_feedforward_layernorm": r"v.blk.\1.ffn_post_norm",
    r"vision_tower\.std_(bias|scale)": r"v.std_\1",
    r"embed_vision\.embedding_projection": "mm.input_projection",
}


@dataclass(frozen=True, eq=False)
class ClippedLinear(nn.Module):
    """Keeps its input and its output within the ranges that the model was trained for."""

    linear: nn.Linear
    input_min: Tensor
    input_max: Tensor
    output_min: Tensor
    output_max: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        y = self.linear(clip(x, self.input_min, self.input_max))
        return clip(y, self.output_min, self.output_max)


@dataclass(frozen=True, eq=False)
class NormedValues(nn.Module):
    """V's projection, and then a norm without weights of each head."""

    projection: Layer
    head_size: int
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(self.projection(x).reshape(len(x), -1, self.head_size), eps=self.eps)


@dataclass(frozen=True, eq=False)
class Positions(nn.Module):
    """A table for columns, and one for rows. `places` has the row and the column of each patch."""

    tables: Tensor

    def __call__(self, places: Tensor) -> Tensor:
        return get_rows(self.tables[0], places[:, 1]) + get_rows(self.tables[1], places[:, 0])


@dataclass(frozen=True, eq=False)
class PatchEmbedding(nn.Module):
    projection: nn.Linear
    positions: Positions

    def __call__(self, patches: Tensor, places: Tensor) -> Tensor:
        return self.projection(2 * patches - 1) + self.positions(places)


@dataclass(frozen=True, eq=False)
class Projector(nn.Module):
    """From (squares, patches, width) to (squares, text width). The larger sizes standardize each channel."""

    shift: Tensor | None
    scale: Tensor | None
    linear: Layer
    eps: float

    def __call__(self, squares: Tensor) -> Tensor:
        x = mean(squares, 1) * math.sqrt(squares.shape[-1])
        if self.shift is not None and self.scale is not None:
            x = (x - self.shift) * self.scale
        return self.linear(rms_norm(x, eps=self.eps))


class Gemma4Encoder(VisionEncoder):
    """The layout, which the unified sizes share: one piece between two markers."""

    placeholder = "<|image|>"
    usual_resampling = "bicubic"

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        self.merge = settings.count("projector.scale_factor", 3)
        if self.merge > MOST_MERGE:
            raise FormatError(f"{settings.source}: projector.scale_factor is {self.merge}, over {MOST_MERGE}")
        self.budget = settings.count("image_tokens", USUAL_BUDGET)

    @abc.abstractmethod
    def forward(self, rgb: RGB) -> Work:
        """From a picture whose sides are whole tokens to their rows."""

    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        budget = self.budget
        if max_tokens is not None:
            budget = max((one for one in (*BUDGETS, self.budget) if one <= max_tokens), default=max_tokens)
        side = self.patch_size * self.merge
        size = size_that_fills((rgb.shape[0], rgb.shape[1]), side, budget)
        encode = functools.partial(self._encode_at, rgb, size)
        # The text model says in which layers the tokens really see both ways. In E2B and E4B it is none.
        piece = Piece(math.prod(size) // side**2, self.placeholder, encode, is_two_way=True)
        return ["<|image>", piece, "<image|>"]

    def _encode_at(self, rgb: RGB, size: Size) -> Work:
        return (yield from self.forward(self.pixels.resized(rgb, size)))


@register_encoder
class Gemma4(Gemma4Encoder):
    projector_type = "gemma4v"
    model_types = ("gemma4",)
    ollama_names = ("gemma4",)
    renames = RENAMES

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        super().__init__(settings, weights, runner)
        parts = Parts(settings, weights)
        positions = Positions(weights.take("v.position_embd.weight", 2, None, self.width))
        rotary = grid_rotary(settings, parts.head_size, ROPE_BASE, "quarters")

        self.embedding = PatchEmbedding(parts.patch_embedding(), positions)
        self.blocks = [_read_block(parts, f"v.blk.{layer}", rotary) for layer in range(parts.n_layers)]
        shift = weights.optional("v.std_bias", self.width)
        scale = None if shift is None else weights.take("v.std_scale", self.width)
        linear = _read_linear(weights, "mm.input_projection", self.text_width, self.width)
        self.projector = Projector(shift, scale, linear, parts.eps)

    def forward(self, rgb: RGB) -> Work:
        squares, places = in_squares(self.pixels.patches(rgb, self.patch_size), self.merge)
        places = places.reshape(-1, 2)
        rows, columns = places.T
        x = yield from self.runner.rows(self.embedding, squares.reshape(len(places), -1), places)
        x = yield from self.runner.blocks(self.blocks, x, rope_positions(columns, rows))
        return (yield from self.runner.rows(self.projector, x.reshape(len(squares), -1, self.width)))

    @classmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        vision = section(config, "vision_config", num_key_value_heads=12, head_dim=64)
        width, n_heads = vision.count("hidden_size", 768), vision.count("num_attention_heads", 12)
        vision.require("num_key_value_heads", n_heads)
        vision.require("head_dim", width / n_heads)
        keys = import_gemma4(config, processor)

        side = keys["patch_size"]
        put_channels_first(weights, "v.patch_embd.weight", side, (3, side, side))
        _keep_if_used(weights, vision, "standardize", r"v\.std_")
        _keep_if_used(weights, vision, "use_clipped_linears", r".*_(min|max)$")
        for name, weight in weights.items():
            if name.endswith(BOUNDS) and math.prod(weight.shape) == 1:  # a side that has no bound has infinity
                weights[name] = weight.rearranged(lambda bound: bound.clip(-LARGEST_FLOAT, LARGEST_FLOAT), (1,))
        return keys | {
            "embedding_length": width,
            "feed_forward_length": vision.count("intermediate_size", 3072),
            "block_count": vision.count("num_hidden_layers", 16),
            "attention.head_count": n_heads,
            "activation": import_activation(vision, "hidden_activation", "gelu_pytorch_tanh"),
            **import_rope_base(vision, ROPE_BASE),
        }

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        defaults = {
            "block_count": 16,
            "embedding_length": 768,
            "attention.head_count": 12,
            "attention.layer_norm_epsilon": 1e-6,
            "patch_size": 16,
            "projector.scale_factor": 3,
            "image_mean": [0.0] * 3,
            "image_std": [1.0] * 3,
        }
        return ollama_keys(settings, defaults) | {"activation": "gelu"}


# ---- Layers from an mmproj's names


def _read_linear(weights: Weights, name: str, n_outputs: int | None, n_inputs: int) -> nn.Linear | ClippedLinear:
    linear = weights.linear(name, n_outputs, n_inputs)
    if f"{name}.{BOUNDS[0]}" not in weights:
        return linear
    return ClippedLinear(linear, *(weights.take_padded(f"{name}.{bound}", 1) for bound in BOUNDS))


def _read_block(parts: Parts, name: str, rotary: GridRotary) -> nn.SandwichBlock:
    weights, width, head_size = parts.weights, parts.width, parts.head_size
    q, k, v, out = (_read_linear(weights, f"{name}.attn_{role}", width, width) for role in ("q", "k", "v", "out"))
    attention = nn.Attention(
        [q, k, NormedValues(v, head_size, parts.eps)],
        out,
        n_heads=parts.n_heads,
        n_kv_heads=parts.n_heads,
        head_size=head_size,
        q_norm=weights.rms_norm(f"{name}.attn_q_norm", head_size, parts.eps),
        k_norm=weights.rms_norm(f"{name}.attn_k_norm", head_size, parts.eps),
        rotary=rotary,
        scale=1.0,
    )

    gate = _read_linear(weights, f"{name}.ffn_gate", None, width)
    hidden_width = len((gate.linear if isinstance(gate, ClippedLinear) else gate).weight)
    up = _read_linear(weights, f"{name}.ffn_up", hidden_width, width)
    down = _read_linear(weights, f"{name}.ffn_down", width, hidden_width)
    return nn.SandwichBlock(
        parts.rms_norm(f"{name}.ln1"),
        attention,
        parts.rms_norm(f"{name}.attn_post_norm"),
        parts.rms_norm(f"{name}.ln2"),
        nn.GatedMLP(gate, up, down, parts.activation(default="gelu")),
        parts.rms_norm(f"{name}.ffn_post_norm"),
    )


# ---- Checkpoints


def import_gemma4(config: Settings, processor: Settings) -> dict[str, Any]:
    vision, text = section(config, "vision_config"), section(config, "text_config")
    patch_size, merge = vision.count("patch_size", 16), vision.count("pooling_kernel_size", 3)
    processor.require("patch_size", patch_size)
    processor.require("pooling_kernel_size", merge)
    processor.require("max_soft_tokens", *BUDGETS)
    unnormalized = Settings({"do_normalize": False, **processor.values}, processor.source)
    return {
        "projection_dim": text.count("hidden_size", 2304),
        "image_size": 224,  # llama.cpp wants one, although pictures have any size
        "patch_size": patch_size,
        "attention.layer_norm_epsilon": vision.positive("rms_norm_eps", 1e-6),
        "projector.scale_factor": merge,
        "image_tokens": processor.count("max_soft_tokens", USUAL_BUDGET),
        **import_pixels(unnormalized, Gemma4Encoder.usual_resampling, (0.0,) * 3, (1.0,) * 3),
    }


def put_channels_first(weights: dict[str, Weight], name: str, side: int, shape: tuple[int, ...]) -> None:
    """The last axis counts a patch's rows, columns and channels. It becomes `shape`."""
    weight = weights.get(name)
    if weight is not None and weight.shape[-1:] == (3 * side**2,):
        weights[name] = weight.rearranged(
            lambda values: values.reshape(-1, side**2, 3).swapaxes(1, 2), weight.shape[:-1] + shape
        )


def _keep_if_used(weights: dict[str, Weight], vision: Settings, flag: str, pattern: str) -> None:
    """In an mmproj, the tensors stand for the flag that turns them on."""
    names = [name for name in weights if re.match(pattern, name)]
    if not vision.get(flag, bool, False):
        for name in names:
            del weights[name]
    elif not names:
        raise FormatError(f"{vision.source} sets {flag}, but the checkpoint has no tensors for that")
