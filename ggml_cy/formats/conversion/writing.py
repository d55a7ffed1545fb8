"""Choosing a type for each weight, and writing them to a GGUF file."""

import collections
import functools
import logging
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggml_cy._base.errors import ArgumentError, Error, FormatError, UnsupportedError
from ggml_cy._core import quantize as encode
from ggml_cy._core import type_traits
from ggml_cy.formats.checkpoint import Contents, Weight
from ggml_cy.formats.conversion.mixes import (
    MIXES,
    NEED_IMPORTANCE,
    fitting_type,
    keeps_mxfp4,
    overridden_types,
    row_length,
    wanted_types,
)
from ggml_cy.graphs.gguf_writer import PendingTensor, gguf_writer

logger = logging.getLogger("ggml_cy")


def check_importance_is_given(mix: str | None, importance: Mapping[str, ArrayLike]) -> None:
    if mix and MIXES[mix].needs_importance and not importance:
        raise ArgumentError(
            f"{mix} ruins a model unless the encoders know which columns matter: give `ggml-cy quantize` a text with "
            "--calibration, or gg.convert the `importance` that model.importance(text) measures. iq3_s needs neither"
        )


def _heads_per_key(metadata: Mapping[str, Any]) -> int:
    """Either count may be a list, with an item for each layer."""
    prefix = f"{metadata.get('general.architecture')}.attention"
    counts = [np.asarray(metadata.get(f"{prefix}.{key}", 0)) for key in ("head_count", "head_count_kv")]
    heads, key_heads = (int(count.max(initial=0)) if count.dtype.kind in "iu" else 0 for count in counts)
    return heads // key_heads if key_heads else 1


def _is_copied(weight: Weight, dtype: str) -> bool:
    return weight.raw is not None and weight.dtype == dtype


def _spare_unmeasured(
    types: dict[str, str], weights: Mapping[str, Weight], overridden: Collection[str], measured: Collection[str]
) -> None:
    """Calibration misses a matrix that is never multiplied. That gets a finer type, unless an override names it."""
    missed = [
        name
        for name, dtype in types.items()
        if dtype in NEED_IMPORTANCE and name not in measured and not _is_copied(weights[name], dtype)
    ]
    if spared := [name for name in missed if name not in overridden]:
        logger.warning("%d tensor(s) have no importance, so they get iq3_s; the first is %s", len(spared), spared[0])
        types |= dict.fromkeys(spared, "iq3_s")
    if forced := [name for name in missed if name in overridden]:
        message = "%d overridden tensor(s) have no importance, which %s needs to keep a model usable; the first is %s"
        logger.warning(message, len(forced), types[forced[0]], forced[0])


def choose_types(
    contents: Contents,
    mix: str | None,
    overrides: Mapping[str, str],
    output: str,
    measured: Collection[str],
    kept: Collection[str] = (),
) -> dict[str, str]:
    """`output` names the output matrix, `measured` the weights that have importance, and `kept` those the mix skips."""
    metadata, weights = contents
    shapes = {name: weight.shape for name, weight in weights.items()}
    stored = {name: weight.dtype for name, weight in weights.items()}
    wanted = wanted_types(shapes, MIXES[mix], output, _heads_per_key(metadata)) if mix else stored
    for name in weights:
        if name in kept or (stored[name] == "mxfp4" and keeps_mxfp4(name, wanted[name])):
            wanted[name] = stored[name]
    overridden = overridden_types(list(weights), overrides)
    wanted |= overridden
    types, fallbacks = {}, collections.Counter[tuple[str, str, int]]()
    for name, weight in weights.items():
        if weight.raw and weight.dtype in ("i8", "i16", "i32", "i64"):
            types[name] = weight.dtype
            continue
        types[name] = fitting_type(wanted[name], row_length(weight.shape))
        if types[name] != wanted[name]:
            fallbacks[wanted[name], types[name], row_length(weight.shape)] += 1
    for (dtype, fallback, length), count in fallbacks.items():
        logger.warning("rows of %d do not fit the blocks of %s, so %d tensor(s) get %s", length, dtype, count, fallback)
    _spare_unmeasured(types, weights, overridden, measured)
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
    if weight.parts:
        traits, start = type_traits(dtype), 0
        whole = np.empty(math.prod(weight.shape) // traits.block_size * traits.type_size, np.uint8)
        for part in weight.parts:  # each goes straight to its place, so that the tensor is in memory once
            data = np.ascontiguousarray(_encoded(part, dtype, importance, n_threads)).reshape(-1).view(np.uint8)
            whole[start : start + len(data)] = data
            start += len(data)
        return whole
    values = weight.read()
    if values.dtype == np.uint8:
        raise FormatError("it holds bytes, not weights")
    if values.dtype == np.int64:
        raise UnsupportedError("it has type I64; expected F32, F16, BF16 or F8_E4M3")
    largest = max(values.max(initial=0), -values.min(initial=0))
    if not np.isfinite(largest):
        raise FormatError("the values include NaN or infinity")
    if dtype == "f16" and largest > np.finfo(np.float16).max:
        raise FormatError("the values are too large for f16; use bf16")
    if importance is None and dtype in NEED_IMPORTANCE:
        importance = np.ones(values.shape[-1], np.float32)
    return encode(values, dtype, importance=importance, n_threads=n_threads)


def write_model(
    file: BinaryIO,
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
    gguf_writer(pending, metadata)(file)
