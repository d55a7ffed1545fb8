"""From a checkpoint's chat template to the forms that it gives texts.

sentence-transformers makes a message of each text, and a system message of the prompt. The template is run here on
stand-ins for them, so it need not run for each text.
"""

import re
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import ArgumentError, FormatError, UnsupportedError
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.settings import Settings
from ggml_cy.models.embedding.templates import TRIM, Form, Template, filled, slots_of

ROLES = {"prompt": "system", "text": "user", "query": "query", "document": "document"}
PADDING = "\u2003"  # white space that no template writes itself
STAND_IN = re.compile(f"({PADDING}?Slot0[a-z]+0Slot{PADDING}?)")
AWKWARD = ' \n"It\'s"  <b>&\\ \u00e9\n\nX\t '
NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def _slot_of(stand_in: str) -> str:
    """Its padding is missing on a side that the template trims."""
    name = stand_in.split("0")[1]
    return ("" if stand_in.startswith(PADDING) else TRIM) + name + ("" if stand_in.endswith(PADDING) else TRIM)


class ChatForms:
    """`layout` is "flat" if a message's content is a string, "structured" if it is a list of parts, or "auto"."""

    def __init__(self, folder: Path, source: str, layout: str, arguments: dict[str, Any]) -> None:
        self._folder, self._source = folder, source
        self._layouts = ["flat", "structured"] if layout == "auto" else [layout]
        tokens = {
            **Settings.read(folder / "special_tokens_map.json", optional=True).values,
            **Settings.read(folder / "tokenizer_config.json", optional=True).values,
        }
        self._variables: dict[str, Any] = {"add_generation_prompt": False, "tools": None, "documents": None}
        for name in NAMED_TOKENS:
            if token := tokens.get(name):
                self._variables[name] = token.get("content") if isinstance(token, dict) else token
        self._variables |= arguments

    def _render(self, values: dict[str, str], layout: str) -> str:
        with delays_fork:
            from ggml_cy.text.chat import render  # which imports Jinja

        messages = [
            {"role": ROLES[slot], "content": text if layout == "flat" else [{"type": "text", "text": text}]}
            for slot, text in values.items()
        ]
        return render(self._source, **self._variables | {"messages": messages})

    def _form(self, slots: list[str], layout: str) -> Form:
        """Empty if the template refuses these messages, or leaves one out."""
        try:
            text = self._render({slot: f"{PADDING}Slot0{slot}0Slot{PADDING}" for slot in slots}, layout)
        except (ArgumentError, FormatError):
            return []
        form = STAND_IN.split(text)
        form[1::2] = map(_slot_of, form[1::2])
        if slots_of(form) != set(slots):
            return []

        for sample in (AWKWARD, ""):
            values = {slot: AWKWARD if slot == "prompt" else sample for slot in slots}
            if self._render(values, layout) != "".join(filled(form, values)):
                raise UnsupportedError(f"{self._folder}: its chat template rewrites the texts, which is not supported")
        return form

    def template(self, *slots: str) -> Template | None:
        """None if it has no place for one of these."""
        for layout in self._layouts:
            if plain := self._form([*slots], layout):
                return Template(plain, self._form(["prompt", *slots], layout))
        return None
