"""From the rotary settings in config.json to GGUF's."""

import math
from typing import Any

import numpy as np

from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.formats.checkpoint import Weight

# GGUF has no keys for these, so any other value is refused.
FIXED_YARN_SETTINGS = {"beta_fast": 32, "beta_slow": 1, "mscale": None, "truncate": True}


def rotary_settings(config: Settings) -> Settings:
    """transformers 5 writes rope_parameters, and earlier versions rope_scaling."""
    new, old = config.get("rope_parameters", dict, {}), config.get("rope_scaling", dict, {})
    if new and (differing := [key for key in old if new.get(key) != old[key]]):
        raise FormatError(
            f"{config.source}: rope_scaling and rope_parameters disagree on {differing[0]!r:.40}; "
            "move the settings of rope_scaling into rope_parameters"
        )
    return Settings(new or old, config.source)


def split_by_kind(config: Settings, sliding_base: float) -> tuple[Settings, float]:
    """The config as the global layers see it, and the rotary base of the sliding ones, which are never scaled."""
    by_kind = Settings(config.get("rope_parameters", dict, {}), config.source)
    if not by_kind.values:  # only transformers 5 nests them
        return config, sliding_base
    sliding = Settings(by_kind.get("sliding_attention", dict, {}), config.source)
    sliding.require("rope_type", "default")
    flat = Settings({**config.values, "rope_parameters": by_kind.get("full_attention", dict)}, config.source)
    return flat, sliding._positive("rope_theta", sliding_base)


def import_rotation(config: Settings, n_dims: int, weights: dict[str, Weight]) -> dict[str, Any]:
    given = rotary_settings(config)
    base = given._positive("rope_theta", config._positive("rope_theta", config._positive("rotary_emb_base", 1e4)))
    kind = given.get("rope_type", str, given.get("type", str, "default"))
    settings: dict[str, Any] = {"rope.dimension_count": n_dims, "rope.freq_base": base}
    if kind in ("linear", "yarn"):
        for key, value in FIXED_YARN_SETTINGS.items():
            given.require(key, value)
        usual_magnitude = 1 + 0.1 * math.log(max(given._positive("factor"), 1))
        if not math.isclose(given.get("attention_factor", float, usual_magnitude), usual_magnitude, rel_tol=1e-6):
            given.require("attention_factor")
        trained = given.count("original_max_position_embeddings", config.count("max_position_embeddings"))
        settings["rope.scaling.type"], settings["rope.scaling.factor"] = kind, given._positive("factor")
        settings["rope.scaling.original_context_length"] = trained
    elif kind == "llama3":
        weights["rope_freqs.weight"] = _llama3_factors(given, base, n_dims)
    elif kind != "default":
        raise UnsupportedError(f"{config.source}: rotary scaling {kind!r} is not supported")
    return settings


def _llama3_factors(given: Settings, base: float, n_dims: int) -> Weight:
    """Pairs that turn often within the trained length keep their frequency. Slow ones are slowed by the factor."""
    trained, factor = given.count("original_max_position_embeddings"), given._positive("factor")
    bounds = [given.get("low_freq_factor", float), given.get("high_freq_factor", float)]

    def factors() -> Any:
        turns = trained / (2 * math.pi * base ** (np.arange(0, n_dims, 2) / n_dims))
        kept = np.interp(turns, bounds, [0, 1])
        return 1 / (kept + (1 - kept) / factor)

    return Weight(((n_dims + 1) // 2,), "f32", factors)
