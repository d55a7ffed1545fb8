"""Tiny checkpoints of the families whose tower is SigLIP, and what transformers makes of pictures for them."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from families import multimodal
from oracles import need
from tiny_vision import IDEFICS_MARKERS, TOWER, marker_id, their_tokenizer, write_multimodal

GEMMA_MARKERS = ["<start_of_image>", "<end_of_image>", "<image_soft_token>"]
LFM_MARKERS = ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"]
LFM_MARKERS += [f"<|img_row_{row}_col_{column}|>" for row in range(1, 5) for column in range(1, 5)]
PIXELS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
BILINEAR = 2

# What Lfm2VlProcessor of transformers 5.27 chose with LFM's settings: for a picture's height and width, the rows and
# columns of tiles, and the rows and columns of patches of the thumbnail, or of the whole if it has no tiles.
LFM_SIZES = {
    (1, 1): (0, 0, (4, 4)),
    (1, 40): (0, 0, (2, 10)),
    (3, 300): (0, 0, (2, 80)),
    (1, 512): (0, 0, (2, 180)),
    (13, 9): (0, 0, (6, 4)),
    (20, 14): (0, 0, (4, 4)),
    (24, 59): (0, 0, (4, 12)),
    (35, 54): (0, 0, (6, 8)),
    (125, 14): (0, 0, (22, 2)),
    (46, 55): (2, 2, (6, 8)),
    (64, 128): (1, 2, (4, 10)),
    (39, 100): (1, 3, (4, 12)),
    (40, 151): (1, 4, (4, 14)),
    (185, 133): (2, 1, (8, 6)),
    (186, 37): (4, 1, (16, 2)),
}


class Checkpoint:
    """A folder, and transformers' model and processor for it."""

    def __init__(self, folder, theirs):
        self.folder, self.theirs = folder, theirs
        self.torch, self.transformers = need("torch"), need("transformers")
        self.processor = self.make_processor()
        self.tokenizer = self.processor.tokenizer

    def inputs(self, text, pictures):
        images = [need("PIL.Image").fromarray(rgb) for rgb in pictures]
        return dict(self.processor(text=text, images=[images], return_tensors="pt"))

    def text_and_rows(self, placeholder, rgb):
        """What a picture becomes: its tokens, spelled out, and its embeddings."""
        inputs = self.inputs(placeholder, [rgb])
        of_pixels = {key: value for key, value in inputs.items() if key.startswith(("pixel", "spatial"))}
        with self.torch.no_grad():
            rows = self.torch.cat(list(self.theirs.get_image_features(**of_pixels).pooler_output))
        return self.tokenizer.decode(inputs["input_ids"][0]), rows.reshape(-1, 1, rows.shape[-1]).numpy()

    def ids_and_logits(self, messages):
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
        inputs = self.inputs(text, [part["image"] for part in parts if part["type"] == "image"])
        with self.torch.no_grad():
            return inputs["input_ids"][0].tolist(), self.theirs(**inputs).logits[0, -1].numpy()


class Idefics(Checkpoint):
    def make_processor(self):
        images = self.transformers.Idefics3ImageProcessorPil.from_pretrained(self.folder)
        n_tokens = self.theirs.model.image_seq_len
        return self.transformers.Idefics3Processor(images, their_tokenizer(self.folder), image_seq_len=n_tokens)


class Gemma(Checkpoint):
    def make_processor(self):
        images = self.transformers.Gemma3ImageProcessorPil.from_pretrained(self.folder)
        named = dict(zip(("boi_token", "eoi_token", "image_token"), GEMMA_MARKERS, strict=True))
        n_tokens = self.theirs.config.mm_tokens_per_image
        return self.transformers.Gemma3Processor(images, their_tokenizer(self.folder, **named), None, n_tokens)


class LfmProcessor:
    """transformers' own needs torchvision. This replays the sizes that it chose, and resizes with Pillow."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, text, images, return_tensors):
        torch, parts = need("torch"), []
        for image in images[0]:
            n_rows, n_columns, small = LFM_SIZES[image.height, image.width]
            spelled = "<|image_start|>"
            for row, column in np.ndindex(n_rows, n_columns):
                stretched = np.asarray(image.resize((32 * n_columns, 32 * n_rows), BILINEAR))
                parts.append(stretched[32 * row : 32 * row + 32, 32 * column : 32 * column + 32])
                spelled += f"<|img_row_{row + 1}_col_{column + 1}|>" + "\0" * 16
            parts.append(np.asarray(image.resize((4 * small[1], 4 * small[0]), BILINEAR)))
            spelled += "<|img_thumbnail|>" * bool(n_rows) + "\0" * (small[0] * small[1] // 4) + "<|image_end|>"
            text = text.replace("<image>", spelled, 1)

        shapes = np.array([part.shape[:2] for part in parts]) // 4
        pixels = np.zeros((len(parts), shapes.prod(1).max(), 48), np.float32)
        for padded, part, (n_rows, n_columns) in zip(pixels, parts, shapes, strict=True):
            padded[: n_rows * n_columns] = part.reshape(n_rows, 4, n_columns, 4, 3).swapaxes(1, 2).reshape(-1, 48)
        return {
            "input_ids": self.tokenizer(text.replace("\0", "<image>"), return_tensors=return_tensors).input_ids,
            "pixel_values": torch.tensor(pixels) / 127.5 - 1,
            "spatial_shapes": torch.tensor(shapes),
            "pixel_attention_mask": torch.tensor(np.arange(pixels.shape[1]) < shapes.prod(1)[:, None]),
        }


class Lfm(Checkpoint):
    def make_processor(self):
        return LfmProcessor(their_tokenizer(self.folder))


ORACLES = {"idefics3": Idefics, "smolvlm": Idefics, "gemma3": Gemma, "lfm2_vl": Lfm}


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
        theirs = write_multimodal(folder, kind, options, self.markers, self.placeholder, self.processor)
        return ORACLES[self.kind](folder, theirs)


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
RECIPES = {"idefics3": IDEFICS, "smolvlm": replace(IDEFICS, kind="smolvlm"), "gemma 3": GEMMA, "lfm2-vl": LFM}


def use_published_names(folder):
    """As transformers 4 saved them, and as the converters of llama.cpp and Ollama want them."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name.replace("vision_tower.", "vision_tower.vision_model."): value for name, value in weights.items()}
    weights = {name: value for name, value in weights.items() if ".head." not in name}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
