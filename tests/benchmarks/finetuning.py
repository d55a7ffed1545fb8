"""A step of `finetune` in turns with PEFT's, and the memory of one on the 1B shape: python finetuning.py [THREADS]

Both adapt all seven matrices of each layer at rank 8, count every token, clip and use AdamW.
"""

import contextlib
import resource
import statistics
import subprocess
import sys
import time
from unittest import mock

import files
import numpy as np
from oracles import SMOLLM, prose

import ggml_cy as gg
from ggml_cy.training import finetuning

ROUNDS = 5
STEPS = {256: 6, 2048: 2}  # timed in each round, after one that is not


def text_of(model, n_tokens):
    """With the end token, a pass has that many."""
    ids = model.tokenizer.encode(prose()[:50000])
    while len(model.tokenizer.encode(text := model.tokenizer.decode(ids[:n_tokens]))) != n_tokens:
        ids = ids[1:]
    return text


def ours(model, n_tokens, n_steps):
    times = []

    @contextlib.contextmanager
    def clock(*arguments, **options):
        yield lambda *_: times.append(time.perf_counter())

    with mock.patch.object(finetuning, "progress_bar", clock):
        gg.finetune(model, [text_of(model, n_tokens)], epochs=1 + n_steps)
    return np.median(np.diff(times))


def peft_step(dtype):
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    trained = [one for one in model.parameters() if one.requires_grad]
    optimizer = torch.optim.AdamW(trained, 5e-4, fused=True)

    def step(ids):
        start, ids = time.perf_counter(), torch.tensor([ids])
        optimizer.zero_grad()
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        return time.perf_counter() - start

    return step


def compare(n_threads):
    import torch

    torch.set_num_threads(n_threads)
    model = gg.load(files.gguf("SmolLM2", "q8_0"), n_threads=n_threads)
    peers, is_fast = [peft_step(dtype) for dtype in ("float32", "bfloat16")], True
    print("| Tokens | ggml-cy, Q8_0 | PEFT, F32 | PEFT, BF16 | Against F32 | Against BF16 |\n|--:|--:|--:|--:|--:|--:|")
    for n_tokens, n_steps in STEPS.items():
        ids, rounds = model.tokenizer.encode(text_of(model, n_tokens)), []
        for step in peers:
            step(ids)
        for _ in range(ROUNDS):
            time.sleep(0.5)  # spinning threads go to sleep
            own = ours(model, n_tokens, n_steps)
            rounds.append([own, *(statistics.median(step(ids) for _ in range(n_steps // 2)) for step in peers)])
        ratios = np.median(np.array(rounds)[:, 1:] / np.array(rounds)[:, :1], 0)
        cells = [*(f"{seconds:.2f} s" for seconds in np.median(rounds, 0)), *(f"{ratio:.2f}" for ratio in ratios)]
        print(f"| {n_tokens} | {' | '.join(cells)} |", flush=True)
        is_fast &= ratios[0] >= 3
    return is_fast


def measure_memory(name, mix, n_tokens, n_threads):
    """In a process of its own."""
    model = gg.load(files.gguf(name, mix), n_threads=int(n_threads))
    seconds = ours(model, int(n_tokens), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"| {name} | {mix.upper()} | {n_tokens} | {seconds:.1f} s | {peak:.2f} GB |")
    return peak < 3


def main(n_threads):
    cases = [*(("SmolLM2", "q8_0", n_tokens) for n_tokens in (2048, 4096)), ("Llama 1B", "q4_k_m", 2048)]
    print("| Model | Type | Tokens | A step | Peak memory |\n|---|---|--:|--:|--:|", flush=True)
    fits = True
    for case in cases:
        subprocess.run([sys.executable, __file__, "prepare", *case[:2]], check=True)
        fits &= not subprocess.run([sys.executable, __file__, "memory", *map(str, case), str(n_threads)]).returncode
    print()
    return compare(n_threads) and fits


if __name__ == "__main__":
    if sys.argv[1:2] == ["prepare"]:
        files.gguf(*sys.argv[2:])
    elif sys.argv[1:2] == ["memory"]:
        sys.exit(not measure_memory(*sys.argv[2:]))
    else:
        sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else gg.default_n_threads()))
