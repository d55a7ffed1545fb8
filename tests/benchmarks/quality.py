"""Size against KL divergence from F16, for our files and llama.cpp's. docs/quantization.md has the method."""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

import files
import llama_cpp
import numpy as np

import ggml_cy as gg
from ggml_cy.models.evaluation import evaluate

sys.path.insert(0, str(Path(__file__).parent.parent))
import oracles

WINDOW, N_WINDOWS = 512, 6
MIXES = ["q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "iq4_xs", "q3_k_m", "q2_k"]
SERIES = ["ggml-cy", "llama.cpp", "ggml-cy, calibrated", "llama.cpp, calibrated"]


def logits_in_llama_cpp(path):
    model = llama_cpp.Llama(str(path), n_ctx=WINDOW, flash_attn=True, logits_all=True, n_threads_batch=2, verbose=False)

    def logits(tokens):
        model.reset()
        model.eval(tokens)
        return model.scores[: len(tokens)]

    return logits


def draw(points, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for i, name in enumerate(SERIES):
        sizes, divergences = np.array([row[i] for row in points.values()]).T
        axes.semilogy(
            sizes, divergences, "oxoX"[i], color=f"C{i % 2}", fillstyle="full" if i > 1 else "none", label=name
        )
    for mix, row in points.items():
        axes.annotate(mix.upper(), row[0], xytext=(6, 3), textcoords="offset points", fontsize=8)
    axes.set(xlabel="file size, MB", ylabel="KL divergence from F16")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=files.NAMES, default="GPT-2")
    parser.add_argument("--mixes", nargs="+", default=MIXES)
    parser.add_argument("--chart", metavar="FILE.svg")
    options = parser.parse_args()
    source, path, text, matrix = (
        files.gguf(options.model, "f16"),
        folder / "a.gguf",
        folder / "a.txt",
        folder / "m.gguf",
    )
    reference = gg.load(source)
    tokens = reference.tokenizer.encode(oracles.prose()[70000:])[: N_WINDOWS * WINDOW]
    reference_logits = functools.cache(reference.logits)
    text.write_text(oracles.prose()[:20000])
    importance = reference.importance(text.read_text())
    oracles.llama_cpp("imatrix", "-m", source, "-f", text, "-o", matrix, "-c", WINDOW, "--no-ppl")

    def divergence(logits):
        return evaluate(
            logits, tokens, window=WINDOW, reference=lambda chunk: reference_logits(tuple(chunk))
        ).kl_divergence

    def point():
        return path.stat().st_size / 1e6, divergence(gg.load(path).logits)

    print(
        "| Mix | MB, ours | MB, theirs | Ours | Theirs | Ours, calibrated | Theirs, calibrated | Theirs in llama.cpp |"
    )
    print("|---|" + "--:|" * 7)
    points = {}
    for mix in options.mixes:
        row = points[mix] = []
        for calibrated in (False, True):
            gg.convert(source, path, quantize=mix, importance=importance if calibrated else None, progress=False)
            row.append(point())
            path.unlink()
            oracles.llama_cpp("quantize", *["--imatrix", matrix] * calibrated, source, path, mix)
            row.append(point())
            if not calibrated:
                native = divergence(logits_in_llama_cpp(path))
        figures = [f"{size:.1f}" for size, _ in row[:2]] + [f"{kl:.4f}" for kl in [*(kl for _, kl in row), native]]
        print(f"| {mix.upper()} | {' | '.join(figures)} |", flush=True)
    if options.chart:
        draw(points, options.chart)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
