"""The model files that the benchmarks run, made once and kept in the cache folder."""

import functools
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.formats.conversion.mixes import MIXES, fitting_type, wanted_types
from ggml_cy.formats.storage import cache_folder
from ggml_cy.graphs.conformance.operands import random_bytes
from ggml_cy.media.audio import read_audio
from ggml_cy.models.architectures import architecture
from ggml_cy.models.loading import resolve
from ggml_cy.models.options import LoadOptions

sys.path.insert(0, str(Path(__file__).parent.parent))
import darknet
import speech
import tiny_models
from oracles import GPT2, SMOLLM, WHISPER, data_file

NAMES = {"SmolLM2": SMOLLM, "GPT-2": GPT2, "Whisper": WHISPER, "Granite 350M": "ibm-granite/granite-4.0-350m"}
NAMES |= {"Whisper base": "openai/whisper-base", "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}
PROGRAM = """
def word_counts(lines, stop_words):
    counts = {}
    for line in lines:
        for word in line.lower().split():
            word = word.strip(".,;:!?")
            if word and word not in stop_words:
                counts[word] = counts.get(word, 0) + 1
    return counts


def most_common(counts, limit):
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return ranked[:limit]


def report(path, limit=10):
    with open(path, encoding="utf-8") as file:
        counts = word_counts(file, {"the", "a", "of", "and"})
    for word, count in most_common(counts, limit):
        print(f"{word:20} {count}")
"""
# A question, and the speed that speculation should bring.
TASKS = {
    "editing a program": (
        f"Rename `limit` to `size` in this program, and give it back.\n```python{PROGRAM}```",
        2,
    ),
    "writing a story": ("Write a long story about a lighthouse keeper and a storm.", 0.97),
}
# The same for a draft model.
DRAFTED_TASKS = {
    "writing a program": ("Write a Python class for a binary search tree, with insert, search and delete.", 1.3),
    "writing a story": (TASKS["writing a story"][0], 1),
}
# Width, hidden width, layers, heads, key heads and vocabulary, as in SmolLM2, Llama 3.2 and Llama 3.1.
SHAPES = {
    "Llama 135M": (576, 1536, 30, 9, 3, 49152),
    "Llama 1B": (2048, 8192, 16, 32, 8, 128256),
    "Llama 3B": (3072, 8192, 28, 24, 8, 128256),
    "4 layers of Llama 8B": (4096, 14336, 4, 32, 8, 40000),
    "Llama 8B": (4096, 14336, 32, 32, 8, 128256),
}
# Real widths. To fit beside the peer's copy, all but Gemma have fewer layers: the real ones have 48, 32 and 24.
CONFIGS = {
    "Qwen3-30B-A3B": ("qwen3_moe", {"num_hidden_layers": 12, "head_dim": 128, "norm_topk_prob": True}),
    "Qwen3.5-4B": (
        "qwen3_5_text",
        {"num_hidden_layers": 16, "hidden_size": 2560, "intermediate_size": 9216, "tie_word_embeddings": True},
    ),
    "Gemma 3 4B": (
        "gemma3_text",
        {"num_hidden_layers": 34, "hidden_size": 2560, "intermediate_size": 10240, "sliding_window": 1024},
    ),
    "gpt-oss-20b": ("gpt_oss", {"num_hidden_layers": 8, "num_local_experts": 32}),
}
logging.getLogger("ggml_cy").setLevel(logging.ERROR)


def kept(name):
    (cache_folder() / "benchmarks").mkdir(parents=True, exist_ok=True)
    return cache_folder() / "benchmarks" / name


def gguf(model, mix):
    if model in CONFIGS:
        return random_family(model, mix)
    if model in SHAPES:
        return random_llama(model, mix)
    return resolve(NAMES[model], LoadOptions(quantize=mix, progress=False)).gguf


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
    sizes = {"embedding_length": width, "feed_forward_length": hidden, "block_count": n_layers}
    sizes |= {"attention.head_count": n_heads, "attention.head_count_kv": n_kv_heads, "context_length": 8192}
    sizes |= dict.fromkeys(["attention.key_length", "attention.value_length", "rope.dimension_count"], head)
    write_random(path, small_metadata() | {f"llama.{key}": size for key, size in sizes.items()}, shapes, mix)
    return path


def with_draft_layer(tensors, config):
    """As Qwen publishes it: one more layer of attention, and what leads into and out of that."""
    last, width = f"model.layers.{config.num_hidden_layers - 1}.", config.hidden_size
    added = {name.replace(last, "mtp.layers.0."): one for name, one in tensors.items() if name.startswith(last)}
    shapes = dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], (width,))
    shapes["fc"] = width, 2 * width
    return tensors | added | {f"mtp.{name}.weight": Weight(shape, "f32", None) for name, shape in shapes.items()}


def random_family(model, mix, drafts=False):
    """The same for a family's real config, whose tensors transformers lists without making them."""
    path = kept(f"{model.replace(' ', '-')}{'-MTP' * drafts}.{mix}.gguf")
    if path.exists():
        return path
    import torch
    import transformers

    kind, options = CONFIGS[model]
    if drafts:  # the share of the output matrix decides what a guess costs, so all the layers are there
        options = options | {"num_hidden_layers": 32}
    config = transformers.AutoConfig.for_model(kind, **options)
    with torch.device("meta"):
        listed = transformers.AutoModelForCausalLM.from_config(config).named_parameters()
    tensors = {name: Weight(tuple(tensor.shape), "f32", None) for name, tensor in listed}
    if drafts:
        tensors = with_draft_layer(tensors, config)
    name, settings, weights = architecture(kind).convert(Settings(config.to_dict(), model), tensors)
    metadata = {key: value for key, value in small_metadata().items() if key.startswith("tokenizer.")}
    metadata |= {"general.architecture": name, **{f"{name}.{key}": value for key, value in settings.items()}}
    write_random(path, metadata, {name: weight.shape for name, weight in weights.items()}, mix)
    return path


# These are timed on random bytes, since encoding a model to them takes long.
FEW_BITS = ["f8_e4m3", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "nvfp4", "q1_0", "q2_0"]


def types_for(shapes, mix):
    """gpt-oss is published with only its experts in MXFP4. A type of few bits goes to all the layers."""
    output = "output.weight" if "output.weight" in shapes else "token_embd.weight"
    is_mix = mix in MIXES and mix not in FEW_BITS
    if is_mix and not (mix == "mxfp4" and "blk.0.attn_sinks.weight" in shapes):
        return wanted_types(shapes, MIXES[mix], output)
    types = wanted_types(shapes, MIXES["q8_0"], output)
    marker = "_exps" if is_mix else "blk."
    return {name: mix if dtype == "q8_0" and marker in name else dtype for name, dtype in types.items()}


def write_random(path, metadata, shapes, mix):
    """The embeddings outweigh what the layers add to them, so tokens choose their experts independently."""
    random, types = np.random.default_rng(0), types_for(shapes, mix)

    @functools.cache
    def rows_to_draw(dtype, length, spread):
        if dtype in FEW_BITS:
            return random_bytes((1024, length), dtype, random)
        return gg.quantize(random.standard_normal((1024, length)) * spread, dtype)

    def pending(name, shape):
        if len(shape) == 1:
            return np.full(shape, -1 if name.endswith(".ssm_a") else name.endswith("weight"), np.float32)
        dtype = fitting_type(types[name], shape[-1])
        rows = rows_to_draw(dtype, shape[-1], 1 if "embd" in name else 0.005)
        return gg.PendingTensor(shape, dtype, lambda: rows[random.integers(1024, size=shape[:-1])])

    padding = range(len(metadata["tokenizer.ggml.tokens"]), shapes["token_embd.weight"][0])
    metadata["tokenizer.ggml.tokens"] += [f"[PAD{i}]" for i in padding]
    metadata["tokenizer.ggml.token_type"] = [*metadata["tokenizer.ggml.token_type"].tolist(), *[5] * len(padding)]
    metadata["general.file_type"] = MIXES.get(mix, MIXES["q8_0"]).file_type
    gg.write_gguf(path, {name: pending(name, shape) for name, shape in shapes.items()}, metadata)


def ctranslate2(model):
    path = kept(f"{model}.ct2")
    if not path.exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(NAMES[model], copy_files=["tokenizer.json"]).convert(str(path), quantization="int8")
    return path


def whisper_cpp(model):
    path = kept(f"{model.replace(' ', '-')}.f16.bin")
    return path if path.exists() else speech.write_whisper_cpp(path, NAMES[model])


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
