"""The engines under test. Each runs in a process of its own, so that none affects another's threads or memory."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

THREADS, N_PROMPT, N_DECODE = 2, 512, 128
LARGE = 500e6  # bytes of a model that decodes slowly enough to be timed on a quarter of the tokens
PLAIN = {"ignore_eos": True, "speculate": False}  # random weights repeat themselves, which would flatter speculation


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def tokens(seed, n):
    return np.random.default_rng(seed).integers(100, 40000, n).tolist()


def n_decoded(path):
    return N_DECODE // 4 if os.path.getsize(path) > LARGE else N_DECODE


def ggml_cy(path, depth=0, n_prompt=N_PROMPT, n_threads=THREADS, weights="packed"):
    import ggml_cy as gg

    model = gg.load(path, n_threads=n_threads, context_length=depth + 2 * N_PROMPT, weights=weights)
    past = tokens(0, depth)
    model.next_logits(past or [1])
    n_decode = n_decoded(path)

    def run(seed):
        prompt, following = past + tokens(seed, n_prompt), np.array(past + tokens(seed + 1000, n_decode))
        prompt_seconds = timed(lambda: model.next_logits(prompt))
        decode_seconds = timed(lambda: [model.next_logits(following[: depth + i + 1])[0] for i in range(n_decode)])
        return n_prompt / prompt_seconds, n_decode / decode_seconds

    return run


def load_llama_cpp(path, length):
    from llama_cpp import Llama

    return Llama(path, n_ctx=length, n_threads=THREADS, n_threads_batch=THREADS, flash_attn=True, verbose=False)


def llama_cpp(path, depth=0, n_prompt=N_PROMPT):
    model = load_llama_cpp(path, depth + 2 * N_PROMPT)
    model.eval(tokens(0, depth) or [1])

    def run(seed):
        prompt, following = tokens(seed, n_prompt), tokens(seed + 1000, n_decoded(path))
        model.n_tokens = depth  # eval drops what the cache holds beyond this
        prompt_seconds = timed(lambda: model.eval(prompt))
        model.n_tokens = depth
        return n_prompt / prompt_seconds, len(following) / timed(lambda: [model.eval([token]) for token in following])

    return run


def whisper_cpp(path, samples_path, n_beams):
    """Times real time."""
    from pywhispercpp.model import Model

    options = {"n_threads": THREADS, "language": "en", "beam_search": {"beam_size": n_beams, "patience": -1}}
    model = Model(path, params_sampling_strategy=int(n_beams > 1), redirect_whispercpp_logs_to=None, **options)
    samples = np.load(samples_path)
    return lambda seed: [len(samples) / 16000 / timed(lambda: model.transcribe(samples, print_progress=False))]


def long_prompt(path, length):
    """Seconds for a short prompt and a long one, and from opening the file to the long one's logits, twice.

    The first time its `prompt_cache` is empty. The short prompt is timed before and after, as the load may drift.
    """
    import ggml_cy as gg

    plain = gg.load(path, n_threads=THREADS)
    plain.next_logits(tokens(0, N_PROMPT))

    def short(seed):
        plain.reset()
        return timed(lambda: plain.next_logits(tokens(seed, N_PROMPT)))

    def restart(prompt, folder):
        start = time.perf_counter()
        with gg.load(path, n_threads=THREADS, prompt_cache=folder) as model:
            seconds = timed(lambda: model.next_logits(prompt))
            return seconds, time.perf_counter() - start

    def run(seed):
        prompt, before = tokens(seed, length), short(seed)
        with tempfile.TemporaryDirectory() as folder:
            (long, fresh), (_, stored) = restart(prompt, folder), restart(prompt, folder)
        return (before + short(seed)) / 2, long, fresh, stored

    return run


def first_token(path, engine):
    """Seconds from opening a file to its first logits, after the import."""
    if engine == "llama.cpp":
        import llama_cpp  # noqa: F401

        return lambda seed: [timed(lambda: load_llama_cpp(path, 1024).eval(tokens(seed, 8)))]
    import ggml_cy as gg

    options = {"n_threads": THREADS, "context_length": 1024}
    return lambda seed: [timed(lambda: gg.load(path, **options).next_logits(tokens(seed, 8)))]


def few_tokens(path, n_tokens):
    """The time of a step that gives the logits of several tokens, over that of one. The two take turns."""
    import ggml_cy as gg

    model = gg.load(path, n_threads=THREADS)

    def seconds(seed, n):
        return timed(lambda: model.logits(tokens(seed, n)))

    return lambda seed: [np.median([seconds(seed, n_tokens) / seconds(seed, 1) for _ in range(15)])]


def with_and_without_guesses(generate):
    def speed(speculate, seed):
        result = generate(speculate, seed)
        return (len(result.tokens) - 1) / result.decode_seconds

    def run(seed):
        speeds = {speculate: speed(speculate, seed) for speculate in (bool(seed % 2), not seed % 2)}
        return speeds[True], speeds[False]

    generate(True, 0)  # makes the plans
    return run


def answer(path, question, draft=None, max_tokens=256):
    """Tokens per second of a greedy answer, with and without speculation."""
    import ggml_cy as gg

    model, messages = gg.load(path, n_threads=THREADS, draft=draft), [{"role": "user", "content": question}]
    options = {"temperature": 0, "max_tokens": max_tokens}
    return with_and_without_guesses(lambda speculate, _: model.chat(messages, speculate=speculate, **options))


def guessed_at_a_rate(path, hit_rate):
    """The same for random draft layers. Every pass is computed, but the tokens are dealt so that this share agree."""
    import ggml_cy as gg
    from ggml_cy.generation.continuation import Continuation
    from ggml_cy.generation.sampling import Sampling

    choose, true_token = Sampling.choose, Continuation._choose

    def guess(sampling, logits, history, draw):
        choose(sampling, logits, history, draw)
        return 1000 + len(history) + (np.random.default_rng([history[0], len(history)]).random() >= hit_rate)

    def token(request, *arguments):
        true_token(request, *arguments)
        return 1000 + len(request.tokens)

    Sampling.choose, Continuation._choose = guess, token
    model, options = gg.load(path, n_threads=THREADS), {"temperature": 0, "max_tokens": 96, "ignore_eos": True}
    return with_and_without_guesses(lambda on, seed: model.generate(tokens(seed, 16), speculate=on, **options))


def ctranslate2(path):
    from ctranslate2 import Generator

    model = Generator(path, compute_type="int8", intra_threads=THREADS)
    with open(os.path.join(path, "vocabulary.json"), encoding="utf-8") as file:
        vocabulary = json.load(file)

    def run(seed):
        prompt = [vocabulary[token] for token in tokens(seed, N_PROMPT)]
        return [N_PROMPT / timed(lambda: model.generate_batch([prompt], max_length=1, include_prompt_in_result=False))]

    return run


def batch(path, size):
    import ggml_cy as gg

    model = gg.load(path, n_threads=THREADS)

    def run(seed):
        prompts = [tokens(seed + 1000 * i, 4) for i in range(size)]
        return [size * N_DECODE / timed(lambda: model.generate(prompts, max_tokens=N_DECODE, temperature=0, **PLAIN))]

    return run


def one_sequence(path, depth, work):
    """Tokens per second of a "prompt", of "next_logits" or of a "stream". Rounds are short, so there can be many."""
    import ggml_cy as gg

    model, past, n = gg.load(path, n_threads=THREADS), tokens(0, depth), 16
    following = np.array(past + tokens(1, 3000))
    plain = {name: value for name, value in PLAIN.items() if name in model.generate.__doc__}  # for earlier releases
    # Random weights may repeat a token that has no text, and the stream would then give no piece.
    with_text = {model.tokenizer.encode("a", add_special=False)[-1]: 1e4}
    stream = model.stream(past or [1], max_tokens=3000, seed=0, logit_bias=with_text, **plain)
    if work == "stream":
        next(stream)
    else:
        model.next_logits(past or [1])

    def prompt(seed):
        if not depth:
            model.reset()  # or else earlier rounds stay cached, and each prompt must touch new memory
        ids = past + tokens(seed + 1, 256)
        return [256 / timed(lambda: model.next_logits(ids))]

    def next_logits(seed):
        ends = range(depth + (seed - 1) * n + 1, depth + seed * n + 1)
        return [n / timed(lambda: [model.next_logits(following[:end])[0] for end in ends])]

    def read(seed):
        before = len(stream.result.tokens)
        seconds = timed(lambda: next(stream))
        while (count := len(stream.result.tokens) - before) < n:
            seconds += timed(lambda: next(stream))
        return [count / seconds]

    return {"prompt": prompt, "next_logits": next_logits, "stream": read}[work]


def streams(path, n_readers):
    """Tokens per second over eight streams with prompts of 16 tokens, which that many threads read."""
    import ggml_cy as gg

    model = gg.load(path, n_threads=THREADS)

    def read(seed):
        return list(model.stream(tokens(seed, 16), max_tokens=N_DECODE, seed=seed, **PLAIN))

    def run(seed):
        with ThreadPoolExecutor(n_readers) as pool:
            return [8 * N_DECODE / timed(lambda: list(pool.map(read, range(8 * seed, 8 * seed + 8))))]

    return run


def common_prefix(path, n_prompts):
    """Seconds to the first token of each prompt. They share 800 tokens that are not yet cached, and add 8 each."""
    import ggml_cy as gg

    model = gg.load(path, n_threads=THREADS)

    def run(seed):
        prompts = [tokens(seed, 800) + tokens(seed + 1000 * (i + 1), 8) for i in range(n_prompts)]
        return [timed(lambda: model.generate(prompts, max_tokens=1, temperature=0, ignore_eos=True))]

    return run


def product(dtype):
    """GOP/s of x @ w.T. With no dtype, in PyTorch."""
    w, x = (np.random.default_rng(0).standard_normal((n, 4096), np.float32) for n in (4096, 512))
    if dtype is None:
        import torch

        torch.set_num_threads(THREADS)
        work, arguments = torch.matmul, (torch.from_numpy(x), torch.from_numpy(w).T)
    else:
        import ggml_cy as gg

        columns = gg.Context().input(x.shape)
        work, arguments = gg.Graph(columns @ gg.Context().tensor(w, dtype).T).plan(THREADS).compute, ({columns: x},)
    return lambda seed: [2 * w.size * len(x) / min(timed(lambda: work(*arguments)) for _ in range(5)) / 1e9]


def calls_per_second(work, count):
    work()
    return lambda seed: [1 / np.median([timed(work) for _ in range(count)])]


def detect(weights, image):
    import ggml_cy as gg

    model, pixels = gg.load(weights, n_threads=THREADS), np.load(image)
    return calls_per_second(lambda: model.detect(pixels), 40)


def onnx_runtime(path, image):
    """The network alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    planes = np.load(image).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
    return calls_per_second(lambda: session.run(None, {"image": planes}), 40)


def transcribe(path, sound):
    import ggml_cy as gg

    model, samples = gg.load(path, n_threads=THREADS), np.load(sound)
    return calls_per_second(lambda: model.transcribe(samples, language="en"), 3)


def faster_whisper(path, sound):
    from faster_whisper import WhisperModel

    model, samples = WhisperModel(path, "cpu", compute_type="int8", cpu_threads=THREADS), np.load(sound)
    options = {"language": "en", "beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
    return calls_per_second(lambda: list(model.transcribe(samples, **options)[0]), 3)


def limits():
    from ggml_cy._core import _cpu_limits

    return lambda seed: [value / 1e9 for value in _cpu_limits(THREADS).values()]


def take_turns(sides, rounds):
    """Each side is (runner, arguments, environment). Returns an array of (round, figure) for each."""
    with contextlib.ExitStack() as stack:
        workers = []
        for runner, arguments, env in sides:
            command = [sys.executable, __file__, runner.__module__, runner.__name__, json.dumps(arguments, default=str)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers.append(stack.enter_context(subprocess.Popen(command, env=os.environ | env, **pipes)))
            workers[-1].stdout.readline()
        results = [[] for _ in sides]
        for seed in range(1, rounds + 1):
            for worker, figures in zip(workers, results, strict=True):
                time.sleep(0.2)  # lets the other side's spinning threads go to sleep
                print(seed, file=worker.stdin, flush=True)
                figures.append(json.loads(worker.stdout.readline()))
    return [np.array(figures) for figures in results]


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))  # the tests' helpers
    run_round = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(run_round(int(line))), flush=True)
