"""Trains a network on MNIST, plots its progress and saves its graph, which classify_digit.py then runs.

python mnist.py FOLDER_OF_IDX_FILES [--network conv] [--epochs N] [--output mnist.gguf]

The plot needs matplotlib.
"""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import ggml_cy as gg
from ggml_cy import nn

BATCH = 100


def read_idx(folder: Path, name: str) -> NDArray[np.uint8]:
    """The file may be compressed, or unpacked with a dot before "idx"."""
    path = next((path for path in sorted(folder.glob(f"{name}[-.]idx?-ubyte*")) if path.is_file()), None)
    if path is None:
        raise SystemExit(f"{folder} has no {name} file")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if data[:3] != b"\0\0\x08":
            raise ValueError("it does not hold bytes in the IDX format")
        return np.frombuffer(data, np.uint8, offset=4 + 4 * data[3]).reshape(np.frombuffer(data, ">u4", data[3], 4))
    except (EOFError, OSError, ValueError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None


class Dense(nn.Module):
    def __init__(self) -> None:
        self.mlp = nn.Sequential(nn.Linear.new(784, 500), gg.relu, nn.Dropout(0.1), nn.Linear.new(500, 10))

    def __call__(self, images: gg.Tensor) -> gg.Tensor:
        """From bytes of shape (batch, 28, 28) to logits."""
        return self.mlp(images.reshape(len(images), -1) / 255)


class Convolutional(nn.Module):
    def __init__(self) -> None:
        self.convolutions = [nn.Conv2d.new(1, 8, 3, padding=1), nn.Conv2d.new(8, 16, 3, padding=1)]
        self.head = nn.Linear.new(16 * 7 * 7, 10)

    def __call__(self, images: gg.Tensor) -> gg.Tensor:
        x = images[:, None] / 255
        for convolution in self.convolutions:
            x = gg.max_pool_2d(gg.relu(convolution(x)), 2)
        return self.head(x.reshape(len(x), -1))


def plot(losses: list[float], accuracies: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.5), layout="constrained")
    for axes, values, label in zip(
        figure.subplots(1, 2), (losses, accuracies), ("training loss", "test accuracy"), strict=True
    ):
        axes.plot(range(1, len(values) + 1), values, marker="o")
        axes.set(xlabel="epoch", ylabel=label)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--network", choices=["dense", "conv"], default="dense")
    parser.add_argument("--epochs", type=int, help="default: 15 for dense, 6 for conv")
    parser.add_argument("--output", type=Path, default=Path("mnist.gguf"))
    parser.add_argument("--backend", default="cpu")
    arguments = parser.parse_args()
    images, labels, test_images, test_labels = (
        read_idx(arguments.folder, f"{part}-{kind}") for part in ("train", "t10k") for kind in ("images", "labels")
    )

    gg.manual_seed(0)
    net = Dense() if arguments.network == "dense" else Convolutional()
    n_epochs = arguments.epochs or {"dense": 15, "conv": 6}[arguments.network]
    n_batches = math.ceil(len(images) / BATCH)
    schedule = gg.optim.cosine(4e-3, n_epochs * n_batches)
    optimizer = gg.optim.AdamW(lambda x, y: gg.cross_entropy(net(x), y), net, lr=schedule, backend=arguments.backend)
    guess = gg.function(lambda x: net(x).argmax(-1), backend=arguments.backend)

    random, losses, accuracies = np.random.default_rng(0), [], []
    with tqdm(total=n_epochs * n_batches, unit="batch") as bar:
        for _ in range(n_epochs):
            order, total = random.permutation(len(images)), 0.0
            for start in range(0, len(order), BATCH):
                batch = order[start : start + BATCH]
                total += optimizer.step(images[batch], labels[batch])
                bar.update()
            losses.append(total / n_batches)
            accuracies.append(np.mean(guess(test_images) == test_labels))
            bar.set_postfix(loss=losses[-1], accuracy=accuracies[-1])

    probabilities = gg.softmax(net(gg.Context().input((1, 28, 28), "u8", name="images"))[0])
    probabilities.name = "probabilities"
    gg.Graph(probabilities).save(arguments.output)
    print(f"test accuracy {accuracies[-1]:.2%}; saved {arguments.output}")
    plot(losses, accuracies, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
