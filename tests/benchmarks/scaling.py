"""Time and peak memory at some size and at ten times that, each in a new process, as a Markdown table."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import files
import numpy as np
import speech
from oracles import WHISPER

import ggml_cy as gg


def chain(n, folder):
    def work():
        y = x = gg.Context().variable(np.ones(8))
        for _ in range(n // 2):
            y = gg.tanh(y) + x
        gg.Graph(y, *gg.grad(y.sum(), [x])).save(folder / "graph.gguf")
        gg.Graph.load(folder / "graph.gguf").compute()

    return work


def outputs(n, folder):
    def work():
        inputs = {gg.Context().input(8): np.ones(8) for _ in range(n)}
        graph = gg.Graph(*(x + 1 for x in inputs))
        graph.compute(inputs), graph.to_dot()

    return work


def tensors(n, folder):
    def work():
        gg.write_gguf(folder / "many.gguf", {f"t{i}": np.ones((8, 32), np.float32) for i in range(n)})
        with gg.GGUF(folder / "many.gguf") as file:
            gg.compute(gg.stack([gg.mul_mat(weights, np.ones(32)) for weights in file.tensors.values()]))

    return work


def vocabulary(n, folder):
    files.SHAPES[name := f"Llama with {n} tokens"] = (64, 64, 1, 1, 1, n)
    path = files.random_llama(name, "q8_0")
    return lambda: gg.load(path).generate("Hello", max_tokens=200, ignore_eos=True, seed=0)


def audio(seconds, folder):
    story = np.load(dict(files.recordings())["two minutes"])
    model, samples = gg.load(WHISPER), np.resize(story, seconds * speech.RATE)
    model.transcribe(samples[: 5 * speech.RATE])
    return lambda: model.transcribe(samples)


WORK = {
    "Nodes: build, differentiate, save, load, compute": (chain, 20_000),
    "Inputs and outputs: build, compute, draw": (outputs, 10_000),
    "Tensors: write, open, pack, compute": (tensors, 5_000),
    "Vocabulary: load, tokenize, generate": (vocabulary, 100_000),
    "Seconds of audio: transcribe": (audio, 120),
}


def measure(prepare, size):
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(size, Path(folder))
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, start = resident("VmRSS"), time.perf_counter()
        work()
        return time.perf_counter() - start, resident("VmHWM") - before


def resident(key):
    """In MB."""
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if key in line) / 1e3
    )


def main():
    print("| Work | Size | Seconds | At 10x | Added MB | At 10x |\n|---|" + "--:|" * 5)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (prepare, size) in WORK.items():
            small, large = (pool.apply(measure, (prepare, n)) for n in (size, 10 * size))
            print(
                f"| {name} | {size:,} | {small[0]:.2f} | {large[0]:.2f} | {small[1]:.0f} | {large[1]:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
