"""From anything that `load` takes to a GGUF file of a chosen type."""

import collections
import logging
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggml_cy._checks import checked_flag, checked_mapping
from ggml_cy._core import quantize as encode
from ggml_cy._core import type_traits
from ggml_cy._errors import Error, FormatError
from ggml_cy._write import PendingTensor, write_gguf
from ggml_cy.models.checkpoint import Weight
from ggml_cy.models.importing import read_source
from ggml_cy.models.mixes import MIXES, fitting_type, mix_name, output_name, overridden_types, wanted_types
from ggml_cy.models.settings import Settings

logger = logging.getLogger("ggml_cy")

LAST_NORMS = ("output_norm.weight", "output_norm.bias", "decoder.ln.weight", "decoder.ln.bias")


def _choose_types(weights: Mapping[str, Weight], mix: str | None, overrides: Mapping[str, str]) -> dict[str, str]:
    shapes = {name: weight.shape for name, weight in weights.items()}
    wanted = wanted_types(shapes, MIXES[mix]) if mix else {name: weight.dtype for name, weight in weights.items()}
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


def _guess_importance(weights: Mapping[str, Weight]) -> dict[str, ArrayLike]:
    """Without calibration, the last norm's gain and bias still show which columns the output matrix leans on."""
    output = weights.get(name := output_name(weights))
    norm = [weights[key] for key in LAST_NORMS if key in weights]
    if not (output and norm and all(part.shape == output.shape[1:] for part in norm)):
        return {}
    return {name: np.nan_to_num(sum(np.square(part.read(), dtype=np.float32) for part in norm))}


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    quantize: str | None = "f16",
    overrides: Mapping[str, str] | None = None,
    importance: Mapping[str, ArrayLike] | None = None,
    n_threads: int | None = None,
    progress: bool = True,
) -> None:
    """Write a model as one GGUF file, with memory for one tensor at a time. A failure leaves an old `output` intact.

    `source` is anything that `load` takes, and `quantize` a weight type or a mix such as "q4_k_m"; None keeps each
    tensor's type. `overrides` maps patterns of tensor names, such as "*.attn_v.weight", to types. `importance`, from
    `LanguageModel.importance`, tells the encoders which columns matter.
    """
    from tqdm import tqdm

    mix = None if quantize is None else mix_name(quantize)
    overrides, importance = checked_mapping(overrides, "overrides"), checked_mapping(importance, "importance")
    metadata, weights = read_source(source, checked_flag(progress, "progress"))
    types = _choose_types(weights, mix, overrides)
    if Settings(metadata, source).get("general.alignment", int, 32) != 32:
        del metadata["general.alignment"]
    if mix and metadata.get("general.architecture") != "yolov3-tiny":  # whose layout has no other keys
        metadata |= {"general.file_type": MIXES[mix].file_type, "general.quantization_version": 2}
    importances = {**_guess_importance(weights), **importance}
    total = sum(math.prod(weight.shape) for weight in weights.values())
    bar = tqdm(
        total=total,
        desc=f"converting to {mix or 'GGUF'}",
        unit=" weights",
        unit_scale=True,
        delay=0.2,
        disable=not progress,
    )

    def pending(name: str, weight: Weight) -> PendingTensor:
        def make() -> NDArray[Any]:
            try:
                if weight.raw and weight.dtype == types[name]:
                    return weight.raw()
                values = weight.read()
                largest = max(values.max(initial=0), -values.min(initial=0))
                if not np.isfinite(largest):
                    raise FormatError("the values include NaN or infinity")
                if types[name] == "f16" and largest > np.finfo(np.float16).max:
                    raise FormatError("the values are too large for f16; use bf16")
                return encode(values, types[name], importance=importances.get(name), n_threads=n_threads)
            except Error as error:
                raise type(error)(f"tensor {name!r}: {error}") from None
            finally:
                bar.update(math.prod(weight.shape))

        return PendingTensor(weight.shape, types[name], make)

    with bar:
        write_gguf(output, {name: pending(name, weight) for name, weight in weights.items()}, metadata)
