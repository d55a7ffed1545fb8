"""What a chat template can show, found by running it on small conversations in which every text is a label."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ggml_cy.text import rewrites
from ggml_cy.text.meter import Clock
from ggml_cy.text.prompts import Form, labelled
from ggml_cy.text.rewrites import Messages, Rewrite

MARKER = re.compile(r"\s*(<[^<>\s]+>)")
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "r": "tool"}
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "Any."}}, "required": ["text"]}
TOOL = {"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": PARAMETERS}}


def conversation(outline: str, id_length: int = rewrites.ID_LENGTH) -> Messages:
    """A letter for each role. C is a call and its result, T has text beside the call, and P has two calls."""
    messages: Messages = []
    ids = (str(number).zfill(id_length) for number in itertools.count())
    for letter in outline:
        if letter in ROLES:
            messages.append({"role": ROLES[letter], "content": "Text"})
            continue
        function = {"name": "look", "arguments": {"text": "Text"}}
        calls = [{"id": next(ids), "type": "function", "function": function} for _ in range(2 if letter == "P" else 1)]
        messages.append({"role": "assistant", "content": "Text" if letter == "T" else "", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "name": "look", "content": "Text"} for call in calls]
    return messages


def _without_ids(messages: Messages) -> Messages:
    for message in messages:
        message.pop("tool_call_id", None)
        for call in message.get("tool_calls", ()):
            call["id"] = ""
    return messages


def probe_variables(has_tools: bool, eos_token: str) -> dict[str, Any]:
    return {
        "add_generation_prompt": True,
        "bos_token": "",
        "eos_token": eos_token,
        "documents": None,
        "tools": [TOOL] if has_tools else None,
    }


class Prober:
    def __init__(self, source: str, has_tools: bool, eos_token: str, call_opening: str) -> None:
        self.form, self.clock = Form(source), Clock()
        self.variables = probe_variables(has_tools, eos_token)
        self.calls_as_text = functools.partial(rewrites.calls_as_text, opening=call_opening)
        self.order: list[Rewrite] = [  # in which remedies are applied
            rewrites.developer_as_system,
            rewrites.one_opening_instruction,
            rewrites.later_instructions_as_user,
            rewrites.instructions_as_user,
            rewrites.lone_instructions_as_user,
            rewrites.stray_results_as_user,
            self.calls_as_text,
            rewrites.results_as_user,
            rewrites.joined_users,
            rewrites.joined_assistants,
            rewrites.user_first,
            rewrites.answer_after_results,
            rewrites.text_before_calls,
            rewrites.text_in_result,
            rewrites.one_call_at_a_time,
        ]

    def _with(self, added: Sequence[Rewrite]) -> Form:
        """A rewrite that has no place in the order of remedies is a spelling."""
        remedies = tuple(one for one in self.order if one in self.form.remedies or one in added)
        spellings = tuple(one for one in added if one not in self.order) + self.form.spellings
        return replace(self.form, remedies=remedies, spellings=spellings)

    def _choose(self, conversations: list[Messages], forms: list[Form]) -> None:
        """Takes the first form that shows all of these, unless the present one does."""
        for form in (self.form, *forms):
            if all(form.shows(messages, self.variables, self.clock) for messages in conversations):
                self.form = form
                return
        self.form = replace(self.form, is_complete=False)

    def _try(self, outlines: str, *choices: Sequence[Rewrite]) -> None:
        self._choose([*map(conversation, outlines.split())], [*map(self._with, choices)])

    def _prints_arguments_as_python(self) -> bool:
        """Such a template means them to be JSON already."""
        messages = conversation("uC")
        if not self.form.shows(messages, self.variables, self.clock):
            return False
        return "{'text': 'Text'}" in self.form.rendered(self.form.remedied(messages), self.variables, self.clock)

    def _try_calls(self) -> None:
        as_text, as_none = rewrites.arguments_as_text, rewrites.none_beside_calls
        self._try(
            "uCau",
            [as_text],
            [as_none],
            [as_text, as_none],
            [self.calls_as_text],
            [rewrites.results_as_user],
            [self.calls_as_text, rewrites.results_as_user],
        )
        self._choose([conversation("uC", id_length=29)], [self._with([rewrites.short_ids])])
        if self._prints_arguments_as_python():
            self.form = self._with([as_text])
        self._try("uCu", [rewrites.answer_after_results])
        self._try("uT uTT uTau", [rewrites.text_before_calls], [rewrites.text_in_result], [self.calls_as_text])
        self._try("uP", [rewrites.one_call_at_a_time], [self.calls_as_text])
        careless = [_without_ids(conversation("uPP")), conversation("uP") + conversation("P")]
        self._choose(careless, [self._with([rewrites.distinct_ids])])

    def _closing(self) -> str:
        messages, _ = labelled(conversation("uau"))
        if not self.form.shows(messages, self.variables, self.clock):
            return ""
        after_answer = self.form.rendered(messages, self.variables, self.clock).rpartition(messages[1]["content"])[2]
        marker = MARKER.match(after_answer)
        return marker[1] if marker else ""

    def run(self) -> Form:
        """Alternation comes early, as the later remedies can put two messages of one role side by side."""
        older = replace(self.form, has_older_variables=True)
        self._choose([conversation("u")], [older, self._with([rewrites.content_in_parts])])
        self._try("uau", [rewrites.empty_reasoning])
        self.form = replace(self.form, closing=self._closing())
        self._try("uu", [rewrites.joined_users])
        self._try("uaau", [rewrites.joined_assistants])
        self._try("au", [rewrites.user_first])
        self._try_calls()
        self._try("su suau suC", [rewrites.instructions_as_user])
        self._try("ssu", [rewrites.one_opening_instruction])
        self._try("uasu suasu uas uCsu", [rewrites.later_instructions_as_user])
        self._try("s", [rewrites.lone_instructions_as_user])
        self._try("sC", [rewrites.user_first])
        self._try("ur uaru uCr", [rewrites.stray_results_as_user])
        self._try("du sdu duadu", [rewrites.developer_as_system])
        return self.form


@functools.lru_cache(maxsize=16)
def form_of(source: str, has_tools: bool, eos_token: str, call_opening: str) -> Form:
    """Some templates show calls only when they are given tools, so each case is probed by itself."""
    return Prober(source, has_tools, eos_token, call_opening).run()
