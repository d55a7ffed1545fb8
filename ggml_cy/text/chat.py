"""From messages to token ids, through the model's template. Neither the template nor the messages are trusted."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ggml_cy._errors import ArgumentError, DTypeError, Error, FormatError
from ggml_cy.text.sandbox import MAX_VALUE, Meter, run_template
from ggml_cy.text.tokenizer import Tokenizer

DOLLY_TEMPLATE = (
    "{{ messages[0].content if messages[0].role == 'system' else 'Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.' }}\n\n"
    "{% for message in messages if message.role != 'system' %}"
    "{% if message.role == 'user' %}### Instruction:\n{{ message.content }}\n\n### Response:\n"
    "{% else %}{{ message.content | trim }}\n\n### End\n\n{% endif %}{% endfor %}"
)


def _refuse(reason: str) -> None:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")


def render(template: str, **variables: Any) -> str:
    try:
        return run_template(template, {"raise_exception": _refuse, **variables})
    except Error:
        raise
    except Exception as error:  # a template can raise nearly anything
        raise FormatError(f"the model's chat template failed: {error}") from error


def _map_strings(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def chat_ids(template: str, messages: Sequence[Mapping[str, Any]], tokenizer: Tokenizer) -> list[int]:
    """Only the template can write control tokens: their names in a message stay text."""
    if not (isinstance(messages, list | tuple) and messages and all(map(_is_message, messages))):
        raise DTypeError('expected a list of messages, each like {"role": "user", "content": "Hello"}')
    try:
        Meter().size_of(messages)
    except OverflowError:
        raise ArgumentError(f"the messages are over the limit of {MAX_VALUE} characters") from None
    names = sorted(tokenizer.special_tokens, key=len, reverse=True)
    control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
    # A character that occurs nowhere else breaks up those names while the template runs.
    used = set(template + json.dumps(_map_strings(messages, str), ensure_ascii=False, default=str))
    breaker = next((chr(code) for code in range(0xF0000, 0x110000) if chr(code) not in used), None)
    if breaker is None:
        raise ArgumentError("the messages hold every private-use character")
    safe = _map_strings(messages, lambda text: control.sub(lambda name: breaker.join(name[0]), text))

    ends = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    tokens = {name: "" if i is None else tokenizer.decode([i]) for name, i in ends.items()}
    text = render(template, messages=safe, add_generation_prompt=True, tools=None, documents=None, **tokens)
    if breaker not in text:
        return tokenizer.encode(text, add_special=False)
    return [
        token
        for i, piece in enumerate(control.split(text))
        for token in tokenizer.encode(piece.replace(breaker, ""), add_special=False, parse_special=i % 2 == 1)
    ]


def implied_template(tokenizer: Tokenizer) -> str:
    """Dolly v2 comes without a template, but its vocabulary has the markers of its prompt format."""
    return DOLLY_TEMPLATE if {"### Instruction:", "### End"} <= tokenizer.special_tokens.keys() else ""


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
