"""From messages in OpenAI's forms to the form that chat templates expect."""

import json
from collections.abc import Mapping
from typing import Any

from ggml_cy._base.errors import ArgumentError, DTypeError, UnsupportedError
from ggml_cy.text.tools import ToolCall, in_openai_form

Message = dict[str, Any]


def _text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise DTypeError(f"{place} must be text, got {type(value).__name__}")
    return value


def _content(content: object, place: str) -> str:
    if not isinstance(content, list | tuple):
        return _text(content, place)
    texts = []
    for i, part in enumerate(content):
        if not isinstance(part, Mapping):
            raise DTypeError(f'{place}[{i}] must be like {{"type": "text", "text": "Hello"}}')
        kind = part.get("type")
        if kind not in ("text", "refusal"):
            raise UnsupportedError(f"{place}[{i}].type is {kind!r:.40}, but only text is supported")
        texts.append(_text(part.get(kind), f"{place}[{i}].{kind}"))
    return "\n".join(texts)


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
    if not (isinstance(messages, list | tuple) and messages):
        raise DTypeError('expected a list of messages, each like {"role": "user", "content": "Hello"}')
    checked = [_message(message, f"messages[{i}]") for i, message in enumerate(messages)]
    _name_results(checked)
    return checked
