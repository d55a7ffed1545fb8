"""Pictures in a conversation, on their way through a chat template.

The rewrites of a conversation work on plain texts, so there each picture is a mark in its message's text. Only as the
template is run does that text become a list of parts, for which the template writes a placeholder.
"""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from ggml_cy._base.errors import Error
from ggml_cy.text.abilities import conversation, probe_variables
from ggml_cy.text.messages import ImagePart
from ggml_cy.text.meter import Clock
from ggml_cy.text.prompts import Form
from ggml_cy.text.rewrites import Messages
from ggml_cy.text.sandbox import is_past_a_limit

# For each role, the outline of a conversation, and which of its messages has that role.
PROBES = {"user": ("u", 0), "system": ("su", 0), "assistant": ("uau", 1), "tool": ("uC", 2)}
BEFORE, AFTER = "Zq0x", "Zq1x"  # the texts around a probe's picture


class Run(Protocol):
    """Tokens whose embeddings come from a picture."""

    @property
    def n_tokens(self) -> int: ...
    @property
    def filler(self) -> str: ...  # the token that stands in each of their places


AnyRun = TypeVar("AnyRun", bound=Run)
LayOut = Callable[[ImagePart], Sequence[str | AnyRun]]  # gives what replaces a picture's placeholder


def numbered(messages: Messages) -> tuple[Messages, list[ImagePart]]:
    """Each picture is replaced by its index in the list."""
    pictures: list[ImagePart] = []
    changed = []
    for message in messages:
        if isinstance(message["content"], list):
            parts: list[str | int] = []
            for part in message["content"]:
                if isinstance(part, ImagePart):
                    parts.append(len(pictures))
                    pictures.append(part)
                else:
                    parts.append(part)
            message = message | {"content": parts}
        changed.append(message)
    return changed, pictures


class Marks:
    """A mark is a picture's index between two fences, which no text of the user's can have."""

    def __init__(self, fence: str) -> None:
        self.fence = fence
        self.pattern = re.compile(f"{fence}([0-9]+){fence}")

    def of(self, index: int) -> str:
        return f"{self.fence}{index}{self.fence}"

    def in_texts(self, messages: Messages) -> Messages:
        """From messages whose pictures are `numbered`."""
        changed = []
        for message in messages:
            if isinstance(message["content"], list):
                texts = [self.of(part) if isinstance(part, int) else part for part in message["content"]]
                message = message | {"content": "".join(texts)}
            changed.append(message)
        return changed

    def found_in(self, text: str) -> list[int]:
        return [int(index) for index in self.pattern.findall(text)]


def _text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


@dataclass(frozen=True)
class PictureForm:
    """How pictures are handed to one template."""

    roles: frozenset[str]  # in whose messages it shows them
    as_text: str  # what it writes for one of the user's, which is put into the text of the other roles

    def _content(self, role: str, text: str, marks: Marks, keeps_marks: bool) -> str | list[dict[str, str]]:
        pieces = marks.pattern.split(text)  # every second one is an index
        parts: list[dict[str, str]] = []
        pending = pieces[0]
        for index, following in zip(pieces[1::2], pieces[2::2], strict=True):
            if keeps_marks:
                pending += marks.of(int(index))
            if role in self.roles:
                parts += [_text_part(pending)] if pending else []
                parts.append({"type": "image"})
                pending = following
            else:
                pending += self.as_text + following
        if role not in self.roles:
            return pending
        return [*parts, _text_part(pending)] if pending else parts

    def spelled(self, messages: Messages, marks: Marks, keeps_marks: bool = False) -> Messages:
        """With `keeps_marks`, the prompt shows which pictures the template has written, and in what order."""
        changed = []
        for message in messages:
            given: Any = message["content"]
            is_in_parts = isinstance(given, list)  # for a template that takes no plain text
            text = given[0]["text"] if is_in_parts else given
            if text and marks.fence in text:
                content = self._content(message["role"], text, marks, keeps_marks)
                if is_in_parts and isinstance(content, str):
                    content = [_text_part(content)]
                message = message | {"content": content}
            changed.append(message)
        return changed


def _written_for(role: str, form: Form, variables: dict[str, Any], placeholder: str) -> str | None:
    """What the template writes for a picture between two texts. None if it refuses that, or loses one of the three."""
    outline, place = PROBES[role]

    def with_picture(messages: Messages) -> Messages:
        content = [_text_part(BEFORE), {"type": "image"}, _text_part(AFTER)]
        return [one | {"content": content} if i == place else one for i, one in enumerate(messages)]

    try:
        text = replace(form, picture_spelling=with_picture).rendered(conversation(outline), variables, Clock())
    except Error as error:
        if is_past_a_limit(error):
            raise
        return None
    if text.count(placeholder) != 1 or BEFORE not in text or AFTER not in text:
        return None
    between = text.partition(BEFORE)[2].partition(AFTER)[0]
    return between if placeholder in between else placeholder


@functools.lru_cache(maxsize=16)
def picture_form_of(form: Form, has_tools: bool, eos_token: str, placeholder: str) -> PictureForm | None:
    """None for a template that shows no picture of the user's."""
    variables = probe_variables(has_tools, eos_token)
    written = {role: _written_for(role, form, variables, placeholder) for role in PROBES}
    if written["user"] is None:
        return None
    return PictureForm(frozenset(role for role, text in written.items() if text), written["user"])
