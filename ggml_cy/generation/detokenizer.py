"""From generated tokens to pieces of text, each of whole characters."""

import codecs
from typing import NamedTuple

from ggml_cy.text.tokenizer import Tokenizer


class Pending(NamedTuple):
    """What the tokens so far have left undecided."""

    data: bytes = b""  # the start of a character
    drops_space: bool = False  # no text has come yet, and the tokenizer puts a space before each text


class Detokenizer:
    """It has no state of its own, so a token can be added again after an interruption.

    Control tokens that are named in `markers` are written out, for the parser of replies. Others have no text.
    """

    def __init__(self, tokenizer: Tokenizer, markers: str = "") -> None:
        self.tokenizer = tokenizer
        self.shown = {token for name, token in tokenizer.special_tokens.items() if name in markers} if markers else ()

    def start(self, last_prompt_token: int) -> Pending:
        return Pending(drops_space=self.tokenizer.adds_space_after(last_prompt_token))

    def add(self, pending: Pending, token: int | None, is_last: bool) -> tuple[str, Pending]:
        """The text that is now certain, and what is not."""
        new = b"" if token is None else self.tokenizer.token_bytes(token, skip_special=token not in self.shown)
        data = pending.data + (new.removeprefix(b" ") if pending.drops_space else new)
        text, n_decoded = codecs.utf_8_decode(data, "replace", is_last)
        return text, Pending(data[n_decoded:], pending.drops_space and not new)
