"""The processor time of a step on a model so small that nearly all of it is Python's.

python tests/benchmarks/steps.py [OTHER_CHECKOUT]   # the two take turns, each in processes of its own
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg

N_TOKENS, N_RUNS, N_ROUNDS = 300, 12, 3
OPTIONS = {"max_tokens": N_TOKENS, "temperature": 0, "ignore_eos": True, "speculate": False}
WORKS = {
    "generate": lambda model: model.generate([5], **OPTIONS),
    "stream": lambda model: list(model.stream([5], **OPTIONS)),
    "list of 8": lambda model: model.generate([[5 + i] for i in range(8)], **OPTIONS),
}


def write_model(path, width=32):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    shapes = dict.fromkeys(["token_embd", "output"], (len(tokens), width))
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (width,))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        shapes[f"blk.0.{name}"] = (width, width)
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.standard_normal(shape, np.float32) / 5 for name, shape in shapes.items()}
    settings = {"context_length": 512, "embedding_length": width, "feed_forward_length": width, "block_count": 1}
    settings |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}
    metadata = {"general.architecture": "llama", "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens}
    metadata["tokenizer.ggml.token_type"] = [2, 3, 3] + [6] * 256
    gg.write_gguf(path, tensors, metadata | {f"llama.{key}": value for key, value in settings.items()})


def microseconds(work, model):
    start = time.process_time()
    work(model)
    return (time.process_time() - start) / N_TOKENS * 1e6


def measure(path):
    model = gg.load(path, n_threads=1)
    print(*(min(microseconds(work, model) for _ in range(N_RUNS)) for work in WORKS.values()))


def compare(checkouts):
    rounds = {checkout: [] for checkout in checkouts}
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, "tiny.gguf"))
        for checkout in checkouts * N_ROUNDS:
            command = [sys.executable, __file__, "--measure", path]
            output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})
            rounds[checkout].append([float(word) for word in output.split()])
    for checkout, times in rounds.items():
        print(checkout, *(f"{name}: {best:.1f} us" for name, best in zip(WORKS, np.min(times, 0), strict=True)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        compare([Path(__file__).parents[2], *sys.argv[1:]])
