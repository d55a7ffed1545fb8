"""SigLIP's tower, which Idefics3, Gemma 3 and LFM2-VL share."""

from typing import Any

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.models.vision.importing import import_activation, rename_parts
from ggml_cy.models.vision.parts import Parts
from ggml_cy.models.vision.runner import Rows, Runner, Work
from ggml_cy.models.weights import Weights
from ggml_cy.nn import Linear, Module

OLLAMA_NAMES = {
    r"\.(patch|position)_embedding\.": r".\1_embd.",
    r"\.post_layernorm\.": ".post_ln.",
    r"\.layer_norm([12])\.": r".ln\1.",
    r"\.attn_output\.": ".attn_out.",
    r"\.mlp\.fc1\.": ".ffn_up.",
    r"\.mlp\.fc2\.": ".ffn_down.",
}


class PatchEmbedding(Module):
    def __init__(self, projection: Linear) -> None:
        self.projection = projection

    def __call__(self, patches: Tensor, positions: Tensor) -> Tensor:
        return self.projection(patches) + positions


def _check_biases(weights: Weights) -> None:
    for name in weights.unused:
        bias = name.replace(".weight", ".bias")
        if name.startswith("v.") and name != "v.position_embd.weight" and bias not in weights:
            raise FormatError(f"{weights.source} has no tensor {bias}")


class Siglip(Module):
    """Learned positions and plain blocks. The last norm is left to the projector, so that the two share a slice."""

    def __init__(self, parts: Parts, n_positions: int | None) -> None:
        _check_biases(parts.weights)
        self.embedding = PatchEmbedding(parts.patch_embedding())
        self.positions = parts.weights.take("v.position_embd.weight", n_positions, parts.width)
        self.blocks = [parts.block(layer, parts.layer_norm) for layer in range(parts.n_layers)]

    def position_table(self) -> Rows:
        return self.positions.numpy().astype("float32", copy=False)

    def run(self, runner: Runner, patches: Rows, positions: Rows) -> Work:
        """From (rows, columns, values) to (rows, columns, width). `positions` has a row for each patch."""
        n_rows, n_columns, n_values = patches.shape
        x = yield from runner.rows(self.embedding, patches.reshape(-1, n_values), positions)
        x = yield from runner.blocks(self.blocks, x)
        return x.reshape(n_rows, n_columns, -1)


def tokens_per_side(settings: Settings, merge: int) -> int:
    """Of a square picture of the model's size, when squares of `merge` patches a side become one token."""
    n_patches = settings.count("image_size") // settings.count("patch_size")
    if not n_patches or n_patches % merge:
        raise FormatError(f"{settings.source}: a side of {n_patches} patches cannot be merged by {merge}")
    return n_patches // merge


def siglip_renames(tower: str) -> dict[str, str | None]:
    """`tower` is the pattern of its name in the checkpoint."""
    layer = rf"{tower}\.encoder\.layers\.(\d+)"
    return {
        rf"{tower}\.embeddings\.patch_embedding": "v.patch_embd",
        rf"{tower}\.embeddings\.position_embedding": "v.position_embd",
        rf"{layer}\.layer_norm([12])": r"v.blk.\1.ln\2",
        rf"{layer}\.self_attn\.(q|k|v|out)_proj": r"v.blk.\1.attn_\2",
        rf"{layer}\.mlp\.fc1": r"v.blk.\1.ffn_up",
        rf"{layer}\.mlp\.fc2": r"v.blk.\1.ffn_down",
        rf"{tower}\.post_layernorm": "v.post_ln",
        rf"{tower}\.head\..*": None,  # it pools for classification, and no language model reads it
    }


def import_ollamas_siglip(settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The keys that Ollama and llama.cpp name alike, and the tower's tensors under llama.cpp's names."""
    settings.require("vision.num_channels", 3)
    rename_parts(tensors, OLLAMA_NAMES)
    keys: dict[str, Any] = {
        key: settings.count(f"vision.{key}")
        for key in ("patch_size", "embedding_length", "block_count", "attention.head_count")
    }
    return keys | {
        "projection_dim": settings.count("embedding_length"),
        "attention.layer_norm_epsilon": settings.positive("vision.attention.layer_norm_epsilon", 1e-6),
        "activation": "gelu",
        "image_mean": settings.list_of("vision.image_mean", float, [0.5] * 3),
        "image_std": settings.list_of("vision.image_std", float, [0.5] * 3),
    }


def import_siglip(vision: Settings) -> dict[str, Any]:
    """From `vision_config`. The defaults are those of SigLIP's base size."""
    vision.require("num_channels", 3)
    return {
        "patch_size": vision.count("patch_size", 16),
        "embedding_length": vision.count("hidden_size", 768),
        "feed_forward_length": vision.count("intermediate_size", 3072),
        "block_count": vision.count("num_hidden_layers", 12),
        "attention.head_count": vision.count("num_attention_heads", 12),
        "attention.layer_norm_epsilon": vision.positive("layer_norm_eps", 1e-6),
        "activation": import_activation(vision, "hidden_act", "gelu_pytorch_tanh"),
    }
