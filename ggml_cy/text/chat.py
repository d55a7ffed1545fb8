"""From messages to token ids, through the model's template. Neither the template nor the messages are trusted."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from ggml_cy._base.checks import checked_mapping
from ggml_cy._base.errors import ArgumentError, ContextOverflow, DTypeError, UnsupportedError
from ggml_cy.text.abilities import form_of
from ggml_cy.text.answers import written_after
from ggml_cy.text.markup import Mode, markup_of
from ggml_cy.text.messages import ImagePart, Message, checked_messages
from ggml_cy.text.meter import MAX_VALUE, Clock, Meter
from ggml_cy.text.pictures import AnyRun, LayOut, Marks, numbered, picture_form_of
from ggml_cy.text.prompts import Form
from ggml_cy.text.rewrites import developer_as_system
from ggml_cy.text.sandbox import render as render
from ggml_cy.text.tokenizer import Tokenizer
from ggml_cy.text.tools import Tools

RESERVED = ("messages", "tools", "prefill", "add_generation_prompt", "bos_token", "eos_token", "raise_exception")
USUAL_VARIABLES: dict[str, Any] = {"add_generation_prompt": True, "documents": None}
BREAKERS = range(0xF0000, 0x110000)  # for private use
ESCAPED_BREAKER = re.compile(r"\\udb[0-9a-f]{2}\\ud[0-9a-f]{3}|\\U00[01][0-9a-f]{5}")
MAX_PATTERN_DEPTH = 8
DOLLY_TEMPLATE = (
    "{{ messages[0].content if messages[0].role == 'system' else 'Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.' }}\n\n"
    "{% for message in messages if message.role != 'system' %}"
    "{% if message.role == 'user' %}### Instruction:\n{{ message.content }}\n\n### Response:\n"
    "{% else %}{{ message.content | trim }}\n\n### End\n\n{% endif %}{% endfor %}"
)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {change(key) if isinstance(key, str) else key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _any_of(names: list[str], depth: int = 0) -> str:
    """A pattern for the longest of these sorted names. It is a tree, as a thousand of them may start alike."""
    if len(names) < 2 or depth == MAX_PATTERN_DEPTH:
        return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) if names else "(?!)"
    branches = []
    for _, group in itertools.groupby(names, lambda name: name[:1]):
        alike = list(group)
        start = alike[0]
        while not alike[-1].startswith(start):
            start = start[:-1]
        rests = [name.removeprefix(start) for name in alike]
        branches.append(f"{re.escape(start)}(?:{_any_of(rests, depth + 1)})")
    return "|".join(reversed(branches))  # a name that ends here is tried last


def _spellings_of(character: str) -> tuple[str, str, str]:
    """As itself, in JSON that is all ASCII, and as Python prints it inside a dict."""
    return character, json.dumps(character)[1:-1], repr(character)[1:-1]


def _respelled(text: str, breaker: str) -> str:
    for spelling in _spellings_of(breaker):
        text = text.replace(spelling, breaker)
    return text


def _laid_out(texts: list[str], pictures: list[ImagePart], lay_out: LayOut[AnyRun]) -> Iterator[str | AnyRun]:
    """Texts and runs in turn. A picture's markers join the texts around it, since tokens may reach across.

    Each picture is read only when it is reached, so the rest of a conversation that is too long is not.
    """
    pending = texts[0]
    for picture, following in zip(pictures, texts[1:], strict=True):
        for item in lay_out(picture):
            if isinstance(item, str):
                pending += item
            else:
                yield pending
                yield item
                pending = ""
        pending += following
    yield pending


def _unused_character(text: str) -> str:
    used = {*text, *ESCAPED_BREAKER.findall(text)}
    for code in BREAKERS:
        if used.isdisjoint(_spellings_of(chr(code))):
            return chr(code)
    raise ArgumentError("the messages hold every private-use character")


def implied_template(tokenizer: Tokenizer) -> str:
    """Dolly v2 comes without a template, but its vocabulary has the markers of its prompt format."""
    return DOLLY_TEMPLATE if {"### Instruction:", "### End"} <= tokenizer.special_tokens.keys() else ""


class ChatPrompt(NamedTuple, Generic[AnyRun]):
    ids: list[int]
    mode: Mode  # that the reply starts in
    runs: list[tuple[int, AnyRun]]  # of the pictures, each with the index of its first token


class ChatTemplate:
    def __init__(
        self,
        source: str,
        tokenizer: Tokenizer,
        max_tokens: int | None = None,
        placeholder: str = "",
        why_no_pictures: str = "",
    ) -> None:
        self.source, self.tokenizer, self.markup = source, tokenizer, markup_of(source, tokenizer.added_tokens)
        self.max_tokens = max_tokens  # in a prompt
        self.efforts: dict[str, dict[str, Any]] = {}  # the settings that have been found for each; see `effort`
        self.placeholder = placeholder  # what the template writes for a picture, if the model takes any
        self.why_no_pictures = why_no_pictures or "it has no encoder for them"
        self.named_tokens = {"bos_token": "", "eos_token": ""}
        ids = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
        ids |= {"unk_token": tokenizer.named_id("unknown"), "pad_token": tokenizer.named_id("padding")}
        self.named_tokens |= {name: tokenizer.decode([i]) for name, i in ids.items() if i is not None}
        self.control = re.compile(f"({_any_of(sorted(tokenizer.special_tokens))})")
        # What only the template may write. Some vocabularies do not call the placeholder a control token.
        self.reserved = re.compile(f"{re.escape(placeholder)}|{self.control.pattern}") if placeholder else self.control

    def _too_long(self) -> ContextOverflow:
        return ContextOverflow(f"the conversation is too long for the context, which holds {self.max_tokens} tokens")

    def _messages(self, messages: object) -> list[Message]:
        checked = checked_messages(messages)
        if self.max_tokens is not None and len(checked) > self.max_tokens:
            raise self._too_long()
        # A template that does not know the role may still print it, which its model has never seen.
        return checked if "developer" in self.source else developer_as_system(checked)

    def _variables(self, messages: object, tools: Tools, template_args: Any, prefill: object) -> dict[str, Any]:
        """All that comes from the user."""
        if not isinstance(prefill, str):
            raise DTypeError(f"prefill must be text, got {type(prefill).__name__}")
        if tools and not self.markup.calls:
            raise UnsupportedError("tools: this model's chat template has no known form of tool call")
        own = checked_mapping(template_args, "template_args")
        for name in own:
            if name in RESERVED or not isinstance(name, str) or not re.search(rf"\b{re.escape(name)}\b", self.source):
                raise ArgumentError(f"template_args: this model's chat template has no setting {name!r:.60}")
        described = [{"type": "function", "function": tool} for tool in tools.values()]
        return own | {"messages": self._messages(messages), "tools": described or None, "prefill": prefill}

    def _escaped(self, variables: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """A character that occurs nowhere else breaks up the names of control tokens while the template runs."""
        meter = Meter(Clock(), {})
        try:
            meter.size_of(variables)
            given = json.dumps(_map_strings(variables, str), ensure_ascii=False, skipkeys=True, default=str)
            breaker = _unused_character(self.source + given.replace("\\\\", "\\"))  # JSON doubles a backslash
            escaped = _map_strings(variables, lambda text: self.reserved.sub(lambda name: breaker.join(name[0]), text))
            meter.size_of(escaped)
            return escaped, breaker
        except (OverflowError, RecursionError):
            raise ArgumentError(f"the messages are over the limit of {MAX_VALUE} characters, or too deep") from None

    def _encode_text(self, text: str, breaker: str, n_before: int) -> list[int]:
        if breaker in text:  # every second piece is a control token
            pieces = [(piece.replace(breaker, ""), i % 2 == 1) for i, piece in enumerate(self.control.split(text))]
        else:
            pieces = [(text, True)]
        ids: list[int] = []
        for piece, parse_special in pieces:
            if self.max_tokens is None:
                ids += self.tokenizer.encode(piece, add_special=False, parse_special=parse_special)
                continue
            try:
                room = self.max_tokens - n_before - len(ids)
                ids += self.tokenizer.encode_within(piece, room, add_special=False, parse_special=parse_special)
            except ContextOverflow:
                raise self._too_long() from None
        return ids

    def _opening(self, text: str) -> list[int]:
        """The BOS token if the model wants one, and the template has not written it."""
        ids = self.tokenizer.framing()[0]
        if ids and text.lstrip().startswith(self.tokenizer.decode(ids[:1])):
            return []
        return ids

    def _encode(self, ids: list[int], items: Iterable[str | AnyRun], breaker: str) -> list[tuple[int, AnyRun]]:
        """Adds to `ids`, and says where the runs start."""
        runs = []
        anchor = ""  # the last filler. It is encoded again with the next text, which then does not count as a start
        for item in items:
            if isinstance(item, str):
                if anchor:
                    ids.pop()
                ids += self._encode_text(anchor + item, breaker, len(ids))
                continue
            if self.max_tokens is not None and len(ids) + item.n_tokens > self.max_tokens:
                raise ContextOverflow(f"{self._too_long()}; max_image_tokens makes pictures take fewer")
            runs.append((len(ids), item))
            anchor, filler = item.filler, self.tokenizer.encode(item.filler, add_special=False)
            if len(filler) != 1:  # some files of Gemma 3 lack the token. Its own embedding is never used
                anchor, filler = "", [self.tokenizer.named_id("padding") or 0]
            ids += filler * item.n_tokens
        return runs

    def _form(self, has_tools: bool) -> Form:
        call_opening = self.markup.calls.opening if self.markup.calls else ""
        return form_of(self.source, has_tools, self.named_tokens["eos_token"], call_opening)

    def _text(self, variables: dict[str, Any], form: Form | None = None) -> str:
        variables = USUAL_VARIABLES | self.named_tokens | variables
        messages = variables.pop("messages")
        return (form or self._form(bool(variables["tools"]))).prompt(messages, variables)

    def _text_with_pictures(
        self, variables: dict[str, Any], pictures: list[ImagePart], breaker: str
    ) -> tuple[str, list[ImagePart]]:
        """And the picture that each of its placeholders stands for. A template may move messages, or leave some out."""
        has_tools = bool(variables["tools"])
        form = self._form(has_tools)
        picture_form = picture_form_of(form, has_tools, self.named_tokens["eos_token"], self.placeholder)
        if picture_form is None:
            raise UnsupportedError(
                f"{pictures[0].place} is a picture, but this model's chat template writes no {self.placeholder} "
                "for one; it may be the template of a model for text alone"
            )
        marks = Marks(breaker * 2)  # a breaker is never next to another
        variables = variables | {"messages": marks.in_texts(variables["messages"])}

        def rendered(keeps_marks: bool) -> str:
            spelling = functools.partial(picture_form.spelled, marks=marks, keeps_marks=keeps_marks)
            return _respelled(self._text(variables, replace(form, picture_spelling=spelling)), breaker)

        text, order = rendered(keeps_marks=False), marks.found_in(rendered(keeps_marks=True))
        if lost := set(range(len(pictures))) - set(order):
            raise UnsupportedError(f"this model's chat template leaves out the picture in {pictures[min(lost)].place}")
        if (n_written := text.count(self.placeholder)) != len(order):
            raise UnsupportedError(
                f"this model's chat template writes {self.placeholder} {n_written} times for {len(order)} pictures"
            )
        return text, [pictures[index] for index in order]

    def prompt(
        self,
        messages: object,
        tools: Tools,
        template_args: object,
        prefill: object,
        lay_out: LayOut[AnyRun] | None = None,
    ) -> ChatPrompt[AnyRun]:
        """Only the template can write control tokens: their names in a message stay text."""
        variables = self._variables(messages, tools, template_args, prefill)
        variables["messages"], pictures = numbered(variables["messages"])
        if pictures and not lay_out:
            raise UnsupportedError(
                f"{pictures[0].place} is a picture, but this model takes no pictures: {self.why_no_pictures}"
            )
        variables, breaker = self._escaped(variables)
        prefill = variables.pop("prefill")
        if pictures:
            text, pictures = self._text_with_pictures(variables, pictures, breaker)
        else:
            text = _respelled(self._text(variables), breaker)
        if unmentioned := [name for name in tools if name not in text]:
            raise UnsupportedError(
                f"tools: this model's chat template leaves out {unmentioned[0]}; describe it in a system message too"
            )

        mode = self.markup.mode_after(text)
        ending = ""
        if prefill:  # it starts the answer, so there is no reasoning
            if closing := self.markup.closing_after(text):
                ending = closing + "\n\n"
            ending, mode = f"{ending}{self.markup.answer_header}{prefill}", "text"
        items: Iterable[str | AnyRun] = [text + ending]
        if pictures and lay_out:
            texts = text.split(self.placeholder)
            texts[-1] += ending
            items = _laid_out(texts, pictures, lay_out)
        ids = self._opening(text)
        runs = self._encode(ids, items, breaker)
        return ChatPrompt(ids, mode, runs)

    def turn(self, messages: list[Message], tools: Tools, template_args: object) -> tuple[list[int], list[int]]:
        """For training: the prompt for the last message, which is the assistant's, and that up to its end token."""
        variables, breaker = self._escaped(self._variables(messages, tools, template_args, ""))
        del variables["prefill"]
        *history, answer = variables.pop("messages")
        prompt = _respelled(self._text(variables | {"messages": history}), breaker)
        form, settings = self._form(bool(tools)), USUAL_VARIABLES | self.named_tokens | variables

        def whole(last: Message) -> str:
            return _respelled(form.closed([*history, last], settings), breaker)

        ends = [name for i in self.tokenizer.end_ids if (name := self.tokenizer.decode([i]))]
        rest, opening = written_after(prompt, answer, whole, self.markup, ends), self._opening(prompt)
        given = opening + self._encode_text(prompt, breaker, len(opening))
        both = opening + self._encode_text(prompt + rest, breaker, len(opening))
        # A token may reach across, which the model could not write after its prompt.
        ids = both[len(given) :] if both[: len(given)] == given else self._encode_text(rest, breaker, len(given))
        if self.tokenizer.eos_id is not None and not rest.endswith(tuple(ends)):
            ids = [*ids, self.tokenizer.eos_id]
        return given, ids
