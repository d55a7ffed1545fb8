"""The messages of a chat, and which of them the model still sees."""

import json
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy._base.errors import ContextOverflow, file_error
from ggml_cy.cli.attachments import Part
from ggml_cy.cli.options import read_json
from ggml_cy.cli.terminal import note
from ggml_cy.cli.text import show_stream
from ggml_cy.generation.options import TemplateOptions
from ggml_cy.graphs.gguf_writer import replacing
from ggml_cy.text.messages import Message, checked_messages


class Conversation:
    def __init__(self, model: gg.LanguageModel, system: str | None, options: dict[str, Any], as_json: bool) -> None:
        self.model, self.options, self.as_json = model, options, as_json
        self.messages: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        self.n_dropped = 0  # of the messages after the system's
        self.attached: list[Part] = []  # the pictures for the next message
        model.stream_chat([*self.messages, {"role": "user", "content": "Hello"}], **options)  # fails early

    def _system(self) -> list[Message]:
        return self.messages[:1] if self.messages and self.messages[0]["role"] == "system" else []

    def clear(self) -> None:
        self.messages, self.n_dropped, self.attached = self._system(), 0, []

    def attach(self, pictures: list[Part]) -> None:
        """They are refused at once if the model takes no pictures, or if they alone would fill its context."""
        attached = [*self.attached, *pictures]
        self._ids([*self._system(), {"role": "user", "content": attached}])
        self.attached = attached

    def _in_sight(self, question: Message, n_dropped: int) -> list[Message]:
        return [*self._system(), *self.messages[len(self._system()) + n_dropped :], question]

    def _ids(self, messages: list[Message]) -> list[int]:
        options = {name: value for name, value in self.options.items() if name in TemplateOptions.__annotations__}
        return self.model.chat_ids(messages, **options)

    def _length(self, messages: list[Message]) -> int:
        try:
            return len(self._ids(messages))
        except ContextOverflow:
            return self.model.context_length + 1

    def _n_to_drop(self, question: Message) -> int:
        """Whole turns. Dropping any makes the rest be computed again, so it then frees half of the context."""
        context = self.model.context_length
        room = min(self.options.get("max_tokens") or context, context // 4)
        if self._length(self._in_sight(question, self.n_dropped)) + room <= context:
            return self.n_dropped
        turns = self.messages[len(self._system()) :]
        starts = [i for i in range(self.n_dropped + 1, len(turns)) if turns[i]["role"] == "user"]
        return next((i for i in starts if self._length(self._in_sight(question, i)) <= context // 2), len(turns))

    def ask(self, text: str) -> None:
        """An answer that is cut short stays in the conversation, as far as it came."""
        question: Message = {"role": "user", "content": text}
        if self.attached:
            question["content"] = [*self.attached, {"type": "text", "text": text}]
        n_dropped = self._n_to_drop(question)
        stream = self.model.stream_chat(self._in_sight(question, n_dropped), **self.options)
        if n_dropped > self.n_dropped:
            note(f"The context is full, so the model no longer sees the first {n_dropped} messages.")
        self.n_dropped = n_dropped
        try:
            show_stream(stream, self.as_json)
        finally:
            if stream.result.text or stream.result.tool_calls:
                self.messages += [question, stream.result.message]
                self.attached = []

    def load(self, path: Path) -> None:
        messages = read_json(path)
        if messages != []:
            self._length(messages)  # the template must take them too
        self.messages, self.n_dropped = messages, 0

    def save(self, path: Path) -> None:
        """All of it, pictures too, as a JSON list of OpenAI's messages. It replaces only another conversation."""
        try:
            if path.exists() and not (path.is_file() and _holds_conversation(path)):
                raise gg.FileError(f"{path} exists and is not a saved conversation; choose another name")
            with replacing(path) as file:
                file.write((json.dumps(self.messages, ensure_ascii=False, indent=1) + "\n").encode())
        except gg.Error:
            raise
        except OSError as error:
            raise file_error(error, "write", path) from None


def _holds_conversation(path: Path) -> bool:
    try:
        return (messages := read_json(path)) == [] or bool(checked_messages(messages))
    except gg.Error:
        return False
