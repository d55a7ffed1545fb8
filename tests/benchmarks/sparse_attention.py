"""What Qwen4-Exp's indexer costs: one layer of attention in its default sizes, with and without selection.

    python tests/benchmarks/sparse_attention.py

Times are processor time on one thread, with weights in q8_0.
"""

import time

import numpy as np

import ggml_cy as gg
from ggml_cy import nn
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.planner import Planner

WIDTH, HEADS, KV_HEADS, SIZE, BUDGET, BLOCK = 2048, 16, 2, 256, 2048, 4
RANDOM = np.random.default_rng(0)


def matrix(n_rows, n_columns):
    return gg.Context().tensor(RANDOM.normal(0, 0.02, (n_rows, n_columns)).astype(np.float32), "q8_0")


class Layer(nn.Module):
    def __init__(self, is_sparse):
        rotary = nn.Rotary("halves", n_dims=64)
        projections = [nn.Linear(matrix(heads * SIZE, WIDTH)) for heads in (HEADS, KV_HEADS, KV_HEADS)]
        out = nn.Linear(matrix(WIDTH, HEADS * SIZE))
        mixer = nn.Attention(projections, out, n_heads=HEADS, n_kv_heads=KV_HEADS, head_size=SIZE, rotary=rotary)
        if is_sparse:
            q, k = nn.Linear(matrix(HEADS * SIZE, WIDTH)), nn.Linear(matrix(SIZE, WIDTH))
            sizes = {"head_size": SIZE, "block_size": BLOCK, "n_chosen": BUDGET // BLOCK}
            indexer = nn.BlockIndexer(q, k, q_norm=gg.rms_norm, k_norm=gg.rms_norm, rotary=rotary, **sizes)
            mixer = nn.SparseAttention(mixer, indexer)
        self.embed = nn.Embedding(matrix(512, WIDTH))
        self.stack = nn.Stack([mixer], gg.rms_norm)

    def layer_states(self):
        return self.stack.states

    def __call__(self, step, caches):
        return self.stack(self.embed(step.tokens), step, caches)


def milliseconds_per_token(engine, n_tokens, length):
    """For the last tokens of a sequence. The earlier keys are random."""
    whole = engine.lone_chunk([0] * length)
    for variable in engine.pools[0].variables.values():
        variable.raw().view(np.float16)[...] = RANDOM.standard_normal(variable.shape[1:], np.float32)
    chunk = whole._replace(tokens=list(range(n_tokens)), start=length - n_tokens)
    times = []
    for _ in range(9 if n_tokens == 1 else 2):
        start = time.process_time()
        engine.run([chunk])
        times.append(time.process_time() - start)
    return 1000 * min(times) / n_tokens


if __name__ == "__main__":
    engines = [Engine(Layer(is_sparse), "f16", Planner(1, gg.Backend("cpu"))) for is_sparse in (False, True)]
    print("context  step   dense  sparse  (ms for each token)")
    for length in (512, 8192, 32768):
        for n_tokens in (1, 128):
            dense, sparse = (milliseconds_per_token(engine, n_tokens, length) for engine in engines)
            print(f"{length:7} {n_tokens:5} {dense:7.2f} {sparse:7.2f}")
