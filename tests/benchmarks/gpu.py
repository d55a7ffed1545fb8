"""Language models on a GPU beside llama-bench, as a Markdown table. docs/performance.md has the method."""

import argparse
import json
import subprocess

import files
import numpy as np

import ggml_cy as gg
from ggml_cy.cli.bench import time_model

N_PROMPT, N_DECODE = 512, 128
WORK = [
    ("Llama 135M", "q8_0", 0),
    ("Llama 1B", "q4_k_m", 0),
    ("Llama 1B", "f16", 0),
    ("Llama 1B", "q4_k_m", 4096),
    ("Llama 8B", "q4_0", 0),
    ("Llama 8B", "q4_k_m", 0),
]


def ours(path, depth, options):
    model = gg.load(path, backend=options.backend, context_length=depth + N_PROMPT)
    rounds = [time_model(model, N_PROMPT, N_DECODE, depth, seed) for seed in range(2 + options.rounds)]
    return np.median(rounds[2:], axis=0)  # the first round plans, and the second records


def theirs(path, depth, options):
    arguments = ["-m", path, "-p", N_PROMPT, "-n", N_DECODE, "-d", depth, "-r", options.rounds, "-fa", 1, "-o", "json"]
    done = subprocess.run([options.llama_bench, *map(str, arguments)], capture_output=True, check=True)
    return [np.median(test["samples_ts"]) for test in json.loads(done.stdout)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--llama-bench", default="llama-bench", metavar="PROGRAM", help="built for the same GPU")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{gg.Backend(options.backend).description}. Tokens per second.\n")
    print("| Model | Prompt | llama.cpp | Ratio | Decoding | llama.cpp | Ratio |\n|---|" + "--:|" * 6)
    for model, mix, depth in WORK:
        speeds = zip(*(side(files.gguf(model, mix), depth, options) for side in (ours, theirs)), strict=True)
        cells = " | ".join(f"{own:,.0f} | {peer:,.0f} | {own / peer:.2f}" for own, peer in speeds)
        print(f"| {model} {mix.upper()}{f' at depth {depth}' * bool(depth)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
