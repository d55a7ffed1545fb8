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


def new_parameters(network: str) -> dict[str, gg.Tensor]:
    shapes = {"fc1": (500, 784), "fc2": (10, 500)}
    if network == "conv":
        shapes = {"conv1": (8, 1, 3, 3), "conv2": (16, 8, 3, 3), "dense": (10, 784)}
    ctx, random, values = gg.Context(), np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values[f"{name}.weight"] = random.normal(0, math.prod(shape[1:]) ** -0.5, shape)
        values[f"{name}.bias"] = np.zeros(shape[0])
    return {name: ctx.variable(value, name=name) for name, value in values.items()}


def forward(p: dict[str, gg.Tensor], n_images: int) -> gg.Tensor:
    """From an input named "images", of bytes with shape (n_images, 28, 28), to the logits."""
    x = gg.Context().input((n_images, 28, 28), "u8", name="images").astype("f32") / 255
    if "fc1.weight" in p:
        hidden = gg.relu(x.reshape(n_images, -1) @ p["fc1.weight"].T + p["fc1.bias"])
        return hidden @ p["fc2.weight"].T + p["fc2.bias"]
    x = x[:, None]
    for name in ("conv1", "conv2"):
        x = gg.max_pool_2d(gg.relu(gg.conv_2d(x, p[f"{name}.weight"], p[f"{name}.bias"], padding=1)), 2)
    return x.transpose(0, 2, 3, 1).reshape(n_images, -1) @ p["dense.weight"].T + p["dense.bias"]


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

    n_epochs = arguments.epochs or {"dense": 15, "conv": 6}[arguments.network]
    parameters = new_parameters(arguments.network)
    loss = gg.cross_entropy(forward(parameters, BATCH), gg.Context().input(BATCH, "u8", name="labels"))
    optimizer = gg.optim.AdamW(loss, parameters.values(), backend=arguments.backend)
    guesses = gg.Graph(forward(parameters, len(test_images)).argmax(-1)).plan(backend=arguments.backend)

    random, n_batches, losses, accuracies = np.random.default_rng(0), len(images) // BATCH, [], []
    with tqdm(total=n_epochs * n_batches, unit="batch") as bar:
        for _ in range(n_epochs):
            total = 0.0
            for batch in random.permutation(len(images))[: n_batches * BATCH].reshape(-1, BATCH):
                optimizer.lr = 2e-3 * (1 + math.cos(math.pi * optimizer.n_steps / bar.total))
                total += optimizer.step({"images": images[batch], "labels": labels[batch]})
                bar.update()
            losses.append(total / n_batches)
            accuracies.append(np.mean(guesses.compute({"images": test_images})[0] == test_labels))
            bar.set_postfix(loss=losses[-1], accuracy=accuracies[-1])

    probabilities = gg.softmax(forward(parameters, 1)[0])
    probabilities.name = "probabilities"
    gg.Graph(probabilities).save(arguments.output)
    print(f"test accuracy {accuracies[-1]:.2%}; saved {arguments.output}")
    plot(losses, accuracies, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
