"""From messages to token ids, through the model's template. Neither the template nor the messages are trusted."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ggml_cy._checks import checked_mapping
from ggml_cy._errors import ArgumentError, DTypeError, Error, FormatError, UnsupportedError
from ggml_cy.text.markup import Mode, markup_of
from ggml_cy.text.messages import Message, checked_messages
from ggml_cy.text.sandbox import MAX_VALUE, Meter, run_template
from ggml_cy.text.schemas import plain_json
from ggml_cy.text.tokenizer import Tokenizer
from ggml_cy.text.tools import Tools

RESERVED = ("messages", "tools", "prefill", "add_generation_prompt", "bos_token", "eos_token", "raise_exception")
DOLLY_TEMPLATE = (
    "{{ messages[0].content if messages[0].role == 'system' else 'Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.' }}\n\n"
    "{% for message in messages if message.role != 'system' %}"
    "{% if message.role == 'user' %}### Instruction:\n{{ message.content }}\n\n### Response:\n"
    "{% else %}{{ message.content | trim }}\n\n### End\n\n{% endif %}{% endfor %}"
)


def _refuse(reason: str) -> None:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")


def render(template: str, /, **variables: Any) -> str:
    try:
        return run_template(template, {"raise_exception": _refuse, **variables})
    except Error:
        raise
    except Exception as error:  # a template can raise nearly anything
        raise FormatError(f"the model's chat template failed: {error}") from error


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {change(key) if isinstance(key, str) else key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def implied_template(tokenizer: Tokenizer) -> str:
    """Dolly v2 comes without a template, but its vocabulary has the markers of its prompt format."""
    return DOLLY_TEMPLATE if {"### Instruction:", "### End"} <= tokenizer.special_tokens.keys() else ""


class ChatPrompt(NamedTuple):
    ids: list[int]
    mode: Mode  # that the reply starts in


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer, max_tokens: int | None = None) -> None:
        self.source, self.tokenizer, self.markup = source, tokenizer, markup_of(source, tokenizer._added_tokens)
        self.max_tokens = max_tokens  # in a prompt
        names = sorted(tokenizer.special_tokens, key=len, reverse=True)
        self.control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def _messages(self, messages: object) -> list[Message]:
        checked = checked_messages(messages)
        form = self.markup.calls
        wants_text = form and "tool▁calls" in form.opening and "tojson" not in self.source
        for message in checked:
            if message["role"] == "developer" and "developer" not in self.source:
                message["role"] = "system"
            for call in message.get("tool_calls", ()) if wants_text else ():
                arguments = plain_json(call["function"]["arguments"], "a call's arguments")
                call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
        return checked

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
        try:
            Meter().size_of(variables)
            used = set(
                self.source + json.dumps(_map_strings(variables, str), ensure_ascii=False, skipkeys=True, default=str)
            )
            breaker = next((chr(code) for code in range(0xF0000, 0x110000) if chr(code) not in used), None)
            if breaker is None:
                raise ArgumentError("the messages hold every private-use character")
            return _map_strings(variables, lambda text: self.control.sub(lambda m: breaker.join(m[0]), text)), breaker
        except (OverflowError, RecursionError):
            raise ArgumentError(f"the messages are over the limit of {MAX_VALUE} characters, or too deep") from None

    def _encode(self, text: str, breaker: str) -> list[int]:
        if breaker not in text:
            return self.tokenizer.encode(text, add_special=False)
        return [
            token
            for i, piece in enumerate(self.control.split(text))
            for token in self.tokenizer.encode(piece.replace(breaker, ""), add_special=False, parse_special=i % 2 == 1)
        ]

    def prompt(self, messages: object, tools: Tools, template_args: object, prefill: object) -> ChatPrompt:
        """Only the template can write control tokens: their names in a message stay text."""
        variables, breaker = self._escaped(self._variables(messages, tools, template_args, prefill))
        prefill = variables.pop("prefill")
        ends = {"bos_token": self.tokenizer.bos_id, "eos_token": self.tokenizer.eos_id}
        tokens = {name: "" if i is None else self.tokenizer.decode([i]) for name, i in ends.items()}
        text = render(self.source, **{"add_generation_prompt": True, "documents": None} | tokens | variables)
        if unmentioned := [name for name in tools if name not in text]:
            raise UnsupportedError(
                f"tools: this model's chat template leaves out {unmentioned[0]}; describe it in a system message too"
            )

        mode = self.markup.mode_after(text)
        if prefill:  # it starts the answer, so there is no reasoning
            if closing := self.markup.closing_after(text):
                text += closing + "\n\n"
            text, mode = f"{text}{self.markup.answer_header}{prefill}", "text"
        return ChatPrompt(self._encode(text, breaker), mode)
