"""A conversation as a prompt that has all of its messages, and ends in an open turn of the assistant's."""

import datetime
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ggml_cy._base.errors import ArgumentError, Error, FormatError, UnsupportedError
from ggml_cy.text.meter import Clock
from ggml_cy.text.plain_tools import plain_tools
from ggml_cy.text.rewrites import INSTRUCTIONS, Messages, Rewrite
from ggml_cy.text.sandbox import is_past_a_limit, render

Variables = Mapping[str, Any]

LABEL = re.compile(r"Zq\d+x")
USUAL_ROLES = (*INSTRUCTIONS, "user", "assistant", "tool")
ENDING_LENGTH = 8  # characters, which are enough to tell one marker from another


def labelled(messages: Messages) -> tuple[Messages, dict[str, str]]:
    """The same conversation with a label for each of its texts, and the place that each label stands for."""
    places: dict[str, str] = {}

    def label(place: str) -> str:
        name = f"Zq{len(places)}x"
        places[name] = place
        return name

    def labelled_call(call: dict[str, Any], place: str) -> dict[str, Any]:
        function: dict[str, Any] = {"name": label(place), "arguments": {}}
        if call["function"]["arguments"]:
            function["arguments"] = {"text": label(f"the arguments of {place}")}
        return call | {"function": function}

    changed = []
    for i, message in enumerate(messages):
        message, place = dict(message), f"messages[{i}]"
        if message["content"].strip():
            message["content"] = label(f"the text of {place}, whose role is {message['role']!r:.40}")
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [labelled_call(one, f"{place}.tool_calls[{k}]") for k, one in enumerate(calls)]
        changed.append(message)
    return changed, places


def _plainly_has(text: str, messages: Messages) -> bool:
    """A quick look for each message in turn. It also says no if the template only changed a text, or moved it."""
    position = 0
    for message in messages:
        role = message["role"]
        if role not in USUAL_ROLES:
            return False
        start = 0 if role in INSTRUCTIONS else position
        names = (call["function"]["name"] for call in message.get("tool_calls", ()))
        for part in (message["content"].strip(), *names):
            found = text.find(part, start)
            if found < 0:
                part = json.dumps(part, ensure_ascii=False)[1:-1]
                found = text.find(part, start)
            if found < 0:
                return False
            if role not in INSTRUCTIONS and "tool_calls" not in message:  # whose text may follow the results
                position = found + len(part)
    return True


@dataclass(frozen=True)
class Form:
    """How messages are handed to one template. `abilities.form_of` finds it out."""

    source: str
    has_older_variables: bool = False
    spellings: tuple[Rewrite, ...] = ()  # for every conversation
    remedies: tuple[Rewrite, ...] = ()  # for one that would be refused, or lose something
    is_complete: bool = True  # whether those get every probe shown
    closing: str = ""  # the marker that ends an assistant's turn
    picture_spelling: Rewrite | None = None  # which comes last, as it turns texts into lists of parts

    def remedied(self, messages: Messages) -> Messages:
        for rewrite in self.remedies:
            messages = rewrite(messages)
        return messages

    def rendered(self, messages: Messages, variables: Variables, clock: Clock) -> str:
        for rewrite in self.spellings:
            messages = rewrite(messages)
        if self.picture_spelling:
            messages = self.picture_spelling(messages)
        if self.has_older_variables:  # in templates written for tools alone, some before `tools` had its name
            tools = variables["tools"] or []
            functions = json.dumps([tool["function"] for tool in tools], indent=2, ensure_ascii=False)
            today = f"{datetime.date.today():%b %d %Y}"
            variables = {"functions": functions, "datetime": today, **variables, "tools": tools}
        return render(self.source, clock, **variables, messages=messages)

    def _usual_ending(self, variables: Variables, clock: Clock) -> str:
        """What stands between a question and its answer."""
        question, _ = labelled([{"role": "user", "content": "Text"}])
        return self.rendered(question, variables, clock).rpartition(question[0]["content"])[2]

    def _opened(self, messages: Messages, variables: Variables, clock: Clock) -> str:
        """Some templates leave the last turn closed, as Gemma 4's does after text beside a call."""
        text, last = self.rendered(messages, variables, clock), messages[-1]
        written = text.rstrip()
        if self.closing and written.endswith(self.closing):
            _, is_found, opening = self._usual_ending(variables, clock).partition(self.closing)
            if is_found:
                return written + opening
        elif last["role"] != "assistant":
            return text
        else:  # the template opens a new turn, or leaves the last one for the model to go on with
            new_turn = self._usual_ending(variables, clock).strip()[-ENDING_LENGTH:]
            said = last["content"].strip()
            if written.endswith(new_turn) or (said and written.endswith(said)):
                return text
        raise ArgumentError(
            "this model's chat template opens no turn after the assistant's own; "
            "end with a question or a result, and give the start of an answer as prefill"
        )

    def _first_lost(self, messages: Messages, variables: Variables, clock: Clock) -> str | None:
        """The place of a text that the prompt would lack."""
        labels, places = labelled(messages)
        shown = set(LABEL.findall(self._opened(self.remedied(labels), variables, clock)))
        return next((place for label, place in places.items() if label not in shown), None)

    def shows(self, messages: Messages, variables: Variables, clock: Clock) -> bool:
        try:
            return self._first_lost(messages, variables, clock) is None
        except Error as error:
            if is_past_a_limit(error):
                raise
            return False

    def _whole(self, messages: Messages, variables: Variables, clock: Clock) -> str:
        """The messages are rewritten only if the template would refuse them, or leave something out."""
        remedied = self.remedied(messages)
        if remedied != messages and replace(self, remedies=()).shows(messages, variables, clock):
            return self._opened(messages, variables, clock)
        text = self._opened(remedied, variables, clock)
        # The probes are short, so they would miss that a template keeps only the last ten messages.
        if self.is_complete and _plainly_has(text, remedied):
            return text
        if place := self._first_lost(messages, variables, clock):
            raise UnsupportedError(f"this model's chat template has no way to show {place}")
        return text

    def closed(self, messages: Messages, variables: Variables) -> str:
        """For training: a conversation that ends with an answer, and opens no further turn."""
        clock, remedied = Clock(len(messages)), self.remedied(messages)
        is_plain = remedied != messages and "tool_calls" not in messages[-1]
        if is_plain and replace(self, remedies=()).shows(messages[:-1], variables, clock):
            remedied = messages
        return self.rendered(remedied, {**variables, "add_generation_prompt": False}, clock)

    def prompt(self, messages: Messages, variables: Variables) -> str:
        clock = Clock(len(messages))
        try:
            return self._whole(messages, variables, clock)
        except FormatError as error:
            if is_past_a_limit(error) or not variables["tools"]:
                raise
        return self._whole(messages, {**variables, "tools": plain_tools(variables["tools"])}, clock)
