"""Rotary positions: from a file's settings to `nn.Rotary`."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Context
from ggml_cy.models.checkpoints.rotary import USUAL_BASE, yarn_magnitude
from ggml_cy.models.weights import Weights

LONGEST_CONTEXT = 2**31 - 1
LARGEST_HEAD = 2**16


def _with_unrounded_ramp(yarn: nn.Rotary, n_dims: int, trained: int) -> nn.Rotary:
    """`rope` rounds the ends of YaRN's ramp to whole pairs. Frequency factors can say it exactly."""
    with np.errstate(all="ignore"):
        turns = np.array([yarn.beta_fast, yarn.beta_slow])
        ends = n_dims * np.log(trained / (2 * math.pi * turns)) / (2 * math.log(yarn.freq_base))
        start, stop = max(ends[0], 0), min(ends[1], n_dims - 1)
        scaled = np.clip((np.arange(n_dims // 2) - start) / max(stop - start, 0.001), 0, 1)
        values = 1 / (1 - scaled + scaled * yarn.freq_scale)
    if not np.isfinite(values).all():
        raise FormatError("the model's YaRN settings give frequencies that are not finite")
    factors = Context().tensor(values)
    return dataclasses.replace(
        yarn,
        freq_scale=1.0,
        yarn_context=None,
        freq_factors=factors if yarn.freq_factors is None else factors * yarn.freq_factors,
        attn_factor=yarn.attn_factor * yarn_magnitude(1 / yarn.freq_scale),
    )


def read_rotary(
    settings: Settings,
    weights: Weights,
    pairing: str,
    head_size: int,
    *,
    rounds_ramp: bool = True,
    has_magnitude: bool = True,
) -> tuple[nn.Rotary, int]:
    """The rotation, and the longest context that YaRN gives it, or 0.

    `rounds_ramp` is for files that do not say. Without `has_magnitude`, YaRN leaves the length of a vector alone.
    """
    scaling = settings.choice("rope.scaling.type", "linear", "none", "yarn", "longrope")
    factor = settings.get("rope.scaling.factor", float, settings.get("rope.scale_linear", float, 1.0)) or 1.0
    n_dims = settings.count("rope.dimension_count", head_size)
    trained = settings.count("rope.scaling.original_context_length", settings.count("context_length"))
    if (scaling == "yarn" and factor < 1) or (scaling == "longrope" and factor != 1):
        raise UnsupportedError(f"{settings.source}: rope.scaling.factor = {factor} is not supported with {scaling}")
    if n_dims > min(head_size, LARGEST_HEAD):
        raise FormatError(f"{settings.source}: cannot rotate {n_dims} elements of a head of {head_size}")
    rotary = nn.Rotary(
        pairing,
        n_dims=n_dims,
        freq_base=settings.positive("rope.freq_base", USUAL_BASE),
        freq_scale=1 / factor if scaling in ("linear", "yarn") else 1.0,
        freq_factors=weights.optional("rope_freqs.weight", n_dims // 2),
        attn_factor=settings.get("rope.scaling.attn_factor", float, 1.0),
    )
    if scaling != "yarn":
        return rotary, 0

    usual = yarn_magnitude(factor)
    damped = usual / yarn_magnitude(factor, abs(settings.get("rope.scaling.yarn_log_multiplier", float, 0.0)))
    # llama.cpp's converter puts one of two settings here: the whole magnitude, which transformers obeys, or a
    # multiplier, which it ignores. Published multipliers are at most 1, and YaRN's magnitudes are above that.
    stated = settings.get("rope.scaling.yarn_attn_factor", float, 0.0)
    magnitude = 1.0 if not has_magnitude else stated if stated > 1 else damped
    settings.require("rope.scaling.yarn_ext_factor", 1, -1)  # both ask for the usual ramp
    rotary = dataclasses.replace(
        rotary,
        yarn_context=trained,
        attn_factor=rotary.attn_factor * magnitude / usual,  # `rope` applies the usual one itself
        beta_fast=settings.positive("rope.scaling.yarn_beta_fast", 32.0),
        beta_slow=settings.positive("rope.scaling.yarn_beta_slow", 1.0),
    )
    if not settings.get("rope.scaling.yarn_truncate", bool, rounds_ramp):
        rotary = _with_unrounded_ramp(rotary, n_dims, trained)
    return rotary, int(min(trained * factor, LONGEST_CONTEXT))


def read_sections(settings: Settings, usual: Sequence[int], n_pairs: int) -> tuple[int, ...]:
    """The four sections of M-RoPE. The last, which turns by time as the first does, takes the pairs that are left."""
    given = settings.list_of("rope.dimension_sections", int, [])
    if len(given) > 4 or not all(0 <= size <= LARGEST_HEAD for size in given):
        raise FormatError(f"{settings.source}: rope.dimension_sections should be up to four counts, got {given!r:.60}")
    time, rows, columns, *_ = [*given, 0, 0] if any(given) else usual
    return time, rows, columns, max(n_pairs - time - rows - columns, 0)
