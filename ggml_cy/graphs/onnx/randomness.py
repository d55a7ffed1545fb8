"""Random numbers, which are new at each call. Each op has its own generator, from its `seed` or the function's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from ggml_cy import _core as ops
from ggml_cy._core import Tensor
from ggml_cy.arrays import creation
from ggml_cy.graphs.onnx.operators import TYPES, Like, onnx


def _drawn(draw: Callable[..., Any], shape: Sequence[int]) -> Tensor:
    return ops.custom(lambda _: draw(shape, np.float32), creation.zeros(1), shape=shape)


@onnx("RandomNormal")
def normal(*, shape: Sequence[int], dtype: int = 1, mean: float = 0, scale: float = 1, generator: Generator) -> Tensor:
    return _drawn(generator.standard_normal, shape) * scale + mean


@onnx("RandomNormalLike")
def normal_like(x: Like, *, dtype: int = 1, mean: float = 0, scale: float = 1, generator: Generator) -> Tensor:
    return normal(shape=x.shape, mean=mean, scale=scale, generator=generator)


@onnx("RandomUniform")
def uniform(*, shape: Sequence[int], dtype: int = 1, low: float = 0, high: float = 1, generator: Generator) -> Tensor:
    return _drawn(generator.random, shape) * (high - low) + low


@onnx("RandomUniformLike")
def uniform_like(x: Like, *, dtype: int = 1, low: float = 0, high: float = 1, generator: Generator) -> Tensor:
    return uniform(shape=x.shape, low=low, high=high, generator=generator)


@onnx("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int = 1, generator: Generator) -> Tensor:
    return (_drawn(generator.random, chances.shape) < chances).astype(TYPES[dtype][1])


@onnx("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, generator: Generator) -> Tensor:
    """The largest logit after Gumbel's noise is a sample of their softmax."""
    noise = -ops.log(-ops.log(_drawn(generator.random, (len(logits), sample_size, logits.shape[1]))))
    return ops.argmax(logits[:, None] + noise, -1).astype(TYPES[dtype][1])
