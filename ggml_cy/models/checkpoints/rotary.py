"""Rotary positions: from config.json to GGUF's settings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight

USUAL_BASE = 10000.0


def yarn_magnitude(factor: float, strength: float = 1.0) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def rotary_settings(config: Settings) -> Settings:
    """transformers 5 writes rope_parameters, and earlier versions rope_scaling."""
    new, old = (_with_rope_type(config.get(key, dict, {})) for key in ("rope_parameters", "rope_scaling"))
    if new and old:
        # transformers then reads rope_scaling, and takes what that lacks from the top of the config.
        old = {"rope_theta": config.get("rope_theta", float, USUAL_BASE)} | old
        new = {"rope_theta": old["rope_theta"]} | new
        differing = [key for key in new | old if new.get(key) != old.get(key, config.values.get(key))]
        if differing:
            raise FormatError(
                f"{config.source}: rope_scaling and rope_parameters disagree on {differing[0]!r:.40}; "
                "move the settings of rope_scaling into rope_parameters"
            )
    return Settings(new or old, config.source)


def _with_rope_type(given: dict[str, Any]) -> dict[str, Any]:
    """Its older name is `type`."""
    if not given:
        return {}
    return {"rope_type": given.get("type", "default")} | {key: value for key, value in given.items() if key != "type"}


def split_by_kind(config: Settings, sliding_base: float) -> tuple[Settings, float]:
    """The config as the global layers see it, and the rotary base of the sliding ones, which are never scaled."""
    config = config.replace(original_max_position_embeddings=None)  # which transformers does not read in these families
    old = config.get("rope_scaling", dict, {})
    by_kind = Settings(config.get("rope_parameters", dict, {}), config.source)  # only transformers 5 nests them
    full = by_kind.get("full_attention", dict) if by_kind.values else {}
    # In these families transformers 4 obeys two settings that transformers 5 does not.
    if old.get("type", "default") != "default" and "rope_type" not in old:
        raise FormatError(f"{config.source}: in this family, the type in rope_scaling must be called rope_type")
    if not (full | old).get("truncate", True):
        raise UnsupportedError(f"{config.source}: in this family, YaRN's truncate must be true")

    sliding = Settings(_with_rope_type(by_kind.get("sliding_attention", dict, {})), config.source)
    sliding.require("rope_type", "default")
    flat = config.replace(rope_parameters=full, rope_scaling=old and full | _with_rope_type(old))
    return flat, sliding.positive("rope_theta", sliding_base)


def rotated_dimensions(config: Settings, head_size: int, usual_share: float) -> int:
    share = config.get("partial_rotary_factor", float, usual_share)
    share = rotary_settings(config).get("partial_rotary_factor", float, share)
    if not 0 < share <= 1:
        raise FormatError(f"{config.source}: partial_rotary_factor should be above 0 and at most 1, got {share}")
    return int(head_size * share)


def import_rotation(config: Settings, n_dims: int, weights: dict[str, Weight]) -> dict[str, Any]:
    """The rope settings, for heads of which `n_dims` elements turn. Llama 3's scaling is added to the weights.

    Dynamic scaling starts only past max_position_embeddings, where the context ends, so it needs no setting.
    """
    given = rotary_settings(config)
    if "original_max_position_embeddings" in config:  # in transformers, this one wins
        given = given.replace(original_max_position_embeddings=config.count("original_max_position_embeddings"))
    older_base = config.positive("rope_theta", config.positive("rotary_emb_base", USUAL_BASE))
    base = given.positive("rope_theta", older_base)
    kind = given.get("rope_type", str, "default")
    settings: dict[str, Any] = {"rope.dimension_count": n_dims, "rope.freq_base": base}
    if kind == "linear":
        settings |= {"rope.scaling.type": kind, "rope.scaling.factor": given.positive("factor")}
    elif kind == "yarn":
        settings |= _import_yarn(given, config.count("max_position_embeddings"))
    elif kind == "llama3":
        weights["rope_freqs.weight"] = _llama3_factors(given, base, n_dims)
    elif kind not in ("default", "dynamic", "mrope"):
        raise UnsupportedError(f"{config.source}: rotary scaling {kind!r} is not supported")
    return settings


def import_sections(config: Settings, usual: Sequence[int]) -> dict[str, Any]:
    """How M-RoPE divides a head's pairs among time, rows and columns. GGUF lists a fourth section."""
    sections = rotary_settings(config).list_of("mrope_section", int, list(usual))
    return {"rope.dimension_sections": [*sections, 0, 0, 0, 0][:4]}


def _import_yarn(given: Settings, context_length: int) -> dict[str, Any]:
    trained = given.count("original_max_position_embeddings", context_length)
    factor = given.positive("factor", context_length / trained)
    strength, damping = (given.get(key, float, 0.0) for key in ("mscale", "mscale_all_dim"))
    beta_fast = given.get("beta_fast", float, 0.0) or 32.0
    beta_slow = given.get("beta_slow", float, 0.0) or 1.0
    if factor < 1 or min(strength, damping) < 0 or not 0 < beta_slow <= beta_fast:
        raise UnsupportedError(
            f"{given.source}: YaRN needs a factor of 1 or more, no negative mscale or mscale_all_dim, "
            "and beta_fast >= beta_slow > 0"
        )
    magnitude = usual = yarn_magnitude(factor)
    if strength and damping:
        magnitude = yarn_magnitude(factor, strength) / yarn_magnitude(factor, damping)
    settings = {
        "type": "yarn",
        "factor": factor,
        "original_context_length": trained,
        "attn_factor": given.positive("attention_factor", magnitude) / usual,
        "yarn_beta_fast": beta_fast,
        "yarn_beta_slow": beta_slow,
        "yarn_truncate": given.get("truncate", bool, "truncate" not in given.values),
    }
    return {f"rope.scaling.{key}": value for key, value in settings.items()}


def _llama3_factors(given: Settings, base: float, n_dims: int) -> Weight:
    """Pairs that turn often within the trained length keep their frequency. Slow ones are slowed by the factor."""
    trained, factor = given.count("original_max_position_embeddings"), given.positive("factor")
    bounds = [given.get("low_freq_factor", float), given.get("high_freq_factor", float)]
    if bounds[0] > bounds[1]:
        raise UnsupportedError(f"{given.source}: low_freq_factor should not be above high_freq_factor")

    def factors() -> Any:
        turns = trained / (2 * math.pi * base ** (np.arange(0, n_dims, 2) / n_dims))
        kept = np.interp(turns, bounds, [0, 1])
        return 1 / (kept + (1 - kept) / factor)

    return Weight(((n_dims + 1) // 2,), "f32", factors)
