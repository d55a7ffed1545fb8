"""How the CPU's speed grows with its threads, beside llama-bench, as a Markdown table."""

import argparse
import json
import subprocess

import files
import numpy as np

import ggml_cy as gg
from ggml_cy._core import _cpu_limits
from ggml_cy.cli.bench import time_model

N_PROMPT, N_DECODE = 256, 32


def ours(path, n_threads, options):
    with gg.load(path, backend="cpu", n_threads=n_threads, context_length=2 * N_PROMPT) as model:
        rounds = [time_model(model, N_PROMPT, N_DECODE, 0, seed) for seed in range(1 + options.rounds)]
    return np.median(rounds[1:], axis=0)  # the first round plans


def theirs(path, n_threads, options):
    arguments = ["-m", path, "-p", N_PROMPT, "-n", N_DECODE, "-t", n_threads, "-r", options.rounds, "-o", "json"]
    arguments += ["-fa", 1, "-ngl", 0, "-dev", "none"]
    done = subprocess.run([options.llama_bench, *map(str, arguments)], capture_output=True, check=True)
    return [np.median(test["samples_ts"]) for test in json.loads(done.stdout)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", default="llama-bench", metavar="PROGRAM")
    parser.add_argument("--model", default="Llama 1B", choices=files.SHAPES)
    parser.add_argument("--mix", default="q4_k_m")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    path = files.gguf(options.model, options.mix)
    print(f"{options.model} {options.mix.upper()} with {gg.cpu_isa()}. Tokens per second.\n")
    print("| Threads | Prompt | llama.cpp | Ratio | Decoding | llama.cpp | Ratio | Memory, GB/s |\n|" + "--:|" * 8)
    for n_threads in options.threads:
        speeds = zip(*(side(path, n_threads, options) for side in (ours, theirs)), strict=True)
        cells = " | ".join(f"{own:,.1f} | {peer:,.1f} | {own / peer:.2f}" for own, peer in speeds)
        print(f"| {n_threads} | {cells} | {_cpu_limits(n_threads)['bytes_read'] / 1e9:.0f} |", flush=True)


if __name__ == "__main__":
    main()
