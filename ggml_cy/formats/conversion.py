"""Choosing a type for each weight, and writing them to a GGUF file."""

import collections
import functools
import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggml_cy._core import quantize as encode
from ggml_cy._core import type_traits
from ggml_cy._errors import Error, FormatError
from ggml_cy._write import PendingTensor, write_gguf
from ggml_cy.formats.checkpoint import Contents, Weight
from ggml_cy.formats.mixes import MIXES, fitting_type, keeps_mxfp4, overridden_types, wanted_types

logger = logging.getLogger("ggml_cy")


def choose_types(
    weights: Mapping[str, Weight], mix: str | None, overrides: Mapping[str, str], output: str
) -> dict[str, str]:
    shapes = {name: weight.shape for name, weight in weights.items()}
    stored = {name: weight.dtype for name, weight in weights.items()}
    wanted = wanted_types(shapes, MIXES[mix], output) if mix else stored
    wanted |= {name: "mxfp4" for name in weights if stored[name] == "mxfp4" and keeps_mxfp4(name, wanted[name])}
    wanted |= overridden_types(list(weights), overrides)
    types, fallbacks = {}, collections.Counter[tuple[str, str, int]]()
    for name, weight in weights.items():
        row_length = weight.shape[-1] if weight.shape else 1
        if weight.raw and weight.dtype in ("i8", "i16", "i32", "i64"):
            types[name] = weight.dtype
            continue
        types[name] = fitting_type(wanted[name], row_length)
        if types[name] != wanted[name]:
            fallbacks[wanted[name], types[name], row_length] += 1
    for (dtype, fallback, row_length), count in fallbacks.items():
        logger.warning(
            "rows of %d do not fit the blocks of %s, so %d tensor(s) get %s", row_length, dtype, count, fallback
        )
    if any(w.raw and type_traits(w.dtype).is_quantized and w.dtype != types[name] for name, w in weights.items()):
        logger.warning("the source is already quantized; starting from f16 or the checkpoint loses less")
    return types


def guess_importance(weights: Mapping[str, Weight], output: str, last_norm: str) -> dict[str, ArrayLike]:
    """Without calibration, the last norm's gain and bias still show which columns the output matrix leans on."""
    norm = [weights[name] for name in (f"{last_norm}.weight", f"{last_norm}.bias") if name in weights]
    if not (output in weights and norm and all(part.shape == weights[output].shape[1:] for part in norm)):
        return {}
    return {output: np.nan_to_num(sum(np.square(part.read(), dtype=np.float32) for part in norm))}


def _encoded(weight: Weight, dtype: str, importance: ArrayLike | None, n_threads: int | None) -> NDArray[Any]:
    if weight.raw and weight.dtype == dtype:
        return weight.raw()
    if weight._parts:
        return np.concatenate([_encoded(part, dtype, importance, n_threads) for part in weight._parts])
    values = weight.read()
    if values.dtype == np.uint8:
        raise FormatError("it holds bytes, not weights")
    largest = max(values.max(initial=0), -values.min(initial=0))
    if not np.isfinite(largest):
        raise FormatError("the values include NaN or infinity")
    if dtype == "f16" and largest > np.finfo(np.float16).max:
        raise FormatError("the values are too large for f16; use bf16")
    return encode(values, dtype, importance=importance, n_threads=n_threads)


def write_model(
    path: str | os.PathLike[str],
    contents: Contents,
    types: Mapping[str, str],
    importance: Mapping[str, ArrayLike],
    n_threads: int | None,
    advance: Callable[[float], None],
) -> None:
    """Encodes one tensor at a time, and gives `advance` the number of weights in each."""
    metadata, weights = contents

    def encoded(name: str) -> NDArray[Any]:
        try:
            data = _encoded(weights[name], types[name], importance.get(name), n_threads)
        except Error as error:
            raise type(error)(f"tensor {name!r}: {error}") from None
        advance(math.prod(weights[name].shape))
        return data

    pending = {
        name: PendingTensor(weight.shape, types[name], functools.partial(encoded, name))
        for name, weight in weights.items()
    }
    write_gguf(path, pending, metadata)
