"""The words that an embedder or a reranker wants around its texts."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings

TEMPLATE_KEY = "tokenizer.chat_template.rerank"  # llama.cpp's: one string, with {query} and {document}
INSTRUCTION = re.compile(r"(?<=<Instruct>: ).*")  # in Qwen3's template
TRIM = "-"  # before or after a slot's name: its value loses the white space on that side

# Fixed text and the names of slots, in turns, such as ["<user>", "text", "</user>"].
Form = list[str]


def filled(form: Form, values: Mapping[str, str]) -> list[str]:
    """The same parts, with each slot's value in place of its name."""
    parts = list(form)
    for place in range(1, len(form), 2):
        slot = form[place]
        value = values[slot.strip(TRIM)]
        value = value.lstrip() if slot.startswith(TRIM) else value
        parts[place] = value.rstrip() if slot.endswith(TRIM) else value
    return parts


def slots_of(form: Form) -> set[str]:
    return {name.strip(TRIM) for name in form[1::2]}


class Template(NamedTuple):
    plain: Form
    prompted: Form  # with the slot "prompt" too. It is empty if the model has no place for one

    def form_for(self, prompt: str) -> Form:
        if prompt and not self.prompted:
            raise UnsupportedError("prompt: this model's template has no place for one")
        return self.prompted if prompt else self.plain


def read_template(settings: Settings, slots: set[str]) -> Template | None:
    """From our own keys."""
    plain, prompted = (settings.list_of(f"template.{name}", str, []) for name in Template._fields)
    for form, wanted in [(plain, slots), (prompted, slots | {"prompt"})]:
        if form and (len(form) % 2 == 0 or slots_of(form) != wanted):
            raise FormatError(f"{settings.source}: its template should have the slots {', '.join(sorted(wanted))}")
    return Template(plain, prompted) if plain else None


def read_rerank_template(metadata: Settings) -> Template | None:
    """From llama.cpp's key. A prompt replaces the instruction."""
    if not (text := metadata.get(TEMPLATE_KEY, str, "")):
        return None
    plain = re.split(r"\{(query|document)\}", text)
    if plain[1::2] != ["query", "document"]:
        raise FormatError(f"{metadata.source}: {TEMPLATE_KEY} should have {{query}} and then {{document}}, once each")
    around = INSTRUCTION.split(plain[0], maxsplit=1)
    return Template(plain, [around[0], "prompt", around[1], *plain[1:]] if len(around) == 2 else [])
