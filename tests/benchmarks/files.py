"""The model files that the benchmarks run, made once and kept in the cache folder."""

import logging
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import ggml_cy as gg
from ggml_cy.models.loading import cache_folder, gguf_for
from ggml_cy.models.mixes import MIXES, wanted_types
from ggml_cy.models.whisper.audio import read_audio

sys.path.insert(0, str(Path(__file__).parent.parent))
import darknet
import speech
from oracles import GPT2, SMOLLM, WHISPER, data_file

NAMES = {"SmolLM2": SMOLLM, "GPT-2": GPT2, "Whisper": WHISPER}
logging.getLogger("ggml_cy").setLevel(logging.ERROR)


def kept(name):
    (cache_folder() / "benchmarks").mkdir(parents=True, exist_ok=True)
    return cache_folder() / "benchmarks" / name


def gguf(model, mix):
    return random_1b(mix) if model == "Llama 1B" else gguf_for(NAMES[model], mix, None, False)


def random_1b(mix):
    """The shape of Llama 3.2 1B, with random weights and SmolLM2's vocabulary padded to size."""
    path, width, hidden, vocab = kept(f"llama-1b.{mix}.gguf"), 2048, 8192, 128256
    if path.exists():
        return path
    layer = {"attn_q": (width, width), "attn_k": (512, width), "attn_v": (512, width), "attn_output": (width, width)}
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {"token_embd.weight": (vocab, width), "output_norm.weight": (width,)}
    shapes |= {f"blk.{i}.{name}.weight": shape for i in range(16) for name, shape in layer.items()}
    random = np.random.default_rng(0)

    def pending(shape, dtype):
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        rows = gg.quantize(random.standard_normal((64, shape[1])) * 0.02, dtype)
        return gg.PendingTensor(shape, dtype, lambda: rows[random.integers(64, size=shape[0])])

    metadata = gg.GGUF(gguf("SmolLM2", "q8_0")).typed_metadata()
    sizes = {"embedding_length": width, "feed_forward_length": hidden, "block_count": 16}
    sizes |= {"attention.head_count": 32, "attention.head_count_kv": 8}
    metadata |= {f"llama.{key}": size for key, size in sizes.items()} | {"general.file_type": MIXES[mix].file_type}
    padding = range(len(metadata["tokenizer.ggml.tokens"]), vocab)
    metadata["tokenizer.ggml.tokens"] += [f"[PAD{i}]" for i in padding]
    metadata["tokenizer.ggml.token_type"] = [*metadata["tokenizer.ggml.token_type"].tolist(), *[5] * len(padding)]
    types = wanted_types(shapes, MIXES[mix])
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
