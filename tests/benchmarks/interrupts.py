"""The longest time for which Ctrl-C would wait, in single steps with extreme shapes, as a Markdown table."""

import contextlib
import signal
import time

import numpy as np

import ggml_cy as gg

N = 1 << 27  # elements: 512 MB of floats
WATCHED_SECONDS = 1


def longest_wait(work):
    moments = [time.perf_counter()]

    def look(*_):
        moments.append(time.perf_counter())
        if moments[-1] - moments[0] > WATCHED_SECONDS:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, look)
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff([*moments, time.perf_counter()]).max()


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


def main():
    print("| Work | Longest wait, s |\n|---|--:|")
    for name, tensor in cases():
        print(f"| {name} | {longest_wait(gg.Graph(tensor).plan().compute):.2f} |", flush=True)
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
