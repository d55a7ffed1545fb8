"""The sampling that a model's file recommends, and the tokens that it bans. A caller's options come first."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from ggml_cy._base.errors import Error
from ggml_cy._base.settings import Settings
from ggml_cy.generation.adjustments import Adjustments, Bans
from ggml_cy.generation.sampling import Sampling

logger = logging.getLogger("ggml_cy")

# Each option's key under general.sampling. The last two keys are our own.
SAMPLING_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
    "presence_penalty": "penalty_present",
    "frequency_penalty": "penalty_freq",
}
OTHER_SAMPLERS = ("mirostat", "xtc_probability")  # which 0 turns off


def _recommended(settings: Settings, option: str) -> int | float:
    key = SAMPLING_KEYS[option]
    if option == "top_k":
        return max(settings.get(key, int), 0)  # other programs turn it off with -1
    value = float(str(np.float32(settings.get(key, float))))  # 0.6 as it was written, not 0.60000002
    checked: Any = {option: value}
    if option in Sampling.__annotations__:
        Sampling(**checked)
    else:
        Adjustments(checked, 1)
    return value


def _bans(settings: Settings, vocab_size: int) -> Bans:
    def ids(key: str) -> list[int]:
        return [token for token in settings.list_of(key, int, []) if 0 <= token < vocab_size]

    sequences: list[list[int]] = [[]]
    for token in settings.list_of("suppress_sequences", int, []):  # -1 follows each
        if token < 0:
            sequences.append([])
        else:
            sequences[-1].append(token)
    usable = [sequence for sequence in sequences if sequence and max(sequence) < vocab_size]
    return Bans(ids("suppress_tokens"), ids("begin_suppress_tokens"), usable)


class Defaults:
    def __init__(self, metadata: Mapping[str, Any], source: object, vocab_size: int) -> None:
        self.bans = _bans(Settings(metadata, source, "tokenizer.ggml."), vocab_size)
        settings = Settings(metadata, source, "general.sampling.")
        self.options: dict[str, Any] = {}
        for option, key in SAMPLING_KEYS.items():
            try:
                if key in settings:
                    self.options[option] = _recommended(settings, option)
            except Error as error:  # bad advice is no reason to refuse a model
                logger.warning("general.sampling.%s is not used: %s", key, error)
        if stops := [stop for stop in settings.list_of("stop_strings", str, []) if stop]:
            self.options["stop"] = stops
        # llama.cpp penalises only the last tokens. A file that says how many has its penalty tuned for that.
        self.penalty_window = settings.get("penalty_last_n", int, -1)
        for key in OTHER_SAMPLERS:
            if settings.get(key, float, 0.0):
                logger.warning("%s recommends general.sampling.%s, a sampler that ggml-cy does not have", source, key)

    def under(self, options: Mapping[str, Any]) -> Any:
        """The options of a request."""
        merged = {**self.options, **options}
        if self.penalty_window >= 0 and "repetition_penalty" not in options:
            merged["penalty_window"] = self.penalty_window
        return merged
