"""Other ways to say a conversation, for templates that cannot show it as it is.

Each changes only the messages that it is about, and in the same way when more follow, so that one turn's prompt stays
the start of the next. None changes its input.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from ggml_cy.text.messages import Message
from ggml_cy.text.schemas import plain_json

Messages = list[Message]
Rewrite = Callable[[Messages], Messages]

INSTRUCTIONS = ("system", "developer")
REASONING = ("reasoning", "reasoning_content", "thinking")
ID_LENGTH = 9  # which Mistral's templates insist on


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def _without(message: Message, *keys: str) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


def _json(value: Any) -> str:
    return json.dumps(plain_json(value, "a call's arguments"), ensure_ascii=False)


def _joined(messages: Messages, should_join: Callable[[int], bool]) -> Messages:
    """`should_join(i)` says whether message i goes into the one before it."""
    runs: list[Messages] = []
    for i, message in enumerate(messages):
        if i and should_join(i):
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[0] | run[-1] | {"content": _paragraphs(*(one["content"] for one in run))} for run in runs]


def _as_user(messages: Messages, places: set[int]) -> Messages:
    """The messages in these places become the user's, and part of a user's message next to them."""
    changed = [{"role": "user", "content": one["content"]} if i in places else one for i, one in enumerate(messages)]

    def should_join(i: int) -> bool:
        return changed[i - 1]["role"] == changed[i]["role"] == "user" and (i - 1 in places or i in places)

    return _joined(changed, should_join)


# ---- Instructions


def _n_opening(messages: Messages) -> int:
    return next((i for i, one in enumerate(messages) if one["role"] not in INSTRUCTIONS), len(messages))


def developer_as_system(messages: Messages) -> Messages:
    return [one | {"role": "system"} if one["role"] == "developer" else one for one in messages]


def one_opening_instruction(messages: Messages) -> Messages:
    n_opening = _n_opening(messages)
    if n_opening < 2:
        return messages
    content = _paragraphs(*(one["content"] for one in messages[:n_opening]))
    return [messages[0] | {"content": content}, *messages[n_opening:]]


def later_instructions_as_user(messages: Messages) -> Messages:
    """They stay where they are. Moving them to the top would change the start of the prompt."""
    n_opening = _n_opening(messages)
    return _as_user(messages, {i for i, one in enumerate(messages) if i > n_opening and one["role"] in INSTRUCTIONS})


def instructions_as_user(messages: Messages) -> Messages:
    return _as_user(messages, {i for i, one in enumerate(messages) if one["role"] in INSTRUCTIONS})


def lone_instructions_as_user(messages: Messages) -> Messages:
    return instructions_as_user(messages) if _n_opening(messages) == len(messages) else messages


# ---- Turns that must alternate


def joined_users(messages: Messages) -> Messages:
    return _joined(messages, lambda i: messages[i - 1]["role"] == messages[i]["role"] == "user")


def joined_assistants(messages: Messages) -> Messages:
    def should_join(i: int) -> bool:
        return messages[i - 1]["role"] == messages[i]["role"] == "assistant" and "tool_calls" not in messages[i - 1]

    return _joined(messages, should_join)


def user_first(messages: Messages) -> Messages:
    """An empty turn of the user's goes before an assistant's greeting."""
    first = _n_opening(messages)
    if first == len(messages) or messages[first]["role"] != "assistant":
        return messages
    return [*messages[:first], {"role": "user", "content": ""}, *messages[first:]]


def answer_after_results(messages: Messages) -> Messages:
    """A blank answer goes between a result and a user who speaks next. Some templates refuse an empty one."""
    changed: Messages = []
    for message in messages:
        if message["role"] == "user" and changed and changed[-1]["role"] == "tool":
            changed.append({"role": "assistant", "content": " "})
        changed.append(message)
    return changed


# ---- Calls and results


def _tagged_calls(functions: list[Mapping[str, Any]]) -> str:
    return "\n".join(f"<tool_call>\n{_json(function)}\n</tool_call>" for function in functions)


def _listed_calls(functions: list[Mapping[str, Any]]) -> str:
    return f"<|tool_call|>{_json(functions)}"


def _python_calls(functions: list[Mapping[str, Any]]) -> str:
    calls = []
    for function in functions:
        arguments = plain_json(function["arguments"], "a call's arguments")
        written = (f"{key}={_json(value) if isinstance(value, str) else value}" for key, value in arguments.items())
        calls.append(f"{function['name']}({', '.join(written)})")
    return f"<|tool_call_start|>[{', '.join(calls)}]<|tool_call_end|>"


def _plain_calls(functions: list[Mapping[str, Any]]) -> str:
    return "\n".join(f"{function['name']}({_json(function['arguments'])})" for function in functions)


# By the marker that opens calls, for the families whose templates list tools and leave the calls to the client.
CALL_WRITERS = {"<tool_call>": _tagged_calls, "<|tool_call|>": _listed_calls, "<|tool_call_start|>": _python_calls}


def calls_as_text(messages: Messages, opening: str) -> Messages:
    """A model goes on in the form that its earlier calls have, so they are written in its family's own."""
    write = CALL_WRITERS.get(opening, _plain_calls)
    changed = []
    for message in messages:
        if "tool_calls" in message:
            calls = write([call["function"] for call in message["tool_calls"]])
            content = f"{message['content']}\n{calls}" if message["content"] else calls
            message = _without(message, "tool_calls") | {"content": content}
        changed.append(message)
    return changed


def _results_as_user(messages: Messages, places: set[int]) -> Messages:
    tagged = [
        one | {"content": f"<tool_response>\n{one['content']}\n</tool_response>"} if i in places else one
        for i, one in enumerate(messages)
    ]
    return _as_user(tagged, places)


def results_as_user(messages: Messages) -> Messages:
    return _results_as_user(messages, {i for i, one in enumerate(messages) if one["role"] == "tool"})


def stray_results_as_user(messages: Messages) -> Messages:
    """Those that answer no call, as when a client has cut off the start of a conversation."""
    places, n_unanswered = set(), 0
    for i, message in enumerate(messages):
        if message["role"] != "tool":
            n_unanswered = len(message.get("tool_calls", ()))
        elif n_unanswered:
            n_unanswered -= 1
        else:
            places.add(i)
    return _results_as_user(messages, places)


def _with_results(messages: Messages) -> list[tuple[Message, Messages]]:
    """Each message with the results that follow it, if it has calls."""
    groups: list[tuple[Message, Messages]] = []
    for message in messages:
        if message["role"] == "tool" and groups and "tool_calls" in groups[-1][0]:
            groups[-1][1].append(message)
        else:
            groups.append((message, []))
    return groups


def text_before_calls(messages: Messages) -> Messages:
    """The text beside some calls becomes a message of its own."""
    changed = []
    for message in messages:
        if "tool_calls" in message and message["content"]:
            changed.append(_without(message, "tool_calls", *REASONING))
            message = message | {"content": ""}
        changed.append(message)
    return changed


def text_in_result(messages: Messages) -> Messages:
    """For templates that allow the assistant only one text between two turns of the user's."""
    changed = []
    for message, results in _with_results(messages):
        if message["content"] and results:
            note = f"(With this call, the assistant said: {message['content']})"
            message = message | {"content": ""}
            results[0] = results[0] | {"content": _paragraphs(note, results[0]["content"])}
        changed += [message, *results]
    return changed


def one_call_at_a_time(messages: Messages) -> Messages:
    """Each call becomes a message, which its result follows."""
    changed = []
    for message, results in _with_results(messages):
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            changed += [message, *results]
            continue
        for i, call in enumerate(calls):
            changed.append((message if i == 0 else {"role": "assistant", "content": ""}) | {"tool_calls": [call]})
            # A result that names no call answers the first that is still open.
            answers = (k for k, one in enumerate(results) if one.get("tool_call_id", "") in (call["id"], ""))
            if (place := next(answers, None)) is not None:
                changed.append(results.pop(place))
        changed += results
    return changed


# ---- Spellings: the same messages, with their fields as a template wants them


def _with_calls(message: Message, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Message:
    return message | {"tool_calls": list(map(change, message["tool_calls"]))} if "tool_calls" in message else message


def distinct_ids(messages: Messages) -> Messages:
    """Some clients repeat ids in each turn, or give none. A result with none answers the first call that is open."""
    changed, used = [], {""}
    unanswered: list[tuple[str, str]] = []  # the given id of each call, and its new one
    for i, message in enumerate(messages):
        if "tool_calls" in message:
            calls, unanswered = [], []
            for k, call in enumerate(message["tool_calls"]):
                call_id = f"call_{i}_{k}" if call["id"] in used else call["id"]
                used.add(call_id)
                unanswered.append((call["id"], call_id))
                calls.append(call | {"id": call_id})
            message = message | {"tool_calls": calls}
        elif message["role"] == "tool":
            given = message.get("tool_call_id", "")
            place = next((k for k, ids in enumerate(unanswered) if given in (ids[0], "")), None)
            call_id = (given or f"call_{i}") if place is None else unanswered.pop(place)[1]
            message = message | {"tool_call_id": call_id}
        changed.append(message)
    return changed


def short_ids(messages: Messages) -> Messages:
    def short(given: str) -> str:
        if len(given) == ID_LENGTH:
            return given
        return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:ID_LENGTH]

    changed = []
    for message in distinct_ids(messages):
        if message["role"] == "tool":
            message = message | {"tool_call_id": short(message["tool_call_id"])}
        changed.append(_with_calls(message, lambda call: call | {"id": short(call["id"])}))
    return changed


def arguments_as_text(messages: Messages) -> Messages:
    def change(call: dict[str, Any]) -> dict[str, Any]:
        return call | {"function": call["function"] | {"arguments": _json(call["function"]["arguments"])}}

    return [_with_calls(message, change) for message in messages]


def none_beside_calls(messages: Messages) -> Messages:
    return [one | {"content": None} if "tool_calls" in one and not one["content"] else one for one in messages]


def empty_reasoning(messages: Messages) -> Messages:
    return [{"reasoning_content": ""} | one if one["role"] == "assistant" else one for one in messages]


def content_in_parts(messages: Messages) -> Messages:
    return [one | {"content": [{"type": "text", "text": one["content"]}]} for one in messages]
