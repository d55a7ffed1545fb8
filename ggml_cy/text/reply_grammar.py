"""The grammar of a whole reply: its reasoning, and then a constrained answer or calls."""

import json
import re
from collections.abc import Mapping

from ggml_cy.text.grammars import Constraint, Grammar, json_grammar
from ggml_cy.text.markup import CallFormat, Markup
from ggml_cy.text.replies import ReplyParser


class _Writer:
    """Collects the Lark rules and the grammars that a start rule refers to."""

    def __init__(self, control_tokens: Mapping[str, int]) -> None:
        self.control_tokens = control_tokens
        self.rules = ["TEXT: /(.|\\n)*/", "GAP: /\\n{1,2}/"]
        self.grammars: list[Grammar] = []

    def literal(self, text: str) -> str:
        names = sorted((name for name in self.control_tokens if name in text), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, names)) or '(?!)'})", text)
        return " ".join(
            f"<[{self.control_tokens[piece]}]>" if i % 2 else json.dumps(piece, ensure_ascii=False)
            for i, piece in enumerate(pieces)
            if piece
        )

    def text_through(self, marker: str) -> str:
        if marker in self.control_tokens:
            return f"TEXT {self.literal(marker)}"
        name = f"through{len(self.rules)}"
        self.rules.append(f"{name}[lazy]: TEXT {self.literal(marker)}")
        return name

    def reference(self, grammar: Grammar) -> str:
        self.grammars.append({"name": f"part{len(self.grammars)}", **grammar})
        return "@" + self.grammars[-1]["name"]

    def call(self, form: CallFormat, reply: ReplyParser) -> str:
        """All but its opening."""
        before, between, after = form.layout
        options = []
        for name, tool in reply.tools.items():
            arguments = self.reference(json_grammar({"type": "object", **tool["parameters"]}))
            options.append(f"{self.literal(name + between)} {arguments}")
        return f"{self.literal(before)} ({' | '.join(options)}) {self.literal(after)} {self.literal(form.closing)}"

    def thinking(self, reply: ReplyParser) -> str:
        if not reply.markup.thinking or reply.mode == "text":
            return ""
        opening, closing = reply.markup.thinking
        gap = "" if reply.markup.next_message else "GAP?"
        rest = f"{self.text_through(closing)} {self.literal(reply.markup.next_message)} {gap}"
        return rest if reply.mode == "reasoning" else f"({gap} {self.literal(opening)} {rest})?"

    def answer(self, reply: ReplyParser, constraint: Constraint | None, must_call: bool) -> str:
        header = self.literal(reply.markup.answer_header) if reply.mode != "text" else ""
        text = f"{header} {self.reference(constraint.grammar) if constraint and not must_call else 'TEXT'}"
        if not (form := reply.format):
            return text
        call = self.call(form, reply)
        if must_call:
            return f"{self.literal(form.opening)} {call}"
        if constraint or reply.markup.next_message:
            return f"({text} | {self.literal(form.opening)} {call})"
        if form.is_whole_reply:
            return f"(/[^{{\\s](.|\\n)*/ | {self.literal(form.opening)} {call})"
        calls = f"({self.text_through(form.opening)} {call})"
        return f"{calls}* TEXT" if form.closing else f"({calls} | TEXT)"


def whole_grammar(
    constraint: Constraint | None, reply: ReplyParser | None, must_call: bool, control_tokens: Mapping[str, int]
) -> str | None:
    """None if the model is free. Calls are held to their schemas if one is forced, or the tool or answer is strict."""
    reply = reply or ReplyParser(Markup(), {}, "text")
    if not (constraint or must_call or any(tool.get("strict") for tool in reply.tools.values())):
        return None
    writer = _Writer(control_tokens)
    start = f"start: {writer.thinking(reply)} {writer.answer(reply, constraint, must_call)}"
    return json.dumps({"grammars": [{"lark_grammar": "\n".join([start, *writer.rules])}, *writer.grammars]})
