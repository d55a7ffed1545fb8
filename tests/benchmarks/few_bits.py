"""KL divergence from F16 of our IQ files and llama.cpp's, both run by llama.cpp. Fails if ours is higher.

Both sides quantize with one importance matrix, from llama-imatrix. docs/quantization.md has the figures.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import ggml_cy as gg

sys.path.insert(0, str(Path(__file__).parent.parent))
import oracles

WINDOW, N_WINDOWS = 512, 8
MIXES = ["iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq3_xxs", "iq3_xs", "iq3_s", "iq3_m"]
SUMMARY = re.compile(r"Mean +KLD: +(\S+) ± +(\S+)")


def read_importance(path):
    """llama-imatrix stores the sums of squares, and how many inputs they had."""
    tensors = gg.GGUF(path).tensors
    names = [name.removesuffix(".counts") for name in tensors if name.endswith(".counts")]
    return {
        name: tensors[f"{name}.in_sum2"].numpy().ravel() / tensors[f"{name}.counts"].numpy().item() for name in names
    }


def prepare(model, folder, sizes):
    """The F16 file, the importance matrix, and the logits of the F16 file on other text."""
    source, matrix, logits, text = (folder / name for name in ("f16.gguf", "matrix.gguf", "f16.logits", "text.txt"))
    if not source.exists():
        gg.convert(model, source, progress=False)
    if not matrix.exists():
        text.write_text(oracles.prose()[:20000])
        oracles.llama_cpp("imatrix", "-m", source, "-f", text, "-o", matrix, "--no-ppl", *sizes)
    if not logits.exists():
        text.write_text(oracles.prose()[70000:])
        options = "--chunks", N_WINDOWS, "--kl-divergence-base", logits
        oracles.llama_cpp("perplexity", "-m", source, "-f", text, *options, *sizes)
    return source, matrix, logits


def divergence(path, logits, sizes):
    """The mean and its standard error."""
    kept = path.with_suffix(".log")
    log = kept.read_text("utf-8") if kept.exists() else ""
    for _ in range(3):  # on a busy machine, llama-perplexity has ended without its summary
        if not SUMMARY.search(log):
            options = "--kl-divergence", "--kl-divergence-base", logits
            log = "".join(oracles.llama_cpp("perplexity", "-m", path, *options, *sizes))
    kept.write_text(log, "utf-8")
    summary = SUMMARY.search(log) or sys.exit(f"llama-perplexity gave no KL divergence:\n{log[-2000:]}")
    return float(summary[1]), float(summary[2])


def main(temporary):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=oracles.GRANITE)
    parser.add_argument("--mixes", nargs="+", default=MIXES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=temporary, help="keeps llama.cpp's files for the next run")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    sizes = "-c", WINDOW, "-b", WINDOW, "-t", options.threads
    source, matrix, logits = prepare(options.model, options.folder, sizes)
    importance = read_importance(matrix)

    print("| Mix | MB, ours | MB, theirs | Ours | Theirs |\n|---|--:|--:|--:|--:|")
    is_worse = False
    for mix in options.mixes:
        ours, theirs = temporary / f"ours.{mix}.gguf", options.folder / f"theirs.{mix}.gguf"
        gg.convert(source, ours, quantize=mix, importance=importance, n_threads=options.threads, progress=False)
        if not theirs.exists():
            oracles.llama_cpp("quantize", "--imatrix", matrix, source, theirs, mix, options.threads)
        results = [divergence(path, logits, sizes) for path in (ours, theirs)]
        cells = [f"{path.stat().st_size / 1e6:.1f}" for path in (ours, theirs)]
        cells += [f"{mean:.3f} ± {error:.3f}" for mean, error in results]
        print(f"| {mix.upper()} | {' | '.join(cells)} |", flush=True)
        is_worse |= results[0][0] > results[1][0]
    return int(is_worse)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
