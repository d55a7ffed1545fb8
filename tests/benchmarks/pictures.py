"""From a picture to the first token, and peak memory, beside llama.cpp. It runs on Linux.

    python tests/benchmarks/pictures.py PATH/llama-mtmd-cli

Build that program for this CPU: conda-forge's is SSE only. Both sides get the same files, and each round starts new
processes, so our time includes packing the encoder's weights. Loading is left out of both times.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision import mmproj_types

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What is in this picture?"
CONTEXT = 4096

# Qwen3-VL-2B
TEXT = {"width": 2048, "hidden": 6144, "n_layers": 28, "n_heads": 16, "n_kv_heads": 8, "vocab": 151936}
TOWER = {"width": 1024, "hidden": 4096, "n_layers": 24, "n_heads": 16, "deepstack": (5, 11, 17)}
HEAD_SIZE, PATCH_SIZE, TABLE_SIDE = 128, 16, 48
MARKERS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]


# ---- Files


def write_qwen_text(path, mix, width, hidden, n_layers, n_heads, n_kv_heads, vocab):
    import files
    import tiny_models
    from vision.tiny_vision import template

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = tiny_models.write_llama(Path(folder, "tiny"), template("".join(MARKERS)), MARKERS)
        gg.convert(checkpoint, Path(folder, "tiny.gguf"), quantize="f32", progress=False)
        tiny = gg.GGUF(Path(folder, "tiny.gguf")).typed_metadata()
    keys = {"embedding_length": width, "feed_forward_length": hidden, "block_count": n_layers}
    keys |= {"attention.head_count": n_heads, "attention.head_count_kv": n_kv_heads, "context_length": 32768}
    keys |= {"attention.key_length": HEAD_SIZE, "attention.value_length": HEAD_SIZE}
    keys |= {"attention.layer_norm_rms_epsilon": 1e-6, "n_deepstack_layers": len(TOWER["deepstack"])}
    keys |= {"rope.freq_base": 5e6, "rope.dimension_sections": [24, 20, 20, 0]}
    metadata = {key: value for key, value in tiny.items() if key.startswith("tokenizer.")}
    metadata |= {"general.architecture": "qwen3vl"} | {f"qwen3vl.{key}": value for key, value in keys.items()}

    layer = {"attn_q": (n_heads * HEAD_SIZE, width), "attn_output": (width, n_heads * HEAD_SIZE)}
    layer |= dict.fromkeys(["attn_k", "attn_v"], (n_kv_heads * HEAD_SIZE, width))
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,), "attn_q_norm": (HEAD_SIZE,), "attn_k_norm": (HEAD_SIZE,)}
    shapes = {"token_embd.weight": (vocab, width), "output_norm.weight": (width,)}
    shapes |= {f"blk.{i}.{name}.weight": shape for i in range(n_layers) for name, shape in layer.items()}
    files.write_random(path, metadata, shapes, mix)


def write_qwen_mmproj(path, mix, width, hidden, n_layers, n_heads, deepstack):
    keys = {"embedding_length": width, "feed_forward_length": hidden, "block_count": n_layers}
    keys |= {"attention.head_count": n_heads, "attention.layer_norm_epsilon": 1e-6, "projection_dim": TEXT["width"]}
    keys |= {"patch_size": PATCH_SIZE, "image_size": PATCH_SIZE * TABLE_SIDE, "spatial_merge_size": 2}
    keys |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    keys |= {"is_deepstack_layers": np.isin(np.arange(n_layers), deepstack)}
    metadata = {"general.architecture": "clip", "general.type": "mmproj", "clip.projector_type": "qwen3vl_merger"}
    metadata |= {"clip.has_vision_encoder": True, "clip.use_gelu": True}
    metadata |= {f"clip.vision.{key}": value for key, value in keys.items()}

    joined, kernel = 4 * width, (width, 3, PATCH_SIZE, PATCH_SIZE)
    block = {"ln1": (width,), "attn_qkv": (3 * width, width), "attn_out": (width, width)}
    block |= {"ln2": (width,), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    merger = {"norm": (joined,), "fc1": (joined, joined), "fc2": (TEXT["width"], joined)}
    layers = {"v.patch_embd": kernel, "v.post_ln": (width,), "mm.0": merger["fc1"], "mm.2": merger["fc2"]}
    layers |= {f"v.blk.{i}.{name}": shape for i in range(n_layers) for name, shape in block.items()}
    layers |= {f"v.deepstack.{i}.{name}": shape for i in deepstack for name, shape in merger.items()}

    random = np.random.default_rng(0)

    def weight(shape):
        return np.ones(shape, np.float32) if len(shape) == 1 else random.standard_normal(shape, np.float32) * 0.02

    tensors = {f"{name}.weight": weight(shape) for name, shape in layers.items()}
    tensors |= {f"{name}.bias": np.zeros(shape[0], np.float32) for name, shape in layers.items()}
    tensors["v.patch_embd.weight.1"] = weight(kernel)
    tensors["v.position_embd.weight"] = weight((TABLE_SIDE**2, width))
    types = mmproj_types({name: Weight(x.shape, "f32", x.copy) for name, x in tensors.items()}, mix)
    gg.write_gguf(path, {name: gg.Context().tensor(x, types[name]) for name, x in tensors.items()}, metadata)


def converted(model, mix):
    """A text model and its mmproj, in the types that `convert` gives them. They are made once."""
    import files

    text = files.kept(f"{model}.{mix}.gguf")
    mmproj = text.with_name(f"mmproj-{text.name}")
    if not (text.exists() and mmproj.exists()):
        if model == "SmolVLM":
            gg.convert(SMOLVLM, text, quantize=mix, progress=False)
        else:
            write_qwen_text(text, mix, **TEXT)
            write_qwen_mmproj(mmproj, mix, **TOWER)
    return str(text), str(mmproj)


def paths_for(model, mix, encoder_mix):
    """The text model, an mmproj, and the photograph."""
    text, mmproj = converted(model, mix)[0], converted(model, encoder_mix)[1]
    from oracles import data_file  # which importing `files` has put on the path

    return [text, mmproj, str(data_file("dog.jpg"))]


# ---- Running


def measured(command, typed=b""):
    """A program's output, its seconds, and its peak of resident bytes."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=output, stderr=log)
        with child.stdin:
            child.stdin.write(typed)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if child.returncode:
            sys.exit(f"{command[0]} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        return output.read(), seconds, usage.ru_maxrss * 1024


OUR_PROGRAM = """
import sys, time
import ggml_cy as gg

text, mmproj, photograph, question, n_threads, context = sys.argv[1:]
model = gg.load(text, mmproj=mmproj, n_threads=int(n_threads), context_length=int(context), backend="cpu")
content = [{"type": "image", "image": photograph}, {"type": "text", "text": question}]
start = time.perf_counter()
model.chat([{"role": "user", "content": content}], max_tokens=1, temperature=0)
print(time.perf_counter() - start)
"""


def ours(paths, n_threads):
    output, _, peak = measured([sys.executable, "-c", OUR_PROGRAM, *paths, QUESTION, n_threads, CONTEXT])
    return json.loads(output), peak


def theirs(program, paths, n_threads):
    """Its time to load is that of a chat that is left at once."""
    text, mmproj, photograph = paths
    command = [program, "-m", text, "--mmproj", mmproj, "-t", n_threads, "-c", CONTEXT, "--jinja", "--no-warmup"]
    _, loading, _ = measured(command, b"/quit\n")
    _, seconds, peak = measured([*command, "--image", photograph, "-p", QUESTION, "-n", 1, "--temp", 0])
    return seconds - loading, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the path of llama-mtmd-cli")
    parser.add_argument("--models", nargs="+", choices=["SmolVLM", "Qwen3-VL-2B"], default=["SmolVLM", "Qwen3-VL-2B"])
    parser.add_argument("--mix", default="q8_0", help="of the text model")
    parser.add_argument("--encoders", nargs="+", choices=["q8_0", "f16"], default=["q8_0", "f16"], help="their types")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(f"{gg.cpu_isa()}, {options.threads} threads, text in {options.mix}, medians of {options.rounds} rounds\n")
    print("| Model | ggml-cy | llama.cpp | Share of its time | Peak memory | llama.cpp's |\n|---|---|---|---|---|---|")
    for model, encoder in itertools.product(options.models, options.encoders):
        # A child's peak of memory starts from its parent's, so the files are made in another process.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            paths = pool.apply(paths_for, (model, options.mix, encoder))
        rounds = []
        for _ in range(options.rounds):
            our_seconds, our_peak = ours(paths, options.threads)
            their_seconds, their_peak = theirs(options.program, paths, options.threads)
            rounds.append((our_seconds, their_seconds, our_seconds / their_seconds, our_peak / 1e6, their_peak / 1e6))
        medians = map(statistics.median, zip(*rounds, strict=True))
        row = "| {}, encoder in {} | {:.1f} s | {:.1f} s | {:.2f} | {:.0f} MB | {:.0f} MB |"
        print(row.format(model, encoder.upper(), *medians), flush=True)


if __name__ == "__main__":
    main()
