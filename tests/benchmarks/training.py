"""Steps of AdamW on small networks, in turns with PyTorch: python training.py [THREADS]"""

import itertools
import statistics
import sys
import time

import numpy as np
import torch

import ggml_cy as gg
from ggml_cy import nn

ROUNDS, SECONDS = 7, 1.0
VOCABULARY, WIDTH, HEADS, LAYERS, TOKENS = 512, 256, 4, 4, 1024
F = torch.nn.functional


def dense():
    ours = nn.Sequential(nn.Linear.new(784, 500), gg.relu, nn.Linear.new(500, 10))
    return ours, torch.nn.Sequential(torch.nn.Linear(784, 500), torch.nn.ReLU(), torch.nn.Linear(500, 10))


def cnn(channels, side):
    ours, theirs = [], []
    for n_inputs, n_outputs in itertools.pairwise(channels):
        ours += [nn.Conv2d.new(n_inputs, n_outputs, 3, padding=1), gg.relu, lambda x: gg.max_pool_2d(x, 2)]
        theirs += [torch.nn.Conv2d(n_inputs, n_outputs, 3, padding=1), torch.nn.ReLU(), torch.nn.MaxPool2d(2)]
        side //= 2
    ours += [lambda x: x.reshape(len(x), -1), nn.Linear.new(channels[-1] * side * side, 10)]
    theirs += [torch.nn.Flatten(), torch.nn.Linear(channels[-1] * side * side, 10)]
    return nn.Sequential(*ours), torch.nn.Sequential(*theirs)


class TheirBlock(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x)), approximate="tanh"))


def gpt():
    def block():
        mixer, mlp = nn.Attention.new(WIDTH, HEADS), nn.MLP.new(WIDTH, 4 * WIDTH)
        return nn.Block(nn.LayerNorm.new(WIDTH), mixer, nn.LayerNorm.new(WIDTH), mlp)

    ours = nn.Embedding.new(VOCABULARY, WIDTH), *(block() for _ in range(LAYERS)), nn.LayerNorm.new(WIDTH)
    theirs = torch.nn.Embedding(VOCABULARY, WIDTH), *(TheirBlock() for _ in range(LAYERS)), torch.nn.LayerNorm(WIDTH)
    heads = nn.Linear.new(WIDTH, VOCABULARY), torch.nn.Linear(WIDTH, VOCABULARY)
    return nn.Sequential(*ours, heads[0]), torch.nn.Sequential(*theirs, heads[1])


def images(*shape):
    random = np.random.default_rng(0)
    return random.random(shape, np.float32), random.integers(10, size=shape[0])


CASES = {
    "Dense, batch 100": (dense, images(100, 784)),
    "Dense, batch 1000": (dense, images(1000, 784)),
    "CNN for MNIST, batch 100": (lambda: cnn((1, 8, 16), 28), images(100, 1, 28, 28)),
    "CNN for CIFAR, batch 64": (lambda: cnn((3, 32, 64, 128), 32), images(64, 3, 32, 32)),
    "GPT, 2 x 1024 tokens": (gpt, np.random.default_rng(0).integers(VOCABULARY, size=(2, 2, TOKENS))),
}


def steps_of(make, batch, n_threads):
    ours, theirs = make()
    optimizer = gg.optim.AdamW(lambda x, y: gg.cross_entropy(ours(x), y), ours, n_threads=n_threads)
    peer, (x, y) = torch.optim.AdamW(theirs.parameters(), fused=True), map(torch.from_numpy, batch)

    def their_step():
        peer.zero_grad()
        loss = F.cross_entropy(theirs(x).flatten(0, -2), y.flatten())
        loss.backward()
        peer.step()
        return loss.item()

    return lambda: optimizer.step(*batch), their_step


def seconds_of(step):
    time.sleep(0.3)  # spinning threads go to sleep
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end or len(times) < 3:
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(n_threads):
    torch.set_num_threads(n_threads)
    print("| Network | ggml-cy | PyTorch | Ratio |\n|---|--:|--:|--:|")
    is_fast = True
    for name, case in CASES.items():
        steps = steps_of(*case, n_threads)
        rounds = np.array([[seconds_of(step) for step in steps] for _ in range(ROUNDS)])
        ratio = np.median(rounds[:, 1] / rounds[:, 0])
        is_fast &= ratio >= 1
        print(f"| {name} | {' | '.join(f'{one * 1e3:.1f} ms' for one in np.median(rounds, 0))} | {ratio:.2f} |")
    return is_fast


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else gg.default_n_threads()))
