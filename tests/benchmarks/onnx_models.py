"""ONNX files beside ONNX Runtime, as a Markdown table. It needs the oracles, onnxscript and silero-vad."""

import argparse
import statistics
import time
from pathlib import Path

import files
import onnxruntime
import published_onnx as published
from published_onnx import KOKORO, MINILM, PIPER, floats, from_hub, silero

import ggml_cy as gg

THREADS, LEAST_SECONDS = 2, 0.3


def exported(name):
    if not Path(path := str(files.kept(f"{name}.onnx"))).exists():
        model, side = published.network(name)
        published.export(model, path, side, name == "detr")
    return path


# The file, and the inputs for a round. Those that change their shape with it need new plans, as sentences do.
CASES = {
    "Silero, 11 s": (lambda: silero("silero_vad_16k_sequence.onnx"), lambda _: published.frames(343)),
    "MiniLM, 8 x 128 tokens": (lambda: from_hub(MINILM, "onnx/model.onnx"), lambda _: published.tokens(8, 128)),
    "MiniLM quantized, 8 x 128 tokens": (
        lambda: from_hub(MINILM, "onnx/model_quantized.onnx"),
        lambda _: published.tokens(8, 128),
    ),
    "ResNet-50, 1 image": (lambda: exported("resnet"), lambda _: {"pixels": floats(1, 3, 224, 224)}),
    "ViT-base, 1 image": (lambda: exported("vit"), lambda _: {"pixels": floats(1, 3, 224, 224)}),
    "DETR, 1 image of 512 x 512": (lambda: exported("detr"), lambda _: {"pixels": floats(1, 3, 512, 512)}),
    "Piper, one sentence again": (lambda: from_hub(*PIPER), lambda _: published.phonemes(50)),
    "Piper, a new length each time": (lambda: from_hub(*PIPER), lambda turn: published.phonemes(46 + turn)),
    "Kokoro, a new length each time": (
        lambda: from_hub(KOKORO, "onnx/model.onnx"),
        lambda turn: published.kokoro_inputs(36 + turn),
    ),
}


def milliseconds(session, inputs, repeats):
    time.sleep(0.2)  # for the other's threads to stop spinning
    start, n_calls = time.perf_counter(), 0
    while not n_calls or (repeats and time.perf_counter() - start < LEAST_SECONDS):
        session.run(None, inputs)
        n_calls += 1
    return 1000 * (time.perf_counter() - start) / n_calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the titles")
    parser.add_argument("--rounds", type=int, default=7)
    options, settings = parser.parse_args(), onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = THREADS, 3
    print("| Milliseconds | ggml-cy | ONNX Runtime | Times as fast |\n|---|--:|--:|--:|")
    for title, (find, inputs_for) in CASES.items():
        if options.only not in title:
            continue
        sessions = [engine.InferenceSession(find(), settings) for engine in (gg.importers, onnxruntime)]
        turns = map(inputs_for, range(1 + options.rounds))
        _, *rounds = ([milliseconds(one, inputs, "new" not in title) for one in sessions] for inputs in turns)
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {title} | {ours:.1f} | {theirs:.1f} | {statistics.median(b / a for a, b in rounds):.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
