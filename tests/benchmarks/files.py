"""The model files that the benchmarks run, made once and kept in the cache folder."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import ggml_cy as gg
from ggml_cy.formats.cache import cache_folder
from ggml_cy.formats.mixes import MIXES, wanted_types
from ggml_cy.formats.sources import locate
from ggml_cy.models.loading import gguf_for
from ggml_cy.models.whisper.audio import read_audio

sys.path.insert(0, str(Path(__file__).parent.parent))
import darknet
import speech
import tiny_models
from oracles import GPT2, SMOLLM, WHISPER, data_file

NAMES = {"SmolLM2": SMOLLM, "GPT-2": GPT2, "Whisper": WHISPER}
# Width, hidden width, layers, heads, key heads and vocabulary: those of SmolLM2 135M, Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "Llama 135M": (576, 1536, 30, 9, 3, 49152),
    "Llama 1B": (2048, 8192, 16, 32, 8, 128256),
    "Llama 8B": (4096, 14336, 32, 32, 8, 128256),
}
logging.getLogger("ggml_cy").setLevel(logging.ERROR)


def kept(name):
    (cache_folder() / "benchmarks").mkdir(parents=True, exist_ok=True)
    return cache_folder() / "benchmarks" / name


def gguf(model, mix):
    return random_llama(model, mix) if model in SHAPES else gguf_for(locate(NAMES[model]), mix, None, False)


def small_metadata():
    with tempfile.TemporaryDirectory() as folder:
        gg.convert(
            tiny_models.write_llama(Path(folder, "tiny")), Path(folder, "tiny.gguf"), quantize="f32", progress=False
        )
        return gg.GGUF(Path(folder, "tiny.gguf")).typed_metadata()


def random_llama(model, mix):
    """Random weights, and a small vocabulary padded to size."""
    path = kept(f"{model.replace(' ', '-')}.{mix}.gguf")
    if path.exists():
        return path
    width, hidden, n_layers, n_heads, n_kv_heads, vocab = SHAPES[model]
    head = width // n_heads
    layer = dict.fromkeys(["attn_q", "attn_output"], (width, width))
    layer |= dict.fromkeys(["attn_k", "attn_v"], (n_kv_heads * head, width))
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {"token_embd.weight": (vocab, width), "output_norm.weight": (width,)}
    shapes |= {f"blk.{i}.{name}.weight": shape for i in range(n_layers) for name, shape in layer.items()}
    random = np.random.default_rng(0)

    def pending(shape, dtype):
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        rows = gg.quantize(random.standard_normal((64, shape[1])) * 0.02, dtype)
        return gg.PendingTensor(shape, dtype, lambda: rows[random.integers(64, size=shape[0])])

    metadata = small_metadata()
    sizes = {"embedding_length": width, "feed_forward_length": hidden, "block_count": n_layers}
    sizes |= {"attention.head_count": n_heads, "attention.head_count_kv": n_kv_heads, "context_length": 8192}
    sizes |= dict.fromkeys(["attention.key_length", "attention.value_length", "rope.dimension_count"], head)
    metadata |= {f"llama.{key}": size for key, size in sizes.items()} | {"general.file_type": MIXES[mix].file_type}
    padding = range(len(metadata["tokenizer.ggml.tokens"]), vocab)
    metadata["tokenizer.ggml.tokens"] += [f"[PAD{i}]" for i in padding]
    metadata["tokenizer.ggml.token_type"] = [*metadata["tokenizer.ggml.token_type"].tolist(), *[5] * len(padding)]
    types = wanted_types(shapes, MIXES[mix], "token_embd.weight")
    gg.write_gguf(path, {name: pending(shape, types[name]) for name, shape in shapes.items()}, metadata)
    return path


def ctranslate2(model):
    path = kept(f"{model}.ct2")
    if not path.exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(NAMES[model], copy_files=["tokenizer.json"]).convert(str(path), quantization="int8")
    return path


def saved(name, make):
    if not (path := kept(f"{name}.npy")).exists():
        np.save(path, make())
    return path


def recordings():
    yield "jfk.wav", saved("jfk", lambda: read_audio(data_file("jfk.wav")))
    yield "two minutes", saved("story", lambda: speech.read_aloud(speech.STORY)[0])


def yolo():
    """The weights, the same network in ONNX, and a 416x416 photo."""
    weights = data_file("yolov3-tiny.weights")
    photo = saved("dog", lambda: np.asarray(Image.open(data_file("dog.jpg")).resize((416, 416))))
    return weights, darknet.write_onnx(weights, kept("yolo.onnx")), photo
