"""From a file or a list of examples, in the forms that data sets have, to conversations and texts."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_path
from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, UnsupportedError
from ggml_cy._base.texts import read_text

Examples = str | os.PathLike[str] | Iterable[Any]

MOST_CHARACTERS = 1 << 30
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
FOR_PREFERENCES = ("chosen", "rejected", "preferred_output")
FOR_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
FORMS = '{"messages": [...]}, {"text": ...}, {"prompt": ..., "completion": ...} or {"instruction": ..., "output": ...}'


class Text(NamedTuple):
    prompt: str  # which does not count
    completion: str


class Conversation(NamedTuple):
    messages: list[Any]
    n_given: int = 0  # the first messages, which do not count
    tools: Any = None
    template_args: Any = None


def _in_file(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path, path, MOST_CHARACTERS)
    decoder, position, line = json.JSONDecoder(), 0, 1
    values: list[tuple[int, Any]] = []
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            at = getattr(error, "lineno", line)
            where = f", which goes wrong on line {at}" if at > line + 1 else ""
            raise FormatError(f"{path}, line {line}: this is not valid JSON{where}: {reason}") from None
        values.append((line, value))
        line += text.count("\n", start, position)
    if len(values) == 1 and isinstance(only := values[0][1], list) and not _is_conversation(only):
        return ((f"{path}, example {number}", value) for number, value in enumerate(only, 1))
    return ((f"{path}, line {line}", value) for line, value in values)


def with_places(examples: Examples, name: str) -> Iterator[tuple[str, Any]]:
    """Each example, after the words that name it in a message."""
    if isinstance(examples, str | os.PathLike):
        return _in_file(Path(checked_path(examples)).expanduser())
    if isinstance(examples, Mapping | bytes) or not isinstance(examples, Iterable) or getattr(examples, "ndim", 1) != 1:
        raise DTypeError(f"{name} must be a list of conversations or texts, or a path; got {type(examples).__name__}")
    return ((f"{name}[{number}]", value) for number, value in enumerate(examples))


def _is_conversation(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and isinstance(value[0], Mapping) and ("role" in value[0] or "from" in value[0])


def _parsed(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{name} is not valid JSON: {error}") from None


def _in_openai_form(given: Any) -> Any:
    """A message in ShareGPT's form, or with LLaMA-Factory's name for its weight."""
    if not isinstance(given, Mapping):
        return given
    message = dict(given)
    if "loss_weight" in message:
        message["weight"] = message.pop("loss_weight")
    if "role" not in message and isinstance(message.get("from"), str):
        speaker, value = message.pop("from"), message.pop("value", None)
        message["role"] = SHAREGPT_ROLES.get(speaker, speaker)
        if speaker == "function_call":
            calls = _parsed(value, "a function_call") if isinstance(value, str) else value
            message["tool_calls"] = calls if isinstance(calls, list) else [calls]
        else:
            message["content"] = value
    return message


def _messages(given: Any, key: str) -> list[Any]:
    if not (isinstance(given, list | tuple) and given):
        raise DTypeError(f'{key} must be a list of messages, each like {{"role": "user", "content": "Hello"}}')
    return [_in_openai_form(message) for message in given]


def _text(record: Mapping[str, Any], key: str, default: str | None = None) -> str:
    if not isinstance(value := record.get(key, default), str):
        raise DTypeError(f"{key} must be text, got {'nothing' if value is None else type(value).__name__}")
    return value


def _conversation(record: Mapping[str, Any], messages: list[Any], n_given: int = 0) -> Conversation:
    if system := _text(record, "system", ""):
        messages, n_given = [{"role": "system", "content": system}, *messages], n_given + 1
    tools = record.get("tools") or record.get("functions")
    if isinstance(tools, str):  # as data sets store what has no one schema
        tools = _parsed(tools, "tools")
    return Conversation(messages, n_given, tools, record.get("chat_template_kwargs"))


def _from_instruction(record: Mapping[str, Any]) -> Conversation:
    """Alpaca's form, or Dolly's."""
    if record.get("history"):
        raise UnsupportedError('history is not supported; write the example as {"messages": [...]}')
    parts = [_text(record, "instruction"), _text(record, "input", ""), _text(record, "context", "")]
    question = {"role": "user", "content": "\n\n".join(part for part in parts if part)}
    answer = {"role": "assistant", "content": _text(record, "response" if "response" in record else "output")}
    return _conversation(record, [question, answer])


def example_in(value: Any) -> Text | Conversation:
    """Other keys, such as an id or a score, are passed over."""
    if isinstance(value, str):
        return Text("", value)
    if isinstance(value, list | tuple):
        return Conversation(_messages(value, "a conversation"))
    if not isinstance(value, Mapping):
        raise DTypeError(f"an example must be like {FORMS}; got {type(value).__name__}")
    record = {key: item for key, item in value.items() if item is not None}
    if key := next((key for key in FOR_PREFERENCES if key in record), None):
        raise UnsupportedError(f"it has {key}, but training on preferences is not supported")
    if record.get("label") is False and "text" not in record:  # KTO's mark on an answer to avoid
        raise UnsupportedError("its label is false, but training on preferences is not supported; leave it out")
    if key := next((key for key in FOR_MEDIA if key in record and record[key] not in ([], "")), None):
        raise UnsupportedError(f"it has {key}, but only text can be trained on")

    if key := next((key for key in ("messages", "conversations", "conversation") if key in record), None):
        return _conversation(record, _messages(record[key], key))
    if "completion" in record and isinstance(record.get("prompt"), list | tuple):
        given = _messages(record["prompt"], "prompt")
        return _conversation(record, given + _messages(record["completion"], "completion"), len(given))
    if "completion" in record:
        return Text(_text(record, "prompt"), _text(record, "completion"))
    if "instruction" in record:
        return _from_instruction(record)
    if "text" in record:
        return Text("", _text(record, "text"))
    if "role" in record:
        raise ArgumentError("this is one message; an example is a whole conversation, as a list of them")
    raise ArgumentError(f"an example must be like {FORMS}; this has the keys {list(value)!r:.100}")
