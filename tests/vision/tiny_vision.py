"""Small random checkpoints that take pictures, and what the tests of every family do with them."""

import copy
import json

import numpy as np
import safetensors.numpy
import tiny_models
from oracles import need
from support import normal
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.generation.planner import Planner
from ggml_cy.models import vision

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def picture(height, width, seed=0):
    """Noise, on which any difference in resizing shows."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def question(*parts):
    """A user's message. A part is a text or a picture."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part} for part in parts
    ]
    return {"role": "user", "content": content}


# ---- Checkpoints


def template(placeholder):
    """ChatML, whose content is a text or a list of parts."""
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{% if part.type == 'image' %}" + placeholder + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def marker_id(markers, marker):
    """In the vocabulary of a checkpoint that was written with these markers."""
    return len(tiny_models.SPECIAL) + list(markers).index(marker)


def write_multimodal(folder, kind, options, markers, placeholder, processor):
    """Writes a checkpoint of this model_type with random weights, and returns transformers' model.

    `options` are config.json's, `markers` the special tokens, and `processor` the contents of preprocessor_config.json.
    """
    torch, transformers = need("torch"), need("transformers")
    options = copy.deepcopy(options)
    options["text_config"].update(vocab_size=VOCAB, bos_token_id=1, eos_token_id=2, pad_token_id=0)
    theirs = transformers.AutoModelForImageTextToText.from_config(transformers.AutoConfig.for_model(kind, **options))
    torch.manual_seed(0)
    for tensor in theirs.state_dict(keep_vars=True).values():
        tensor.data = (torch.randn_like(tensor, dtype=torch.float32) * 0.25).bfloat16().float()
    theirs.save_pretrained(folder)
    tiny_models.write_tokenizer(folder, template(placeholder), markers)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return theirs.float().eval()


def their_tokenizer(folder, **named_tokens):
    """transformers' processors look for some tokens by name, such as image_token."""
    options = json.loads((folder / "tokenizer_config.json").read_text())
    return need("transformers").PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), extra_special_tokens=named_tokens, **options
    )


IDEFICS_MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
IDEFICS_MARKERS += [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]


def write_smolvlm(folder, chat_template=None, context_length=700):
    """Needs no oracle. It is `write_llama`'s model, with tiles of 16 pixels and 4 tokens, up to 2 by 2 and one more."""
    tiny_models.write_llama(folder, chat_template or template("<image>"), IDEFICS_MARKERS, context_length)
    width, hidden = TOWER["hidden_size"], TOWER["intermediate_size"]
    layer = {"layer_norm1": (width,), "layer_norm2": (width,), "mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    layer |= {f"self_attn.{role}_proj": (width, width) for role in ("q", "k", "v", "out")}
    shapes = {"embeddings.patch_embedding": (width, 3, 4, 4), "post_layernorm": (width,)}
    shapes |= {f"encoder.layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}

    weights = {
        name.replace("model.", "model.text_model."): value for name, value in tiny_models.llama_weights().items()
    }
    for seed, (name, shape) in enumerate(shapes.items()):
        weights[f"model.vision_model.{name}.weight"] = normal(*shape, seed=seed) * 0.2 + (len(shape) == 1)
        weights[f"model.vision_model.{name}.bias"] = normal(shape[0], seed=seed + 100) * 0.1
    weights["model.vision_model.embeddings.position_embedding.weight"] = normal(16, width, seed=200)
    weights["model.connector.modality_projection.proj.weight"] = normal(tiny_models.WIDTH, 4 * width, seed=201) * 0.02
    safetensors.numpy.save_file(weights, folder / "model.safetensors")

    config = {
        "model_type": "idefics3",
        "image_token_id": marker_id(IDEFICS_MARKERS, "<image>"),
        "scale_factor": 2,
        "tie_word_embeddings": True,
        "text_config": json.loads((folder / "config.json").read_text()) | {"vocab_size": VOCAB},
        "vision_config": TOWER | {"image_size": 16, "patch_size": 4},
    }
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


# ---- Encoders alone


def mmproj_contents(folder):
    """The metadata and the arrays that `convert` would write."""
    metadata, weights = vision.read_checkpoint(folder, Settings.read(folder / "config.json"))
    return metadata, {name: np.ascontiguousarray(weight.read()) for name, weight in weights.items()}


def open_encoder(path, find=vision.encoder_in_mmproj):
    with gg.GGUF(path) as file:
        return find(file, Planner(1, gg.Backend("cpu")))


def encoder_of(folder):
    """In F32, by way of a file beside the checkpoint's folder."""
    metadata, arrays = mmproj_contents(folder)
    gg.write_gguf(path := folder.with_name(f"{folder.name}-encoder.gguf"), arrays, metadata)
    return open_encoder(path)


def finished(work):
    """What a generator returns, and in how many slices."""
    n_slices = 0
    while True:
        try:
            next(work)
        except StopIteration as stop:
            return stop.value, n_slices
        n_slices += 1


def pieces_of(layout):
    return [part for part in layout if isinstance(part, vision.Piece)]


def rows_of(layout):
    """Of all its pieces: (tokens, n, width)."""
    return np.concatenate([finished(piece.encode())[0] for piece in pieces_of(layout)])


def text_of(layout):
    """As a processor of transformers spells it out."""
    return "".join(part if isinstance(part, str) else part.filler * part.n_tokens for part in layout)
