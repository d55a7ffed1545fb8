"""RMSE of our encoders over upstream's, which is called in llama-cpp-python's library. Fails above 1.01."""

import ctypes
import importlib.util
import sys
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg

sys.path.insert(0, str(Path(__file__).parent.parent))
from oracles import GPT2, SMOLLM, prose
from support import ENCODED

library = ctypes.CDLL(str(next(Path(importlib.util.find_spec("llama_cpp").origin).parent.glob("lib/libggml-base.*"))))
library.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]


def upstream(rows, dtype, importance):
    traits = gg.type_traits(dtype)
    raw = np.zeros((len(rows), rows.shape[1] // traits.block_size * traits.type_size), np.uint8)
    weights = None if importance is None else importance.ctypes.data
    library.ggml_quantize_chunk(traits.id, rows.ctypes.data, raw.ctypes.data, 0, *rows.shape, weights)
    return raw


def ours(rows, dtype, importance):
    return gg.quantize(rows, dtype, importance=importance, n_threads=1)


def real_weights(name, tensor):
    model = gg.load(name, quantize="f32", progress=False)
    return gg.GGUF(model.path).tensors[tensor].numpy()[:256].copy(), model.importance(prose()[:3000])[tensor]


def error_and_time(encode, rows, dtype, importance):
    start = time.perf_counter()
    raw = encode(rows, dtype, importance)
    seconds = time.perf_counter() - start
    return np.sqrt(
        np.mean((gg.dequantize(raw, dtype) - rows) ** 2 * (1 if importance is None else importance))
    ), seconds


def main():
    random, gpt2 = np.random.default_rng(0), real_weights(GPT2, "blk.5.ffn_up.weight")
    cases = {
        "Gaussian": (np.float32(random.standard_normal((256, 1024))), None),
        "Student-3": (np.float32(random.standard_t(3, (256, 1024))), None),
        "GPT-2": (gpt2[0], None),
        "SmolLM2": (real_weights(SMOLLM, "blk.10.ffn_down.weight")[0], None),
        "weighted": gpt2,
    }
    print(f"{'type':<8}" + "".join(f"{name:>11}" for name in [*cases, "speed"]))
    worst = 0
    for dtype in ENCODED:
        ratios = [
            np.divide(*(error_and_time(side, rows, dtype, importance) for side in (ours, upstream)))
            for rows, importance in cases.values()
        ]
        print(f"{dtype:<8}" + "".join(f"{error:>11.3f}" for error, _ in ratios) + f"{1 / ratios[0][1]:>10.1f}x")
        worst = max(worst, *(error for error, _ in ratios))
    return int(worst > 1.01)


if __name__ == "__main__":
    sys.exit(main())
