"""YOLOv3-tiny's layers, under the names of ggml's example, and Darknet's file of their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, file_error
from ggml_cy._core import Tensor, batch_norm, concatenate, conv_2d, leaky_relu, max_pool_2d, upscale
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.weights import Weights

NAME = "yolov3-tiny"
SIDE = 416
# Output channels, input channels and size.
LAYERS = [
    *[(16, 3, 3), (32, 16, 3), (64, 32, 3), (128, 64, 3), (256, 128, 3), (512, 256, 3), (1024, 512, 3)],
    *[(256, 1024, 1), (512, 256, 3), (255, 512, 1), (128, 256, 1), (256, 384, 3), (255, 256, 1)],
]
HEADS = {9: [(81, 82), (135, 169), (344, 319)], 12: [(10, 14), (23, 27), (37, 58)]}  # layers, and their anchors


def shapes_of(layer: int) -> dict[str, tuple[int, ...]]:
    """In the order of Darknet's file."""
    n_outputs, n_inputs, size = LAYERS[layer]
    vectors = ["biases"] if layer in HEADS else ["biases", "scales", "rolling_mean", "rolling_variance"]
    shapes: dict[str, tuple[int, ...]] = {f"l{layer}_{part}": (1, n_outputs, 1, 1) for part in vectors}
    return shapes | {f"l{layer}_weights": (n_outputs, n_inputs, size, size)}


@dataclass(frozen=True, eq=False)
class Convolution(nn.Module):
    """Darknet's usual layer: a convolution that keeps the size, a batch norm and a leaky ReLU."""

    weight: Tensor
    bias: Tensor
    scale: Tensor
    mean: Tensor
    variance: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        x = conv_2d(x, self.weight, padding=self.weight.shape[-1] // 2)
        x = batch_norm(x, self.mean, self.variance, self.scale, self.bias, eps=1e-6)
        return leaky_relu(x, 0.1)


@dataclass(frozen=True, eq=False)
class Head(nn.Module):
    """For each cell and anchor: a box, whether it holds an object, and a logit for each class."""

    weight: Tensor
    bias: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return conv_2d(x, self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class YoloV3Tiny(nn.Module):
    layers: Sequence[Convolution | Head]

    def __call__(self, image: Tensor) -> list[Tensor]:
        """From (1, 3, height, width), RGB from 0 to 1, to (1, 255, rows, columns) at strides of 32 and 16."""
        layers = self.layers
        x = image
        for layer in layers[:4]:
            x = max_pool_2d(layer(x), 2)
        fine = layers[4](x)

        x = layers[5](max_pool_2d(fine, 2))
        x = layers[6](max_pool_2d(x, 2, stride=1, padding=0.5))
        coarse = layers[7](x)
        large_objects = layers[9](layers[8](coarse))

        x = concatenate([upscale(layers[10](coarse), 2), fine], axis=1)
        small_objects = layers[12](layers[11](x))
        return [large_objects, small_objects]


def read_network(weights: Weights) -> YoloV3Tiny:
    layers: list[Convolution | Head] = []
    for i in range(len(LAYERS)):
        *columns, kernel = (weights.take_padded(name, *shape) for name, shape in shapes_of(i).items())
        vectors = [column.reshape(-1) for column in columns]
        layers.append(Head(kernel, *vectors) if i in HEADS else Convolution(kernel, *vectors))
    weights.check_all_taken(NAME)
    return YoloV3Tiny(layers)


def read_darknet(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    """The file is a header and then floats, so its size is all that tells which network it is for."""
    shapes = {name: shape for i in range(len(LAYERS)) for name, shape in shapes_of(i).items()}
    n_bytes = 4 * sum(map(math.prod, shapes.values()))
    try:
        with path.open("rb") as file:
            data, size = file.read(n_bytes + 20), path.stat().st_size
    except OSError as error:
        raise file_error(error, "read", path) from None
    if data.startswith(b"version https://"):
        raise FormatError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`")
    if data[:256].lstrip().startswith(b"<"):
        raise FormatError(f"{path} is an HTML page, not the weights; the download failed")
    has_long_count = any(data[:4]) or int.from_bytes(data[4:8], "little") >= 2  # from version 0.2 on
    start = 20 if has_long_count else 16
    if size != start + n_bytes:
        raise FormatError(
            f"{path} has {size} bytes, but YOLOv3-tiny for 80 classes has {start + n_bytes}: "
            "it is incomplete, or for another network"
        )
    weights = {}
    for name, shape in shapes.items():
        weights[name] = Weight(shape, "f32", np.frombuffer(data, "<f4", math.prod(shape), start).reshape(shape).copy)
        start += 4 * math.prod(shape)
    return {"general.architecture": NAME}, weights
