"""Tokenizing as much of a text as a model can read. A tokenizer takes over 100 bytes for each character."""

import functools
import re
from collections.abc import Iterable, Mapping

from ggml_cy.models.embedding.packing import Text
from ggml_cy.models.embedding.templates import Form, filled
from ggml_cy.text.tokenizer import Tokenizer, TokenType

SPARE_TOKENS = 128  # the tokens before a cut in a text may differ from those of the whole text
USUAL_CHARACTERS = 8  # for each token, with room to spare
WINDOW, OVERLAP = 32_768, 1024  # characters


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Its `split` gives other text and the names, in turns."""
    choices = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


class Reader:
    def __init__(self, tokenizer: Tokenizer, limit: int, lowercases: bool) -> None:
        self._tokenizer, self._limit, self._lowercases = tokenizer, limit, lowercases
        self._enough = limit + SPARE_TOKENS

    @functools.cached_property
    def _controls(self) -> re.Pattern[str]:
        return _any_of(self._tokenizer.special_tokens)

    @functools.cached_property
    def _added_tokens(self) -> re.Pattern[str]:
        pairs = zip(self._tokenizer.tokens, self._tokenizer.types, strict=True)
        defined = [token for token, kind in pairs if kind == TokenType.USER_DEFINED]
        return _any_of([*defined, *self._tokenizer.special_tokens])

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokenizer.tokens))

    def _lowered(self, text: str) -> str:
        """As a tokenizer's normalizer does it: letter by letter, and not in the names of added tokens."""
        parts = self._added_tokens.split(text)
        parts[::2] = [part.replace("\u03a3", "\u03c3").lower() for part in parts[::2]]  # Python has a final sigma
        return "".join(parts)

    def _encode(self, text: str, parse_special: bool) -> list[int]:
        text = self._lowered(text) if self._lowercases else text
        return self._tokenizer.encode(text, add_special=False, parse_special=parse_special)

    def _continued(self, ids: list[int], text: str, start: int, parse_special: bool) -> list[int]:
        """Goes on from the ids of text[:start], a window at a time. Each window may change the last tokens so far."""
        while start < len(text) and len(ids) < self._enough:
            first = max(start - OVERLAP, 0)
            old = self._encode(text[first:start], parse_special)
            new = self._encode(text[first : start + WINDOW], parse_special)
            n_same = 0
            while n_same < min(len(old), len(new)) and old[n_same] == new[n_same]:
                n_same += 1
            ids = ids[: len(ids) - len(old) + n_same] + new[n_same:]
            start += WINDOW
        return ids

    def ids(self, text: str, *, parse_special: bool) -> list[int]:
        """Without markers. Of a text that is over the limit, they may be those of a start that is over it too."""
        length = USUAL_CHARACTERS * self._enough
        while True:
            ids = self._encode(text[:length], parse_special)
            if length >= len(text) or len(ids) >= self._enough:
                return ids
            if length >= self._enough * self._longest_token:  # so the tokenizer drops runs, such as those of spaces
                return self._continued(ids, text, length, parse_special)
            length *= 2

    def _ids_with_plain_values(self, parts: list[str]) -> list[int]:
        """Only the fixed parts, which are every other one, can write control tokens."""
        runs = [""]  # text and the names of control tokens, in turns
        for place, part in enumerate(parts):
            first, *rest = [part] if place % 2 else self._controls.split(part)
            runs[-1] += first
            runs += rest
        ids = []
        for place, run in enumerate(runs):
            ids += [self._tokenizer.special_tokens[run]] if place % 2 else self.ids(run, parse_special=False)
        return ids

    def in_form(self, form: Form, values: Mapping[str, str], *, parse_special: bool) -> Text:
        """What follows the last slot outlasts a cut, since the model may read only the last token."""
        parts = filled(form, values)
        ids = self.ids("".join(parts), parse_special=True) if parse_special else self._ids_with_plain_values(parts)
        if len(ids) <= self._limit:
            return Text(ids)
        closing = self.ids(form[-1], parse_special=True)[-self._limit :]
        return Text(ids[: self._limit - len(closing)] + closing, is_cut=True)
