"""An epoch of MNIST's dense network with AdamW, in turns with PyTorch: python training.py [THREADS]"""

import statistics
import sys
import time

import numpy as np
import torch

import ggml_cy as gg

N_IMAGES, ROUNDS = 60000, 7


def ours(batch, n_threads, values):
    ctx = gg.Context()
    w1, b1, w2, b2 = parameters = [ctx.variable(value) for value in values]
    x, y = ctx.input((batch, 784)), ctx.input(batch, "i64")
    optimizer = gg.optim.AdamW(gg.cross_entropy(gg.relu(x @ w1.T + b1) @ w2.T + b2, y), parameters, n_threads=n_threads)
    return lambda images, labels: optimizer.step({x: images, y: labels})


def theirs(fused, values):
    w1, b1, w2, b2 = parameters = [torch.tensor(value, requires_grad=True) for value in values]
    optimizer, functional = torch.optim.AdamW(parameters, fused=fused), torch.nn.functional

    def step(images, labels):
        optimizer.zero_grad()
        logits = functional.linear(functional.linear(torch.from_numpy(images), w1, b1).relu(), w2, b2)
        loss = functional.cross_entropy(logits, torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main(n_threads):
    torch.set_num_threads(n_threads)
    random = np.random.default_rng(0)
    images, labels = random.random((N_IMAGES, 784), np.float32), random.integers(10, size=N_IMAGES)
    values = [np.float32(random.normal(0, 0.03, shape)) for shape in ((500, 784), 500, (10, 500), 10)]
    print("| Batch | ggml-cy | PyTorch | PyTorch, fused AdamW | Against the faster |\n|--:|--:|--:|--:|--:|")
    is_fast = True
    for batch in (100, 1000):
        steps, rounds = [ours(batch, n_threads, values), theirs(False, values), theirs(True, values)], []
        for _ in range(ROUNDS):
            rounds.append([])
            for step in steps:
                time.sleep(0.5)  # spinning threads go to sleep
                start = time.perf_counter()
                for first in range(0, N_IMAGES, batch):
                    step(images[first : first + batch], labels[first : first + batch])
                rounds[-1].append(time.perf_counter() - start)
        ratio = min(statistics.median(times[peer] / times[0] for times in rounds) for peer in (1, 2))
        is_fast &= ratio >= 1
        print(f"| {batch} | {' | '.join(f'{seconds:.2f} s' for seconds in np.median(rounds, 0))} | {ratio:.2f} |")
    return is_fast


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else gg.default_n_threads()))
