"""The longest time for which Ctrl-C would wait, in single steps with extreme shapes, as a Markdown table.

With --processor-time it counts only the time for which the main thread ran, which suits a busy machine.
"""

import contextlib
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ggml_cy as gg

N = 1 << 27  # elements: 512 MB of floats
WATCHED_SECONDS = 1
clock = time.thread_time if "--processor-time" in sys.argv else time.perf_counter


def longest_wait(work):
    moments = [clock()]

    def look(*_):
        moments.append(clock())
        if moments[-1] - moments[0] > WATCHED_SECONDS:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, look)
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff([*moments, clock()]).max()


def cases():
    ctx = gg.Context()
    flat = ctx.from_numpy(np.random.default_rng(0).standard_normal(N, np.float32))
    indices = ctx.from_numpy(np.random.default_rng(0).integers(1000, size=N // 4, dtype=np.int32))
    functions = [gg.exp, gg.sin, gg.softmax, gg.log_softmax, gg.layer_norm, gg.rms_norm, gg.glu, gg.argsort, gg.flip]
    reductions = [gg.sum, gg.max, gg.argmax, gg.cumsum]
    for name, x in {
        "one row": flat[None],
        "two columns": flat.reshape(-1, 2).T,
        "rows": flat.reshape(-1, 4096),
    }.items():
        yield from ((f"{function.__name__}, {name}", function(x)) for function in functions)
        yield from ((f"{function.__name__}, {name}", function(x, -1)) for function in reductions)
        yield f"top_k, {name}", gg.top_k(x, 1000)
        yield f"product, {name}", x @ x.T
        yield f"cast, {name}", x.astype("q4_k")
        yield f"pad, {name}", gg.pad(x, [(0, 0), (1, 1)])
        yield f"tile, {name}", gg.tile(x, 1)
        yield f"get_rows, {name}", gg.get_rows(x, [0])
        yield f"causal_mask, {name}", gg.causal_mask(x)
    yield "sum over a batch", flat.reshape(-1, 64).sum(0)
    yield "sum of a broadcast", gg.broadcast_to(flat[:4096], (1 << 24, 4096)).sum()
    keys, queries, image = flat.reshape(-1, 64), flat[: 64 * 512].reshape(-1, 64), flat.reshape(1, 128, 1024, 1024)
    yield "attention, one query", gg.attention(queries[:1], keys, keys)
    yield "attention, many keys", gg.attention(queries, keys, keys)
    yield "product, deep", flat.reshape(256, -1) @ flat.reshape(256, -1).T
    yield "product, one column", keys @ queries[0]
    yield "out_prod", gg.out_prod(keys, keys)
    yield "rope", gg.rope(keys[:, None], indices[: len(keys)])
    yield "scatter_nd", gg.scatter_nd(flat[:1000], indices[:, None], flat[: N // 4], reduce="add")
    yield "set_rows", gg.set_rows(ctx.zeros((1000, 4)), indices, flat.reshape(-1, 4))
    for size in (3, 11):
        yield f"conv_2d {size}x{size}", gg.conv_2d(image, np.ones((128, 128, size, size)))
    yield "conv_2d, depthwise", gg.conv_2d(image, np.ones((128, 1, 31, 31)), groups=128)
    yield "conv_1d", gg.conv_1d(flat[None], np.ones((1, 1, 255)))
    yield "conv_transpose_2d", gg.conv_transpose_2d(image, np.ones((128, 16, 5, 5)))
    yield "max_pool_1d", gg.max_pool_1d(flat[None], 255, stride=1)
    yield "avg_pool_2d", gg.avg_pool_2d(flat.reshape(1, 1, 8192, -1), 512, stride=8)
    yield "group_norm", gg.group_norm(image, 1)
    yield "interpolate", gg.interpolate(image[:, :1], (8192, 8192), mode="bilinear")


def weight_cases(folder):
    """Names, each with a function that packs or reads one weight of 512 MB."""
    ctx = gg.Context()
    for dtype, shape, is_transposed in [
        ("f32", (1 << 15, 4096), False),
        ("f32", (1 << 15, 4096), True),
        ("f32", (32, 1 << 22), False),
        ("bf16", (1 << 16, 4096), False),
        ("q4_k", (233_016, 4096), False),
    ]:
        raw = gg.quantize(np.ones((1, shape[1]), np.float32), dtype).repeat(shape[0], 0)
        weight = ctx.from_bytes(raw, dtype)
        matrix = weight.T if is_transposed else weight
        product, name = gg.Graph(gg.mul_mat(matrix, ctx.input(matrix.shape[1]))), f"{dtype} {matrix.shape}"
        yield f"packing {name}", product.plan
        product.plan()
        yield f"reading back {name}", weight.raw
        yield f"planning with the bytes of packed {name}", gg.Graph(weight.astype("f16")).plan

    filters = ctx.tensor(np.ones((2048, 2048, 4, 8), np.float32))
    convolution = gg.Graph(gg.conv_2d(ctx.input((2048, 8, 8)), filters))
    yield "packing filters", convolution.plan
    convolution.plan()
    yield "reading back filters", filters.numpy

    path = Path(folder, "weight.gguf")
    gg.write_gguf(path, {"weight": weight})
    file = gg.GGUF(path)
    file.use_private_tensors()  # as a model does
    weight = file.tensors["weight"]
    yield "copying a model's weight from its file", file.close
    file = gg.GGUF(path)
    file.use_private_tensors()
    yield "packing a model's weight from its file", gg.Graph(gg.mul_mat(file.tensors["weight"], ctx.input(4096))).plan


def main():
    print("| Work | Longest wait, s |\n|---|--:|")
    for name, tensor in cases():
        print(f"| {name} | {longest_wait(gg.Graph(tensor).plan().compute):.2f} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, work in weight_cases(folder):
            print(f"| {name} | {longest_wait(work):.2f} |", flush=True)
    ctx, raw = gg.Context(), gg.quantize(np.ones((1, 4096)), "q4_0").repeat(14336, 0)
    layers = gg.Graph(*(gg.mul_mat(ctx.from_bytes(raw, "q4_0"), np.ones(4096)) for _ in range(60)))
    print(f"| planning 2 GB of weights | {longest_wait(layers.plan):.2f} |")
    chain = ctx.input(4)
    for _ in range(500_000):
        chain = gg.flip(gg.tanh(chain))
    print(f"| planning a million nodes | {longest_wait(gg.Graph(chain).plan):.2f} |")
    for dtype in ("f32", "f16"):
        large = np.ones(4 * N, np.float32)
        print(f"| copying 2 GB to {dtype} | {longest_wait(lambda: ctx.tensor(large, dtype)):.2f} |")  # noqa: B023
    tokenizer, text = gg.load("openai-community/gpt2").tokenizer, "One word after another. " * 400_000
    print(f"| tokenizing 10 MB | {longest_wait(lambda: tokenizer.encode(text)):.2f} |")


if __name__ == "__main__":
    main()
