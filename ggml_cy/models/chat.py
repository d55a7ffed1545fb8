"""From messages to token ids, through the model's template. Neither the template nor the messages are trusted."""

import functools
import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from ggml_cy._errors import ArgumentError, DTypeError, Error, FormatError
from ggml_cy.models.tokenizer import Tokenizer

MAX_CHARACTERS = 1 << 24
MAX_RANGE_STEPS = 1_000_000

DOLLY_TEMPLATE = (
    "{{ messages[0].content if messages[0].role == 'system' else 'Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.' }}\n\n"
    "{% for message in messages if message.role != 'system' %}"
    "{% if message.role == 'user' %}### Instruction:\n{{ message.content }}\n\n### Response:\n"
    "{% else %}{{ message.content | trim }}\n\n### End\n\n{% endif %}{% endfor %}"
)


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox keeps a template from Python's objects. This one also bounds its repetitions."""

    intercepted_binops = frozenset(["*", "**"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        self.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, str | list | tuple) else abs(side) for side in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > MAX_CHARACTERS:
            raise OverflowError("it builds a value that is too large")
        return super().call_binop(context, operator, left, right)


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> Any:
    return Sandbox().from_string(template)


def _refuse(reason: str) -> None:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")


def render(template: str, **variables: Any) -> str:
    steps_left = MAX_RANGE_STEPS

    def counted_range(*bounds: int) -> range:
        nonlocal steps_left
        steps_left -= len(steps := safe_range(*bounds)) + 1
        if steps_left < 0:
            raise OverflowError("it loops too long")
        return steps

    pieces, size = [], 0
    try:
        for piece in _compile(template).generate(
            range=counted_range, raise_exception=_refuse, strftime_now=time.strftime, **variables
        ):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARACTERS:
                raise OverflowError(f"its text is over {MAX_CHARACTERS} characters")
    except Error:
        raise
    except Exception as error:  # a template can raise nearly anything
        raise FormatError(f"the model's chat template failed: {error}") from error
    return "".join(pieces)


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
    names = sorted(tokenizer.special_tokens, key=len, reverse=True)
    control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
    # A character that occurs nowhere else breaks up those names while the template runs.
    everything = template + json.dumps(_map_strings(messages, str), ensure_ascii=False, default=str)
    breaker = next(chr(code) for code in range(0xF0000, 0x110000) if chr(code) not in everything)
    safe = _map_strings(messages, lambda text: control.sub(lambda name: breaker.join(name[0]), text))

    ends = {"bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    tokens = {name: "" if i is None else tokenizer.decode([i]) for name, i in ends.items()}
    text = render(template, messages=safe, add_generation_prompt=True, **tokens)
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
