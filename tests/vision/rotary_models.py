"""Small random checkpoints of the families whose towers have rotary positions, and what transformers makes of them."""

import contextlib
import copy
import json

import families
import numpy as np
from oracles import need
from tiny_vision import TOWER, marker_id, picture, question, write_multimodal


def changed(values, changes):
    """A copy, in which nested dicts are merged."""
    result = copy.deepcopy(values)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict) and key != "size"
        result[key] = changed(result[key], value) if is_nested else value
    return result


class Checkpoint:
    """`kind` and `options` are as `families.multimodal` gives them, and `settings` are the image processor's."""

    def __init__(self, folder, kind, options, settings):
        ids = {key: marker_id(self.markers, marker) for key, marker in zip(self.id_keys, self.markers, strict=False)}
        self.folder, self.settings = folder, settings
        self.theirs = write_multimodal(folder, kind, options | ids, self.markers, self.placeholder, settings)
        for name, tensor in self.theirs.state_dict().items():
            if name.endswith(("_min", "_max")):  # random bounds would cross, and leave nothing of the picture
                tensor.copy_((1 + tensor.abs()).bfloat16() * (-1 if name.endswith("_min") else 1))
            elif "language_model" in name and name.endswith("norm.weight"):  # with gains near 0, it would hardly look
                tensor.copy_((0.5 + tensor.abs()).bfloat16())
        self.theirs.save_pretrained(folder)
        self.tokenizer = need("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))

        # llama.cpp's converter looks for the markers here.
        path = folder / "tokenizer_config.json"
        added = {marker_id(self.markers, marker): {"content": marker, "special": True} for marker in self.markers}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": added}))

    def inputs(self, pictures, **settings):
        return self.process([need("PIL.Image").fromarray(rgb) for rgb in pictures], changed(self.settings, settings))

    def rows(self, rgb, **settings):
        """As a piece gives them: (tokens, n, width)."""
        with need("torch").no_grad():
            output = self.theirs.model.get_image_features(**self.inputs([rgb], **settings))
        layers = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
        layers = [layer[0] if isinstance(layer, list | tuple) else layer for layer in layers]
        return np.stack([layer.reshape(-1, layer.shape[-1]).numpy() for layer in layers], 1)

    def ids(self, messages):
        """The template's text, with each picture spelled out."""
        text = ""
        for message in messages:
            text += f"<|im_start|>{message['role']}\n"
            parts = message["content"]
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                text += part["text"] if "text" in part else self.spelled(self.inputs([part["image"]]))
            text += "<|im_end|>\n"
        return self.tokenizer.encode(text + "<|im_start|>assistant\n").ids

    def log_probabilities(self, ids, pictures):
        torch = need("torch")
        ids = torch.tensor([ids])
        inputs = self.inputs(pictures)
        if self.has_token_types:
            inputs["mm_token_type_ids"] = (ids == marker_id(self.markers, self.filler)).long()
        with torch.no_grad():
            return self.theirs(input_ids=ids, **inputs).logits[0].log_softmax(-1).numpy()


class Qwen(Checkpoint):
    markers = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>")
    id_keys = ("vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id")
    placeholder, filler, has_token_types = "".join(markers[:3]), markers[1], True

    def process(self, images, settings):
        return dict(need("transformers").Qwen2VLImageProcessorPil(**settings)(images, return_tensors="pt"))

    def spelled(self, inputs):
        n_tokens = int(inputs["image_grid_thw"].prod()) // self.settings.get("merge_size", 2) ** 2
        return self.placeholder.replace(self.filler, self.filler * n_tokens)


class Mistral(Checkpoint):
    markers = ("[IMG]", "[IMG_BREAK]", "[IMG_END]")
    id_keys = ("image_token_index",)
    placeholder, filler, has_token_types = "[IMG]", "[IMG]", False

    @property
    def token_side(self):
        return self.settings["patch_size"] * self.theirs.config.spatial_merge_size

    def process(self, images, settings):
        processor = need("transformers").PixtralImageProcessorPil(**settings)
        return dict(processor(images, patch_size=self.token_side, return_tensors="pt"))

    def spelled(self, inputs):
        n_rows, n_columns = (int(side) // self.token_side for side in inputs["image_sizes"][0])
        return "[IMG_BREAK]".join(["[IMG]" * n_columns] * n_rows) + "[IMG_END]"


class Gemma(Checkpoint):
    markers = ("<|image>", "<|image|>", "<image|>")
    id_keys = ("boi_token_id", "image_token_id", "eoi_token_id")
    placeholder, filler, has_token_types = "<|image|>", "<|image|>", True

    @property
    def is_unified(self):
        return self.theirs.config.model_type == "gemma4_unified"

    def process(self, images, settings):
        if self.is_unified:  # its own needs torchvision. A token is one large patch
            settings = settings | {"patch_size": 3 * settings["patch_size"], "pooling_kernel_size": 1}
        inputs = need("transformers").Gemma4ImageProcessorPil(**settings)(images, return_tensors="pt")
        return {key: inputs[key] for key in ("pixel_values", "image_position_ids")}

    def spelled(self, inputs):
        n_patches = int((inputs["image_position_ids"][0, :, 0] >= 0).sum())
        n_tokens = n_patches if self.is_unified else n_patches // self.settings.get("pooling_kernel_size", 3) ** 2
        return f"<|image>{self.filler * n_tokens}<image|>"


def _family(checkpoint, kind, text, tower, settings, text_changes=(), **options):
    kind, options = families.multimodal(kind, text, tower, **options)
    return checkpoint, kind, changed(options, {"text_config": dict(text_changes)}), settings


HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 48, "depth": 4, "num_heads": 2, "out_hidden_size": 96}
QWEN_3_TOWER = QWEN_TOWER | {"patch_size": 16, "num_position_embeddings": 25}
DEEPSTACK = QWEN_3_TOWER | {"deepstack_visual_indexes": [0, 2]}
QWEN_3_PIXELS = HALF | {"patch_size": 16, "size": {"shortest_edge": 65536, "longest_edge": 16777216}}
QWEN_3_TEXT = {"head_dim": 32, "num_hidden_layers": 3, "rope_parameters": families.QWEN_SECTIONS}
QWEN_35_ROPE = {"rope_parameters": families.QWEN_SECTIONS | {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}}
PIXTRAL = TOWER | {"model_type": "pixtral", "num_hidden_layers": 3, "hidden_act": "silu"}
PIXTRAL |= {"patch_size": 14, "image_size": 280}
GEMMA_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 900}
GEMMA_PIXELS = {"patch_size": 16, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}
TWO_WAY = {"use_bidirectional_attention": "vision"}

FAMILIES = {
    "qwen3-vl": _family(Qwen, "qwen3_vl", ("qwen3_vl_text", families.LLAMA | QWEN_3_TEXT), DEEPSTACK, QWEN_3_PIXELS),
    "qwen3-vl moe": _family(
        Qwen, "qwen3_vl_moe", ("qwen3_vl_moe_text", families.QWEN_MOE | QWEN_3_TEXT), DEEPSTACK, QWEN_3_PIXELS
    ),
    "qwen3.5": _family(Qwen, "qwen3_5", "qwen3.5", QWEN_3_TOWER, QWEN_3_PIXELS, QWEN_35_ROPE),
    "qwen3.5 moe": _family(Qwen, "qwen3_5_moe", "qwen3.5 moe", QWEN_3_TOWER, QWEN_3_PIXELS, QWEN_35_ROPE),
    "qwen2.5-vl": _family(
        Qwen,
        "qwen2_5_vl",
        ("qwen2_5_vl_text", families.QWEN_2_VL),
        QWEN_TOWER | {"fullatt_block_indexes": [1, 3]},
        CLIP | {"min_pixels": 3136, "max_pixels": 12845056},
    ),
    "mistral 3": _family(
        Mistral, "mistral3", "mistral 3", PIXTRAL, CLIP | {"patch_size": 14, "size": {"longest_edge": 280}}
    ),
    "gemma 4 small": _family(
        Gemma, "gemma4", "gemma 4 with per-layer inputs", GEMMA_TOWER | {"use_clipped_linears": True}, GEMMA_PIXELS
    ),
    "gemma 4 large": _family(
        Gemma, "gemma4", "gemma 4 moe", GEMMA_TOWER | {"standardize": True}, GEMMA_PIXELS, TWO_WAY
    ),
    "gemma 4 unified": _family(
        Gemma,
        "gemma4_unified",
        "gemma 4 unified",
        {"mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 300},
        GEMMA_PIXELS,
        TWO_WAY,
        audio_config={},
    ),
}


def write(folder, family, config=(), settings=()):
    """`config` and `settings` are changes to the family's config.json and preprocessor_config.json."""
    checkpoint, kind, options, usual = FAMILIES[family]
    options = changed(options, {"text_config": {"max_position_embeddings": 2048}})
    return checkpoint(folder, kind, changed(options, dict(config)), changed(usual, dict(settings)))


@contextlib.contextmanager
def edit(folder, name, changes):
    before = (folder / name).read_text()
    (folder / name).write_text(json.dumps(changed(json.loads(before), changes)))
    try:
        yield
    finally:
        (folder / name).write_text(before)


def odd_sizes(least, most, count=300):
    return [tuple(size) for size in np.random.default_rng(0).integers(least, most, (count, 2)).tolist()]


def assert_close(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    assert np.ptp(theirs, axis=0).max() > 100 * tolerance * np.abs(theirs).max()  # the picture matters
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def check_conversation(model, checkpoint, tolerance=1e-3):
    """Three pictures in two turns, and then the log-probabilities of some tokens that are decoded one by one."""
    pictures = [picture(301, 173), picture(75, 410, seed=1), picture(120, 97, seed=2)]
    messages = [
        question("Compare ", pictures[0], " with", pictures[1]),
        {"role": "assistant", "content": "They differ."},
        question(pictures[2], "And this one?"),
    ]
    ids = checkpoint.ids(messages)
    assert model.chat_ids(messages) == ids

    no_fillers = {marker_id(checkpoint.markers, marker): -100 for marker in checkpoint.markers}
    reply = model.chat(messages, max_tokens=6, temperature=0, logprobs=20, ignore_eos=True, logit_bias=no_fillers)
    expected = checkpoint.log_probabilities(ids + list(reply.tokens[:-1]), pictures)[len(ids) - 1 :]
    assert len(reply.logprobs) == len(expected) == 6
    for ours, theirs in zip(reply.logprobs, expected, strict=True):
        np.testing.assert_allclose(list(ours.top.values()), theirs[list(ours.top)], rtol=0, atol=tolerance)
