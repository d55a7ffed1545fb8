"""Tiny checkpoints of the families whose tower is SigLIP, and what transformers makes of pictures for them."""

from dataclasses import dataclass, replace

import safetensors.numpy
from families import multimodal
from tiny_vision import IDEFICS_MARKERS, TOWER, marker_id, write_multimodal

GEMMA_MARKERS = ["<start_of_image>", "<end_of_image>", "<image_soft_token>"]
LFM_MARKERS = ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"]
LFM_MARKERS += [f"<|img_row_{row}_col_{column}|>" for row in range(1, 5) for column in range(1, 5)]
PIXELS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@dataclass(frozen=True)
class Recipe:
    kind: str
    text: str
    tower: dict
    options: dict
    processor: dict
    markers: list
    placeholder: str = "<image>"

    def changed(self, tower=(), options=(), processor=()):
        changes = {"tower": tower, "options": options, "processor": processor}
        return replace(self, **{name: getattr(self, name) | dict(more) for name, more in changes.items()})

    def write(self, folder):
        kind, options = multimodal(self.kind, self.text, TOWER | self.tower, **self.options)
        return write_multimodal(folder, kind, options, self.markers, self.placeholder, self.processor)


IDEFICS = Recipe(
    "idefics3",
    "llama 3",
    {"image_size": 16, "patch_size": 4},
    {"image_token_id": marker_id(IDEFICS_MARKERS, "<image>"), "scale_factor": 2, "pad_token_id": 0},
    PIXELS | {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": 16}},
    IDEFICS_MARKERS,
)
GEMMA = Recipe(
    "gemma3",
    "gemma 3",
    {"image_size": 48, "patch_size": 4},
    {
        "mm_tokens_per_image": 9,
        "boi_token_index": marker_id(GEMMA_MARKERS, "<start_of_image>"),
        "eoi_token_index": marker_id(GEMMA_MARKERS, "<end_of_image>"),
        "image_token_index": marker_id(GEMMA_MARKERS, "<image_soft_token>"),
    },
    PIXELS | {"size": {"height": 48, "width": 48}, "image_seq_length": 9},
    GEMMA_MARKERS,
    "<start_of_image>",
)
LFM = Recipe(
    "lfm2_vl",
    "lfm2",
    {"patch_size": 4, "num_patches": 36, "num_hidden_layers": 3},
    {"image_token_id": marker_id(LFM_MARKERS, "<image>"), "projector_hidden_size": 40},
    PIXELS | {"tile_size": 32, "encoder_patch_size": 4, "min_image_tokens": 4, "max_image_tokens": 16, "max_tiles": 4},
    LFM_MARKERS,
)


def use_published_names(folder):
    """As transformers 4 saved them, and as the converters of llama.cpp and Ollama want them."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name.replace("vision_tower.", "vision_tower.vision_model."): value for name, value in weights.items()}
    weights = {name: value for name, value in weights.items() if ".head." not in name}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
