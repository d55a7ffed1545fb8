"""What a request's options do to the logits before a token is sampled."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ggml_cy._base.checks import as_float, checked_count, checked_mapping
from ggml_cy._base.errors import ArgumentError, DTypeError, ShapeError
from ggml_cy.generation.engine import Logits
from ggml_cy.generation.options import Options

LARGEST_CHANGE = 1e9  # so that the logits stay finite


def _checked_change(value: object, name: str) -> float:
    number = as_float(value, name)
    if not abs(number) <= LARGEST_CHANGE:
        raise ArgumentError(f"{name} must be from -1e9 to 1e9, got {number}")
    return number


def _checked_bias(value: object) -> float:
    name = "a value in logit_bias"
    is_ban = as_float(value, name) == -math.inf
    return -math.inf if is_ban else _checked_change(value, name)


def _checked_processors(processors: object) -> list[Callable[[list[int], Logits], object]]:
    if processors is None:
        return []
    if not isinstance(processors, list | tuple) or not all(map(callable, processors)):
        raise DTypeError(f"logits_processors must be a list of functions, got {processors!r:.60}")
    return list(processors)


class Bans(NamedTuple):
    """The tokens that a model's authors do not let it write."""

    always: Sequence[int] = ()
    first: Sequence[int] = ()  # as the first token of the output
    sequences: Sequence[list[int]] = ()  # the last token of each, after the others

    def after(self, tokens: Sequence[int], n_prompt: int) -> list[int]:
        banned = [*self.always, *(self.first if len(tokens) == n_prompt else ())]
        for *start, last in self.sequences:
            if list(tokens[max(len(tokens) - len(start), 0) :]) == start:
                banned.append(last)
        return banned


class Adjustments:
    """In order: the model's bans, the bias, the penalties and the processors."""

    def __init__(self, options: Options, vocab_size: int) -> None:
        self.presence = _checked_change(options.get("presence_penalty", 0), "presence_penalty")
        self.frequency = _checked_change(options.get("frequency_penalty", 0), "frequency_penalty")
        bias = checked_mapping(options.get("logit_bias"), "logit_bias")
        self.biased = [checked_count(token, "a token id in logit_bias", 0, vocab_size - 1) for token in bias]
        self.bias = [_checked_bias(value) for value in bias.values()]
        self.processors = _checked_processors(options.get("logits_processors"))
        self.bans = Bans()

    def __bool__(self) -> bool:
        return bool(self.presence or self.frequency or self.biased or self.processors or any(self.bans))

    def applied(self, logits: Logits, tokens: Sequence[int], n_prompt: int) -> Logits:
        biased = logits[self.biased] + np.array(self.bias, np.float32)
        logits = logits.copy()
        logits[self.bans.after(tokens, n_prompt)] = -np.inf
        logits[self.biased] = biased  # which lifts a ban
        if self.presence or self.frequency:
            counts = collections.Counter(tokens[n_prompt:])
            logits[list(counts)] -= self.presence + self.frequency * np.array(list(counts.values()), np.float32)
        for process in self.processors:
            changed = process(list(tokens), logits)
            if not (isinstance(changed, np.ndarray) and changed.shape == logits.shape and changed.dtype.kind == "f"):
                raise ShapeError(f"a logits processor must return floats of shape {logits.shape}, got {changed!r:.60}")
            logits = changed.astype(np.float32)
        return logits
