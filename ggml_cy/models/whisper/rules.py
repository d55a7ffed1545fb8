"""What a checkpoint says about decoding, and which tokens may come next."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy.generation.engine import Logits
from ggml_cy.generation.request import log_total
from ggml_cy.models.whisper.network import NAME, Whisper
from ggml_cy.models.whisper.tokens import LANGUAGE_NAMES, SECONDS_PER_TIMESTAMP, SpecialTokens
from ggml_cy.text.tokenizer import Tokenizer

# What OpenAI's checkpoints ban, for files that have no list: the marks of subtitles for speakers, sounds and music.
_MARKS = r"""["#()*+/:;<=>@\[\\\]^_`{|}~「」『』♩♫♬]|(<|>|-|\(|\)|♪)\1\1?|♪|\[\[|\]\]|\{\{|\}\}|-[(\[]|\(['"]"""
NOT_SPEECH = re.compile(f" ?(?:{_MARKS})| -| '")
NOTE_STARTS = (b"\xe2\x99", b" \xe2\x99")
OTHER_NAMES = {"burmese": "my", "valencian": "ca", "flemish": "nl", "haitian": "ht", "letzeburgesch": "lb"}
OTHER_NAMES |= {"pushto": "ps", "panjabi": "pa", "moldavian": "ro", "moldovan": "ro", "sinhalese": "si"}
OTHER_NAMES |= {"castilian": "es", "mandarin": "zh"}


def _integers(config: Settings, key: str, nesting: int = 1) -> Any:
    values = config.get(key, list, [])
    if nesting == 2:
        values = [number for pair in config.list_of(key, list, []) for number in pair]
    if not all(isinstance(number, int) and 0 <= number < 2**31 for number in values):
        raise FormatError(f"{config.source}: {key} should hold integers from 0")
    return np.array(values, np.int32)


def import_rules(folder: Path, config: Settings, special: SpecialTokens) -> dict[str, Any]:
    """As GGUF metadata. Older checkpoints have these settings in config.json."""
    if (folder / "generation_config.json").exists():
        config = Settings.read(folder / "generation_config.json")
    values = {key: _integers(config, key) for key in ("suppress_tokens", "begin_suppress_tokens")}
    if "alignment_heads" in config:
        values["alignment_heads"] = _integers(config, "alignment_heads", 2)
    if "max_initial_timestamp_index" in config:
        values["max_initial_timestamp_index"] = config.size("max_initial_timestamp_index")

    forced = [pair[-1] for pair in config.list_of("forced_decoder_ids", list, []) if pair]
    for token, code in enumerate(special.languages if special.is_multilingual else (), special.first_language):
        if token in forced:
            values["language"] = code
    if name := config.get("language", str, "").lower().strip("<|>"):
        values["language"] = ({long: code for code, long in LANGUAGE_NAMES.items()} | OTHER_NAMES).get(name, name)
    usual_task = "translate" if special.translate in forced else "transcribe"
    values["task"] = config.choice("task", usual_task, "transcribe", "translate")
    return {f"{NAME}.{key}": value for key, value in values.items()}


class Rules:
    def __init__(self, settings: Settings, network: Whisper, tokenizer: Tokenizer, special: SpecialTokens) -> None:
        self.special = special
        settings.require("language", *special.languages)
        self.language = settings.get("language", str, "") or None
        self.translates = settings.choice("task", "transcribe", "translate") == "translate" and special.is_multilingual
        self.latest_start = settings.size("max_initial_timestamp_index", round(1 / SECONDS_PER_TIMESTAMP))

        if "suppress_tokens" in settings:
            banned, banned_first = (
                _integers(settings, key).tolist() for key in ("suppress_tokens", "begin_suppress_tokens")
            )
        else:
            pieces = [tokenizer.token_bytes(token) for token in range(special.end)]
            banned = [
                token
                for token, piece in enumerate(pieces)
                if piece in NOTE_STARTS or NOT_SPEECH.fullmatch(piece.decode(errors="replace"))
            ]
            banned_first = [special.end, *(token for token, piece in enumerate(pieces) if piece == b" ")]
        if max(banned + banned_first, default=0) >= network.vocab_size:
            raise FormatError(f"{settings.source} bans a token that is not in its vocabulary")
        self.banned = np.array([*banned, *range(special.start, special.first_timestamp)], np.intp)
        self.banned_first = np.array(banned_first, np.intp)

        # (layer, head) of the cross-attention that follows the speech. Without a list, the later half of the layers.
        n_layers = len(network.decoder.blocks)
        n_heads = network.decoder.blocks[0].cross.n_heads
        every_head = [(layer, head) for layer in range(n_layers) for head in range(n_heads)]
        listed = _integers(settings, "alignment_heads").tolist()
        self.alignment_heads = [pair for pair in zip(listed[::2], listed[1::2], strict=False) if pair in every_head]
        if not self.alignment_heads or 2 * len(self.alignment_heads) != len(listed):  # or a larger model's list
            self.alignment_heads = every_head[n_layers // 2 * n_heads :]
        is_turbo = n_layers == 4 and len(network.encoder.blocks) > 4 and "yue" in special.languages
        self.can_translate = special.is_multilingual and (self.translates or not is_turbo)

    def check_can_translate(self) -> None:
        if not self.special.is_multilingual:
            raise UnsupportedError("this model knows only English, and cannot translate")
        if not self.can_translate:
            raise UnsupportedError("Whisper turbo was not trained to translate; use another size, such as medium")

    def apply(self, logits: Logits, tokens: Sequence[int], timestamps: bool) -> None:
        """Bans what cannot follow `tokens`, in place."""
        logits[self.banned] = -np.inf
        if not tokens:
            logits[self.banned_first] = -np.inf
        if timestamps:
            self._pair_timestamps(logits, tokens)
        else:
            logits[self.special.first_timestamp :] = -np.inf

    def _pair_timestamps(self, logits: Logits, tokens: Sequence[int]) -> None:
        """Text lies between a start and a later end, and no segment starts before the last one ended."""
        first = self.special.first_timestamp
        stamps = [token for token in tokens if token >= first]
        if not tokens:
            logits[:first] = logits[first + self.latest_start + 1 :] = -np.inf
        elif tokens[-1] < first:
            logits[first : stamps[-1] + 1] = -np.inf
        elif len(stamps) % 2:
            logits[first:] = -np.inf
        else:
            logits[: self.special.end] = logits[first : stamps[-1]] = -np.inf
        # A pause spreads its probability over many timestamps, so they compete with the text as one.
        if logits[first:].max() > -np.inf and log_total(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf
