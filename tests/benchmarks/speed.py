"""The speed targets beside their peers, as a Markdown table. docs/performance.md has the method and the set-up."""

import argparse
import itertools
import os
import subprocess
import sys
import timeit
from typing import NamedTuple

import applications
import files
import numpy as np
import runners
from runners import take_turns

import ggml_cy as gg
from ggml_cy.cli.bench import weight_costs

HEADLINE = [("SmolLM2", "q8_0", 2.0), ("SmolLM2", "q4_0", 2.0), ("GPT-2", "q4_k_m", 2.0), ("SmolLM2", "f16", 1.4)]
ENGINES = "ggml-cy", "llama.cpp"
OTHER_TYPES = [
    "f32",
    "bf16",
    "q4_1",
    "q5_0",
    "q5_1",
    "q2_k",
    "q3_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
    "mxfp4",
    "tq1_0",
    "tq2_0",
]


class Row(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    ratio: float  # above 1 is better
    target: float
    limit: str = ""  # of the machine: "peak" or "bandwidth"
    share: float = 0  # of that limit
    target_share: float = 0

    @property
    def is_missed(self):
        if self.share < self.target_share:
            return True
        return self.ratio < self.target and not (self.limit == "bandwidth" and self.share >= 0.9)


def versus(work, ours, peer, theirs, target, limit=()):
    return Row(work, np.median(ours), peer, np.median(theirs), np.median(ours / theirs), target, *limit)


def at_most(work, ours, limit):
    return Row(work, ours, "limit", limit, limit / ours, 1)


def against_llama_cpp(options, model, mix, targets, label="", depth=0, envs=({}, {}), extra=(), wanted=(0, 0)):
    path, work = files.gguf(model, mix), f"{model} {mix.upper()}{label}"
    sides = [(runners.ggml_cy, [path, depth], envs[0]), (runners.llama_cpp, [path, depth], envs[1]), *extra]
    ours, theirs, *others = take_turns(sides, options.rounds)
    limits = (), ()
    if others:
        operations, n_bytes, is_quantized = weight_costs(str(path))
        shares = ours * [operations, n_bytes] / 1e9 / others[0][:, [2 if is_quantized else 1, 0]]
        limits = zip(("peak", "bandwidth"), np.median(shares, 0), wanted, strict=True)
    for phase, (name, limit) in enumerate(zip(("prompt", "decode"), limits, strict=True)):
        yield versus(f"{work}, {name}", ours[:, phase], "llama.cpp", theirs[:, phase], targets[phase], limit)
    if len(others) > 1:
        yield versus(f"{work}, prompt", ours[:, 0], "CTranslate2 int8", others[1][:, 0], 1)


def headline(options):
    for model, mix, target in HEADLINE:
        peers = [(runners.ctranslate2, [files.ctranslate2(model)], {})] * (mix != "f16")
        yield from against_llama_cpp(options, model, mix, (target, 1.3), extra=[(runners.limits, [], {}), *peers])


def deep(options):
    yield from against_llama_cpp(options, "SmolLM2", "q8_0", (1.3, 1.3), " at depth 4096", depth=4096)


def large(options):
    """The targets for prompts are for CPUs with VNNI and BF16."""
    if "bf16" not in gg.cpu_isa() and "amx" not in gg.cpu_isa():
        print(f"At the level {gg.cpu_isa()}, the rows for BF16 or VNNI instructions are unmeasured.", file=sys.stderr)
    for model in options.shapes:
        is_first = model == options.shapes[0]  # the others would take too long in every type
        for mix in ("q4_0", "q4_k_m", "q8_0", "bf16", "f16") if is_first else ("q4_k_m", "q8_0"):
            targets = {"bf16": 2, "f16": 1.4}.get(mix, 3.5), 1.25
            wanted = 0.75 * mix.startswith("q"), 0.95 * (mix == "q4_k_m")
            yield from against_llama_cpp(options, model, mix, targets, extra=[(runners.limits, [], {})], wanted=wanted)


def drop_in(options):
    if not options.core:
        return
    envs = {"LD_PRELOAD": os.path.abspath(options.core)}, {}
    for mix in ("q4_0", "q4_k_m", "q8_0"):
        sides = [(runners.llama_cpp, [files.gguf("Llama 1B", mix)], env) for env in envs]
        ours, theirs = take_turns(sides, options.rounds)
        for phase, (name, target) in enumerate([("prompt", 2), ("decode", 1)]):
            work = f"llama.cpp on our core, Llama 1B {mix.upper()}, {name}"
            yield versus(work, ours[:, phase], "on its own", theirs[:, phase], target)
    for n_beams in (1, 5):
        arguments = [files.whisper_cpp("Whisper base"), dict(files.recordings())["two minutes"], n_beams]
        ours, theirs = take_turns([(runners.whisper_cpp, arguments, env) for env in envs], options.rounds)
        yield versus(f"whisper.cpp on our core, base F16, beam of {n_beams}", ours, "on its own", theirs, 1.4)


def long_prompts(options):
    """The long prompt's time includes storing it."""
    work = f"{options.shapes[0]} Q4_K_M"
    path = files.gguf(options.shapes[0], "q4_k_m")
    (seconds,) = take_turns([(runners.long_prompt, [path, 8192], {})], options.rounds)
    short, long, fresh, stored = seconds.T
    yield versus(f"{work}, prompt of 8,192", 8192 / long, "prompt of 512", runners.N_PROMPT / short, 0.7)
    work += ", first token after a restart with 8,192 stored, s"
    yield Row(work, np.median(stored), "none stored", np.median(fresh), np.median(fresh / stored), 20)


def checking(options):
    for model in options.shapes:
        (cost,) = take_turns([(runners.few_tokens, [files.gguf(model, "q4_k_m"), 5], {})], options.rounds)
        yield at_most(f"{model} Q4_K_M, 5 tokens in one pass, times the time of one", np.median(cost), 1.25)


def speculation(options):
    for task, (question, target) in files.TASKS.items():
        (speeds,) = take_turns([(runners.answer, [files.gguf("Granite 350M", "q8_0"), question], {})], options.rounds)
        yield versus(f"Granite 350M Q8_0, {task}", speeds[:, 0], "no speculation", speeds[:, 1], target)


def drafts(options):
    path, draft = files.gguf("SmolLM2-1.7B", "q8_0"), files.gguf("SmolLM2", "q8_0")
    for task, (question, target) in files.DRAFTED_TASKS.items():
        (speeds,) = take_turns([(runners.answer, [path, question, draft, 160], {})], options.rounds)
        work = f"SmolLM2-1.7B Q8_0 with the 135M as draft, {task}"
        yield versus(work, speeds[:, 0], "no speculation", speeds[:, 1], target)
    path = files.random_family("Qwen3.5-4B", "q4_k_m", drafts=True)
    (speeds,) = take_turns([(runners.guessed_at_a_rate, [path, 0.8], {})], options.rounds)
    work = "Qwen3.5-4B Q4_K_M with its draft layer, acceptance set to 80%"
    yield versus(work, speeds[:, 0], "no speculation", speeds[:, 1], 1.5)


def mapped(options):
    for model, mix in itertools.product(options.shapes, ("q4_0", "q4_k_m", "q8_0", "f16")):
        path = files.gguf(model, mix)
        sides = [(runners.ggml_cy, [path, 0, 1, runners.THREADS, "mapped"], {}), (runners.llama_cpp, [path, 0, 1], {})]
        ours, theirs = take_turns(sides, options.rounds)
        yield versus(f"{model} {mix.upper()} mapped, decode", ours[:, 1], "llama.cpp", theirs[:, 1], 1)


def starting(options):
    path = files.gguf("Llama 3B", "q4_k_m")
    ours, theirs = take_turns([(runners.first_token, [path, engine], {}) for engine in ENGINES], options.rounds)
    yield Row(
        "Llama 3B Q4_K_M, first token, s", np.median(ours), "llama.cpp", np.median(theirs), np.median(theirs / ours), 1
    )
    code = (
        f"model = gg.load({str(path)!r}, weights='mapped'); model.generate(' a' * 128, max_tokens=16, ignore_eos=True)"
    )
    yield at_most("Llama 3B Q4_K_M mapped, private MB", megabytes(code, "RssAnon"), 200)


def families(options):
    for model in files.CONFIGS:
        yield from against_llama_cpp(options, model, "mxfp4" if model == "gpt-oss-20b" else "q4_k_m", (2, 1.15))


def avx2(options):
    ours, model = {"GGML_CY_ISA": "avx2"}, options.shapes[0]
    if options.llama_avx2:
        for mix in ("q4_k_m", "q8_0"):
            envs = ours, {"PYTHONPATH": options.llama_avx2}
            yield from against_llama_cpp(options, model, mix, (1.3, 1.1), " on AVX2", envs=envs)
    if options.release:
        arguments, envs = [files.gguf(model, "q8_0"), 0, "prompt"], (ours, ours | {"PYTHONPATH": options.release})
        now, before = take_turns([(runners.one_sequence, arguments, env) for env in envs], options.rounds)
        yield versus(f"{model} Q8_0 on AVX2, prompt of 256", now, "release", before, 1.5)
    if not (options.llama_avx2 and options.release):
        print("The AVX2 rows need --llama-avx2 and --release.", file=sys.stderr)


def types(options):
    for mix in OTHER_TYPES:
        yield from against_llama_cpp(options, "GPT-2", mix, (1, 1))


def decoded_types(options):
    for dtype in files.FEW_BITS:
        yield from against_llama_cpp(options, "4 layers of Llama 8B", dtype, (1, 1))


def products(options):
    quantized = ["q8_0", "q4_0", "q4_k"]
    sides = [(runners.limits, [], {}), *((runners.product, [dtype], {}) for dtype in [None, "f32", *quantized])]
    limits, torch, f32, *results = take_turns(sides, options.rounds)
    yield versus("4096x4096 by 512, F32, GFLOP/s", f32, "PyTorch", torch, 0.95)
    for dtype, ours in zip(quantized, results, strict=True):
        yield versus(f"4096x4096 by 512, {dtype.upper()}, GOP/s", ours[:, 0], "int8 peak", limits[:, 2], 0.5)


def scheduling(options):
    for mix in ("q8_0", "q4_0"):
        eight, one = take_turns([(runners.batch, [files.gguf("SmolLM2", mix), n], {}) for n in (8, 1)], options.rounds)
        yield versus(f"SmolLM2 {mix.upper()}, 8 sequences", eight, "1 sequence", one, 3)
    cores = gg.default_n_threads()
    crowded, usual = take_turns(
        [(runners.ggml_cy, [files.gguf("SmolLM2", "q8_0"), 0, runners.N_PROMPT, n], {}) for n in (4 * cores, cores)],
        options.rounds,
    )
    for phase, name in enumerate(("prompt", "decode")):
        yield versus(
            f"SmolLM2 Q8_0 on {4 * cores} threads, {name}", crowded[:, phase], f"{cores} threads", usual[:, phase], 0.5
        )


def requests(options):
    for model in ("SmolLM2", "Llama 1B"):
        path = files.gguf(model, "q8_0")
        eight, one = take_turns([(runners.streams, [path, n], {}) for n in (8, 1)], options.rounds)
        yield versus(f"{model} Q8_0, 8 threads that stream", eight, "1 at a time", one, 3)
        ten, one = take_turns([(runners.common_prefix, [path, n], {}) for n in (10, 1)], options.rounds)
        yield at_most(
            f"{model} Q8_0, 10 prompts that share 800 tokens, times the cost of one", np.median(ten / one), 1.5
        )


def serving(options):
    path = files.gguf("Granite 350M", "q8_0")
    constrained, free = applications.extraction(path, 3 * options.rounds).T
    yield versus("Granite 350M Q8_0, 50 extractions with a schema", constrained, "free text", free, 1 / 1.2)
    many, one, theirs = applications.serving(path, options.rounds, options.release).T
    yield versus("Granite 350M Q8_0, serving 16 clients", many, "1 client", one, 3)
    other, target = ("release", 1) if options.release else ("llama-cpp-python's server", 2)
    yield versus("Granite 350M Q8_0, serving 16 clients", many, other, theirs, target)
    if options.release:
        many, _, theirs = applications.serving(path, options.rounds, options.release, fills_caches=True).T
        yield versus("Granite 350M Q8_0, serving 16 clients with a full cache", many, "release", theirs, 1)


def release(options):
    """One sequence, and embedding, against an earlier build. recordings.py has speech."""
    if not options.release:
        return
    import embeddings  # after `files`, which makes the tests' helpers importable

    envs = {}, {"PYTHONPATH": options.release}
    ours, theirs = take_turns([(embeddings.embed, [], env) for env in envs], options.rounds)
    yield versus("all-MiniLM-L6-v2 Q8_0, texts/s", ours, "release", theirs, 1)
    for model, depth, work in itertools.product(
        ("SmolLM2", "Llama 1B"), (0, 4096), ("prompt", "next_logits", "stream")
    ):
        arguments = [files.gguf(model, "q8_0"), depth, work]
        sides = [(runners.one_sequence, arguments, env) for env in envs]
        ours, theirs = take_turns(sides, 10 * options.rounds)
        yield versus(f"{model} Q8_0 at depth {depth}, {work}", ours, "release", theirs, 1)


def embedding(options):
    import embeddings  # after `files`, which makes the tests' helpers importable

    runs = embeddings.embed, embeddings.sentence_transformers, embeddings.onnx_runtime
    ours, torch, onnx = take_turns([(runner, [], {}) for runner in runs], options.rounds)
    yield versus("all-MiniLM-L6-v2 Q8_0, texts/s", ours, "sentence-transformers", torch, 3)
    yield versus("all-MiniLM-L6-v2 Q8_0, texts/s", ours, "ONNX Runtime int8", onnx, 1.3)


def speech(options):
    import transcription

    engines = "ggml-cy", "faster-whisper"
    transcription.recording(False)  # makes the file, once
    for name, is_noisy in {"clean": False, "noisy": True}.items():
        sides = [(transcription.speed_and_error, [engine, is_noisy], {}) for engine in engines]
        ours, theirs = take_turns(sides, options.rounds)
        work = f"Whisper base Q8_0, 5 beams, {name}"
        yield versus(f"{work}, times real time", ours[:, 0], "faster-whisper int8", theirs[:, 0], 2)
        error, their_error = np.median(ours[:, 1]), np.median(theirs[:, 1])
        target = their_error / (their_error + 0.5)
        yield Row(f"{work}, word error in %", error, "faster-whisper int8", their_error, their_error / error, target)
    ours, theirs = take_turns([(transcription.word_starts, [engine], {}) for engine in engines], 1)
    n_close = (abs(ours - theirs) < 0.1 + 1e-6).sum()
    yield Row(
        "jfk.wav, word starts within 0.1 s of faster-whisper's", n_close, "all", ours.size, n_close / ours.size, 0.9
    )


def detection(options):
    weights, onnx, photo = files.yolo()
    sides = [(runners.detect, [weights, photo], {}), (runners.onnx_runtime, [onnx, photo], {})]
    ours, theirs = take_turns(sides, options.rounds)
    yield versus("YOLOv3-tiny, images/s", ours, "ONNX Runtime", theirs, 2)


def tiny_whisper(options):
    models = {runners.transcribe: files.gguf("Whisper", "q8_0"), runners.faster_whisper: files.ctranslate2("Whisper")}
    for name, sound in files.recordings():
        results = take_turns([(runner, [path, sound], {}) for runner, path in models.items()], options.rounds)
        ours, theirs = (calls * len(np.load(sound)) / 16000 for calls in results)
        yield versus(f"Whisper tiny Q8_0, {name}, times real time", ours, "faster-whisper int8", theirs, 1.3)


def megabytes(code, field="VmHWM"):
    """Of a new process that runs the code; by default, its peak. Linux only."""
    report = f"\nprint(next(line for line in open('/proc/self/status') if '{field}' in line).split()[1])"
    return int(subprocess.check_output([sys.executable, "-c", "import ggml_cy as gg\n" + code + report])) * 1024 / 1e6


def overheads(options):
    x, values = gg.Context().input(8), np.ones(8, np.float32)
    names = {"x": x, "plan": gg.Graph(x + x).plan(2), "inputs": {x: values}}
    for work, code, limit in [
        ("Building a node, us", "x + x", 0.9),
        ("Replaying one node, us", "plan.compute(inputs)", 3),
    ]:
        yield at_most(work, np.median(timeit.repeat(code, number=10000, repeat=9, globals=names)) * 100, limit)

    files.gguf("SmolLM2", "q8_0")
    command = [
        sys.executable,
        "-m",
        "ggml_cy",
        "generate",
        files.NAMES["SmolLM2"],
        "The capital of France is",
        "-n",
        "1",
    ]
    starts = [runners.timed(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(5)]
    yield at_most("Start to first token and exit, s", np.median(starts), 1)

    for model, mix, cache_per_token in [("SmolLM2", "q8_0", 30 * 3 * 256), ("Llama 1B", "q4_k_m", 16 * 8 * 256)]:
        path = files.gguf(model, mix)
        peak = megabytes(f"gg.load({str(path)!r}, n_threads=2).generate(' a' * 512, max_tokens=128, ignore_eos=True)")
        yield at_most(
            f"{model} {mix.upper()}, peak MB", peak, (1.2 * os.path.getsize(path) + 640 * cache_per_token) / 1e6 + 150
        )

    source, path = files.gguf("SmolLM2", "f32"), files.kept("quantized.gguf")
    peak = megabytes(f"gg.convert({str(source)!r}, {str(path)!r}, quantize='q4_0', progress=False)")
    largest = max(tensor.nbytes for tensor in gg.GGUF(source).tensors.values())
    yield at_most("Quantizing SmolLM2 F32 (540 MB), peak MB", peak, 2 * largest / 1e6)

    path = files.kept("vocabulary.gguf")
    words = [f"token{i}" for i in range(150_000)]
    gg.write_gguf(path, metadata={"tokens": words, "merges": words, "types": np.ones(len(words), np.int32)})
    opening = timeit.repeat(lambda: gg.GGUF(path).metadata["tokens"], number=1, repeat=9)
    yield at_most("Opening a GGUF and listing 150,000 tokens, ms", np.median(opening) * 1e3, 30)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    usual = large, avx2, long_prompts, checking, drafts, speculation, detection
    models = mapped, starting, families, headline, deep, types, decoded_types, drop_in
    others = products, scheduling, requests, serving, release, embedding, speech, tiny_whisper, overheads
    groups = {group.__name__: group for group in (*usual, *models, *others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=[group.__name__ for group in usual])
    parser.add_argument("--shapes", nargs="+", choices=files.SHAPES, default=["Llama 1B", "Llama 3B"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-avx2", metavar="FOLDER", help="where llama-cpp-python is installed, built for AVX2")
    parser.add_argument("--release", metavar="FOLDER", help="where an earlier ggml-cy is installed")
    parser.add_argument("--core", metavar="LIBRARY", help="our libggml.so, to run llama.cpp and whisper.cpp on")
    options, rows = parser.parse_args(), []
    print(f"{gg.cpu_isa()}, {runners.THREADS} threads. Tokens per second unless stated.\n")
    print("| Work | ggml-cy | Against | | Ratio | Target | |\n|---|--:|---|--:|--:|--:|---|")
    for name in options.only:
        for row in groups[name](options):
            remarks = ["**missed**"] if row.is_missed else []
            if row.limit:
                remarks.append(f"{row.share:.0%} of {row.limit}")
            if row.target_share:
                remarks.append(f"target {row.target_share:.0%}")
            cells = row.work, figure(row.ours), row.peer, figure(row.theirs), f"{row.ratio:.2f}", f"{row.target:.3g}"
            print("|", " | ".join([*cells, ", ".join(remarks)]), "|", flush=True)
            rows.append(row)
    return any(row.is_missed for row in rows)


if __name__ == "__main__":
    sys.exit(main())
