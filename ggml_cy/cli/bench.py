"""The command that measures speed."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ggml_cy as gg
from ggml_cy._base.checks import checked_count
from ggml_cy._core import _cpu_limits, _has_encoder
from ggml_cy.cli.options import MODEL_HELP, Command, add_json, add_language_model, load_model
from ggml_cy.formats.conversion.mixes import MIXES
from ggml_cy.models.registry import Family, output_weight

# Floats that fit the first, second and third level of a typical cache, and too many for any.
SIZES = [1 << 12, 1 << 16, 1 << 20, 1 << 24]
CODEC_STEPS = ("quantize", "quantize_ref", "dequantize", "quantize_activations", "vec_dot")


def best_seconds(work: Callable[[], object], rounds: int, least_seconds: float = 0.01) -> float:
    best = float("inf")
    for _ in range(rounds):
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < least_seconds or not calls:
            work()
            calls += 1
        best = min(best, elapsed / calls)
        if elapsed > 0.5:  # long enough to be steady
            break
    return best


def codec_speeds(dtype: str, size: int, rounds: int, n_threads: int | None) -> dict[str, Any]:
    traits = gg.type_traits(dtype)
    if traits.vec_dot_type is None:
        raise gg.UnsupportedError(f"type {dtype} has no codec")
    if size < 1 or size % 256:
        raise gg.ArgumentError(f"a size must be a positive multiple of 256, got {size}")
    activations = gg.type_traits(traits.vec_dot_type)
    values = np.random.default_rng(0).standard_normal((size // 256, 256), np.float32)
    importance = None if _has_encoder(dtype) else np.ones(256)  # some types cannot do without
    encode = functools.partial(gg.quantize, values, dtype, importance=importance)
    raw, other = encode(), activations.from_float(values)
    steps: list[Callable[[], object]] = [
        functools.partial(encode, n_threads=n_threads),
        functools.partial(encode, n_threads=1),
        functools.partial(traits.to_float, raw),
        functools.partial(activations.from_float, values),
        functools.partial(traits.vec_dot, raw, other),
    ]
    speeds = {name: size / best_seconds(step, rounds) for name, step in zip(CODEC_STEPS, steps, strict=True)}
    return {"type": traits.dtype, "size": size, **speeds}


def bench_codecs(arguments: argparse.Namespace) -> None:
    rows: list[dict[str, Any]] = []
    for dtype in arguments.type or [dtype for dtype in gg.DType if dtype in MIXES]:
        for size in arguments.size or SIZES:
            row = codec_speeds(dtype, size, arguments.rounds, arguments.threads)
            if not arguments.json and not rows:
                print("Millions of elements per second; only `quantize` uses several threads.")
                print(f"{'type':<8}{'size':>10}" + "".join(f"  {name}" for name in CODEC_STEPS))
            if not arguments.json:
                cells = "".join(f"{row[name] / 1e6:>{len(name) + 2}.0f}" for name in CODEC_STEPS)
                print(f"{row['type']:<8}{size:>10}{cells}", flush=True)
            rows.append(row)
    if arguments.json:
        print(json.dumps(rows))


def time_model(model: gg.LanguageModel, n_prompt: int, n_decode: int, depth: int, seed: int) -> tuple[float, float]:
    """Tokens per second for a prompt and for decoding, each after `depth` tokens."""
    tokens = np.random.default_rng(seed).integers(model.vocab_size, size=(2, depth + max(n_prompt, n_decode)))
    tokens[1, :depth] = tokens[0, :depth]
    model.reset()
    if depth:
        model.next_logits(tokens[0, :depth])
    start = time.perf_counter()
    model.next_logits(tokens[0, : depth + n_prompt])
    middle = time.perf_counter()
    for length in range(depth + 1, depth + n_decode + 1):
        model.next_logits(tokens[1, :length])
    return n_prompt / (middle - start), n_decode / (time.perf_counter() - middle)


def weight_costs(path: str) -> tuple[int, int, bool]:
    """The operations of a prompt token and the bytes of a decoded one, without attention; and whether in int8."""
    with gg.GGUF(path) as file:
        drafts = tuple(name.partition("nextn.")[0] for name in file.tensors if ".nextn." in name)
        matrices = {name: t for name, t in file.tensors.items() if name.startswith("blk.") and t.ndim == 2}
        layers = [t for name, t in matrices.items() if not name.startswith(drafts)]
        output = file.tensors[output_weight(Family, file.tensors)]
    is_quantized = any(gg.type_traits(t.dtype).is_quantized for t in layers)
    return 2 * sum(t.size for t in layers), sum(t.nbytes for t in [*layers, output]), is_quantized


def bench_model(arguments: argparse.Namespace) -> None:
    n_prompt, n_decode = checked_count(arguments.prompt, "-p", 1), checked_count(arguments.decode, "-n", 1)
    depth, model = checked_count(arguments.depth, "-d", 0), load_model(arguments)
    if depth + max(n_prompt, n_decode) > model.context_length:
        raise gg.ArgumentError(f"the context holds {model.context_length} tokens; lower -p, -n or -d")
    rounds = [time_model(model, n_prompt, n_decode, depth, seed) for seed in range(arguments.rounds)]
    prompt, decode = np.max(rounds, axis=0).tolist()
    if model.backend.name not in ("cpu", "blas"):  # the CPU's limits say nothing about a device
        if arguments.json:
            phases = {
                "prompt": {"tokens": n_prompt, "tokens_per_second": prompt},
                "decode": {"tokens": n_decode, "tokens_per_second": decode},
            }
            print(json.dumps({"backend": model.backend.name, "depth": depth, **phases}))
            return
        print(f"{model.backend.name}, depth {depth}, best of {arguments.rounds}")
        print(f"prompt {n_prompt:>6}{prompt:>10.1f} tokens/s")
        print(f"decode {n_decode:>6}{decode:>10.1f} tokens/s")
        return
    limits = _cpu_limits(model.n_threads)
    operations, n_bytes, is_quantized = weight_costs(model.path)
    compute_share = prompt * operations / limits["int8_operations" if is_quantized else "float_operations"]
    bandwidth_share = decode * n_bytes / limits["bytes_read"]
    if arguments.json:
        report = {
            "cpu": gg.cpu_isa(),
            "threads": model.n_threads,
            "depth": depth,
            "prompt": {"tokens": n_prompt, "tokens_per_second": prompt, "share_of_peak": compute_share},
            "decode": {"tokens": n_decode, "tokens_per_second": decode, "share_of_bandwidth": bandwidth_share},
            "limits_per_second": limits,
        }
        print(json.dumps(report))
        return
    print(f"{gg.cpu_isa()}, {model.n_threads} threads, depth {depth}, best of {arguments.rounds}")
    peak = "int8" if is_quantized else "f32"
    print(f"prompt {n_prompt:>6}{prompt:>10.1f} tokens/s  {compute_share:.0%} of the {peak} peak")
    print(f"decode {n_decode:>6}{decode:>10.1f} tokens/s  {bandwidth_share:.0%} of the memory bandwidth")
    print(
        f"limits: {limits['bytes_read'] / 1e9:.1f} GB/s, {limits['float_operations'] / 1e9:.0f} GFLOP/s in f32, "
        f"{limits['int8_operations'] / 1e9:.0f} GOP/s in int8"
    )


def describe_bench(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser, f"{MODEL_HELP}; or the word `quant`, for the codecs")
    parser.add_argument("-r", "--rounds", type=int, default=3, metavar="N", help="the best counts (default: 3)")
    add_json(parser)
    model, codecs = parser.add_argument_group("for a model"), parser.add_argument_group("for `quant`")
    model.add_argument("-p", "--prompt", type=int, default=512, metavar="N", help="prompt tokens (default: 512)")
    model.add_argument("-n", "--decode", type=int, default=128, metavar="N", help="decoded tokens (default: 128)")
    model.add_argument("-d", "--depth", type=int, default=0, metavar="N", help="tokens already cached (default: 0)")
    codecs.add_argument("--type", action="append", help="may be repeated (default: all)")
    codecs.add_argument("--size", action="append", type=int, metavar="N", help="elements; may be repeated")


def bench(arguments: argparse.Namespace) -> None:
    """Time a model against this machine's limits, or time the codecs."""
    checked_count(arguments.rounds, "--rounds", 1)
    (bench_codecs if arguments.model == "quant" else bench_model)(arguments)


COMMANDS: dict[str, Command] = {"bench": (describe_bench, bench)}
