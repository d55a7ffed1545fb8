"""From messages in OpenAI's forms to the form that chat templates expect."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ggml_cy._base.errors import ArgumentError, DTypeError, UnsupportedError
from ggml_cy.text.tools import ToolCall, in_openai_form

Message = dict[str, Any]

PICTURE_KEYS = ("image", "path", "url")  # of a part of type "image", as transformers names them
URL_START = re.compile(r"[a-z][a-z0-9+.-]{1,30}://", re.IGNORECASE)  # one letter would be a drive


@dataclass(frozen=True)
class DataUrl:
    """A picture's file, written out in a text. Its type keeps it from being taken for a path."""

    text: str


@dataclass(frozen=True, eq=False)
class ImagePart:
    source: Any  # a `DataUrl`, or what the caller gave; it has not been read
    place: str  # such as "messages[2].content[0]"


def _text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise DTypeError(f"{place} must be text, got {type(value).__name__}")
    return value


def _is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def _data_url(url: object, place: str) -> DataUrl:
    if not _is_data_url(text := _text(url, place)):
        raise UnsupportedError(
            f"{place} must be a data: URL, such as 'data:image/jpeg;base64,...', as nothing is fetched; got {url!r:.60}"
        )
    return DataUrl(text)


def _image_source(part: Mapping[str, Any], place: str) -> Any:
    if part["type"] == "image_url":
        given = part.get("image_url")
        return _data_url(given.get("url") if isinstance(given, Mapping) else given, f"{place}.image_url.url")
    keys = [key for key in PICTURE_KEYS if part.get(key) is not None]
    if len(keys) != 1:
        raise DTypeError(f'{place} must have one picture, like {{"type": "image", "image": "dog.jpg"}}')
    key, source = keys[0], part[keys[0]]
    if key == "url" or (isinstance(source, str) and (_is_data_url(source) or URL_START.match(source))):
        return _data_url(source, f"{place}.{key}")
    return source


def _part(part: object, place: str) -> str | ImagePart:
    if not isinstance(part, Mapping):
        raise DTypeError(f'{place} must be like {{"type": "text", "text": "Hello"}}')
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return _text(part.get(kind), f"{place}.{kind}")
    if kind in ("image", "image_url"):
        return ImagePart(_image_source(part, place), place)
    raise UnsupportedError(f"{place}.type is {kind!r:.40}, but only text, image and image_url are supported")


def _content(content: object, place: str) -> str | list[str | ImagePart]:
    """A list only if it has a picture. Texts that stand side by side become lines of one."""
    if not isinstance(content, list | tuple):
        return _text(content, place)
    given = [_part(part, f"{place}[{i}]") for i, part in enumerate(content)]
    parts: list[Any] = []
    for is_text, alike in itertools.groupby(given, lambda part: isinstance(part, str)):
        group: list[Any] = list(alike)
        parts += ["\n".join(group)] if is_text else group
    has_picture = any(isinstance(part, ImagePart) for part in parts)
    return parts if has_picture else "".join(parts)


def _call(call: object, place: str) -> dict[str, Any]:
    """With its arguments as a mapping."""
    if isinstance(call, ToolCall):
        call = in_openai_form(call)
    if not (isinstance(call, Mapping) and isinstance(function := call.get("function", call), Mapping)):
        raise DTypeError(f'{place} must be like {{"id": ..., "function": {{"name": ..., "arguments": ...}}}}')
    name, arguments = _text(function.get("name"), f"{place}.function.name"), function.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"{place}.function.arguments is not valid JSON: {error}") from None
    if not isinstance(arguments, Mapping):
        raise DTypeError(f"{place}.function.arguments must be a JSON object, got {type(arguments).__name__}")
    call_id = _text(call.get("id") or "", f"{place}.id")
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list | tuple) and not value


def _message(given: object, place: str) -> Message:
    if not isinstance(given, Mapping):
        raise DTypeError(f'{place} must be like {{"role": "user", "content": "Hello"}}, got {type(given).__name__}')
    message = {key: value for key, value in given.items() if value is not None}
    role = _text(message.get("role"), f"{place}.role")
    if role == "function":  # OpenAI's older name
        message["role"] = "tool"
    if role == "assistant":
        message["content"] = message.get("content") or message.get("refusal", message.get("content", ""))
    message["content"] = _content(message.get("content"), f"{place}.content")
    if "images" in message and not _is_empty_list(message["images"]):  # Ollama's form, which templates pass over
        raise UnsupportedError(f"{place}.images is not supported; give each picture as a part of the content")

    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list | tuple):
        raise DTypeError(f"{place}.tool_calls must be a list, got {type(calls).__name__}")
    if "function_call" in message:  # OpenAI's older form
        calls = [*calls, message.pop("function_call")]
    if calls:
        message["tool_calls"] = [_call(call, f"{place}.tool_calls[{i}]") for i, call in enumerate(calls)]
    for key in ("tool_call_id", "reasoning", "reasoning_content"):
        _text(message.get(key, ""), f"{place}.{key}")
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        message["reasoning_content"] = reasoning
        if not (calls and message["content"]):  # which gpt-oss refuses
            message.setdefault("thinking", reasoning)
    return message


def _name_results(messages: list[Message]) -> None:
    """Some templates want a result to name its tool. One without an id answers the first call that is still open."""
    names: dict[str, str] = {}
    unanswered: list[dict[str, Any]] = []
    for message in messages:
        if "tool_calls" in message:
            unanswered = list(message["tool_calls"])
            names |= {call["id"]: call["function"]["name"] for call in unanswered if call["id"]}
        elif message["role"] == "tool":
            call_id = message.get("tool_call_id")
            if call_id in names:
                message.setdefault("name", names[call_id])
                unanswered = [call for call in unanswered if call["id"] != call_id]
            elif unanswered and not call_id:
                message.setdefault("name", unanswered.pop(0)["function"]["name"])


def checked_messages(messages: object) -> list[Message]:
    """Each content is a text, or a list of texts and `ImagePart`s."""
    if not (isinstance(messages, list | tuple) and messages):
        raise DTypeError('expected a list of messages, each like {"role": "user", "content": "Hello"}')
    checked = [_message(message, f"messages[{i}]") for i, message in enumerate(messages)]
    _name_results(checked)
    return checked


def pictures_in(checked: list[Message]) -> list[ImagePart]:
    lists = (message["content"] for message in checked if isinstance(message["content"], list))
    return [part for parts in lists for part in parts if isinstance(part, ImagePart)]
