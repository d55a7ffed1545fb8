"""From a checkpoint's advice on generating to GGUF metadata: its sampling, and the tokens that it bans."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError
from ggml_cy._base.settings import Settings

logger = logging.getLogger("ggml_cy")

# Under general.sampling. The last two are our own keys.
FLOAT_KEYS = {
    "temperature": "temp",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
    "presence_penalty": "penalty_present",
    "frequency_penalty": "penalty_freq",
}
# What transformers can do and we cannot, with the value that turns each off.
NOT_FOLLOWED = {
    "num_beams": 1,
    "typical_p": 1,
    "top_h": None,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "sequence_bias": None,
    "forced_bos_token_id": None,
    "exponential_decay_length_penalty": None,
}
# Older versions of transformers wrote all of these defaults into every config, where they advise nothing.
WRITTEN_DEFAULTS = {"do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0}


def _sampling(settings: Settings) -> dict[str, Any]:
    if all(settings.values.get(key) == value for key, value in WRITTEN_DEFAULTS.items()):
        settings = settings.replace(**dict.fromkeys(WRITTEN_DEFAULTS))
    values: dict[str, Any] = {key: settings.get(name, float) for name, key in FLOAT_KEYS.items() if name in settings}
    if "top_k" in settings:
        values["top_k"] = np.int32(np.clip(settings.get("top_k", float), 0, 2**31 - 1))
    if not settings.get("do_sample", bool, True):
        values["temp"] = 0.0
    if isinstance(stops := settings.values.get("stop_strings"), str):
        values["stop_strings"] = [stops]
    elif stops:
        values["stop_strings"] = settings.list_of("stop_strings", str)
    return values


def _bans(settings: Settings, vocab_size: int, end_ids: frozenset[int]) -> dict[str, Any]:
    def known(ids: list[int]) -> list[int]:
        return [token for token in ids if 0 <= token < vocab_size]

    always = known(settings.list_of("suppress_tokens", int, []))
    sequences: list[int] = []
    for listed in settings.list_of("bad_words_ids", list, []):
        word = Settings({"a word of bad_words_ids": listed}, settings.source).list_of("a word of bad_words_ids", int)
        if word != known(word):
            continue  # the model cannot write it anyway
        if len(word) > 1:
            sequences += [*word, -1]
        elif end_ids.isdisjoint(word):  # transformers never takes an end token for a bad word
            always += word
    lists = {
        "suppress_tokens": always,
        "begin_suppress_tokens": known(settings.list_of("begin_suppress_tokens", int, [])),  # our own key
        "suppress_sequences": sequences,  # likewise
    }
    return {key: np.array(ids, np.int32) for key, ids in lists.items() if ids}


def import_generation_config(folder: Path, config: Settings, vocab_size: int) -> dict[str, Any]:
    """Checkpoints from before generation_config.json keep its settings in `config`."""
    path = folder / "generation_config.json"
    settings = Settings.read(path) if path.exists() else config
    ends = settings.values.get("eos_token_id")
    end_ids = frozenset(end for end in (ends if isinstance(ends, list) else [ends]) if isinstance(end, int))
    try:
        sampling = _sampling(settings)
    except FormatError as error:  # bad advice is no reason to refuse a model
        logger.warning("the recommended sampling is not used: %s", error)
        sampling = {}
    for key, neutral in NOT_FOLLOWED.items():
        if key in settings and settings.values[key] != neutral:
            logger.warning("%s recommends %s, which ggml-cy does not have", settings.source, key)
    metadata = {f"general.sampling.{key}": value for key, value in sampling.items()}
    return metadata | {f"tokenizer.ggml.{key}": ids for key, ids in _bans(settings, vocab_size, end_ids).items()}
