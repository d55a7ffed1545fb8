"""RMSE and speed of our encoders over upstream's, on one thread. Fails if an RMSE is above 1.01 of theirs."""

import argparse
import ctypes
import functools
import importlib.util
import sys
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg

sys.path.insert(0, str(Path(__file__).parent.parent))
from oracles import GPT2, SMOLLM, prose
from support import QUANTIZED


def upstream(library, rows, dtype, importance):
    traits = gg.type_traits(dtype)
    raw = np.zeros((len(rows), rows.shape[1] // traits.block_size * traits.type_size), np.uint8)
    weights = None if importance is None else importance.ctypes
    library.ggml_quantize_chunk(traits.id, rows.ctypes, raw.ctypes, *map(ctypes.c_int64, (0, *rows.shape)), weights)
    return raw


def ours(rows, dtype, importance):
    return gg.quantize(rows, dtype, importance=importance, n_threads=1)


def real_weights(name, tensor):
    model = gg.load(name, quantize="f32", n_threads=1, progress=False)
    return gg.GGUF(model.path).tensors[tensor].numpy()[:256].copy(), model.importance(prose()[:3000])[tensor]


def error_and_time(encode, rows, dtype, importance):
    encode(rows[:1], dtype, importance)  # so that making tables is not timed
    start = time.process_time()
    raw = encode(rows, dtype, importance)
    seconds = time.process_time() - start
    return np.sqrt(np.average(((gg.dequantize(raw, dtype) - rows) ** 2).mean(0), weights=importance)), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="an optimised libggml-base that has the types; default: llama-cpp-python's")
    parser.add_argument("--types", nargs="+", default=QUANTIZED)
    options = parser.parse_args()
    package = Path(importlib.util.find_spec("llama_cpp").origin).parent
    library = ctypes.CDLL(options.library or str(next(package.glob("lib/libggml-base.*"))))
    library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
    theirs = functools.partial(upstream, library)

    random, gpt2 = np.random.default_rng(0), real_weights(GPT2, "blk.5.ffn_up.weight")
    cases = {
        "Gaussian": (np.float32(random.standard_normal((256, 1024))), None),
        "Student-3": (np.float32(random.standard_t(3, (256, 1024))), None),
        "GPT-2": (gpt2[0], None),
        "SmolLM2": (real_weights(SMOLLM, "blk.10.ffn_down.weight")[0], None),
        "weighted": gpt2,
    }
    print(f"{'type':<8}" + "".join(f"{name:>11}" for name in [*cases, "M/s", "speed", "weighted"]))
    worst = 0
    for dtype in options.types:
        results = []
        for rows, importance in cases.values():
            if importance is None and library.ggml_quantize_requires_imatrix(gg.type_traits(dtype).id):
                importance = np.ones(rows.shape[1], np.float32)
            results.append([error_and_time(side, rows, dtype, importance) for side in (ours, theirs)])
        errors, seconds = np.array(results).T  # each is (side, case)
        ratios = errors[0] / errors[1]
        rate = sum(rows.size for rows, _ in cases.values()) / seconds[0].sum() / 1e6
        speeds = seconds[1, :-1].sum() / seconds[0, :-1].sum(), seconds[1, -1] / seconds[0, -1]
        cells = [*(f"{ratio:.3f}" for ratio in ratios), f"{rate:.0f}", *(f"{speed:.1f}x" for speed in speeds)]
        print(f"{dtype:<8}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
        worst = max(worst, *ratios)
    return int(worst > 1.01)


if __name__ == "__main__":
    sys.exit(main())
