"""Anthropic's Messages API."""

import json
import re
from typing import Any, ClassVar, Literal

from pydantic import Field

from ggml_cy.models import LanguageModel
from ggml_cy.serve.errors import Json, Refusal
from ggml_cy.serve.exchange import named_event
from ggml_cy.serve.fields import Body, Fields, Flag, Items, Object, Parts, Stops
from ggml_cy.serve.jobs import Block, Job, Progress, Reply
from ggml_cy.serve.prompts import chat_options
from ggml_cy.serve.protocols.generating import Generating, new_id, picture_part, text_part
from ggml_cy.serve.protocols.openai_bodies import schema_options

BILLING_HEADER = "x-anthropic-billing-header:"  # Claude Code's, which changes each time, and would defeat the cache
BUDGETS = {"low": 2048, "medium": 8192}  # up to so many tokens of thinking; more is high
CHOICES = {"auto": "auto", "any": "required", "none": "none"}
REASONS = {"calls": "tool_use", "stop": "stop_sequence", "eos": "end_turn", "length": "max_tokens"}
TEMPLATE_OPTIONS = ("tools", "template_args", "prefill")


class Source(Fields):
    type: Literal["base64", "text"]
    data: str


class Part(Fields):
    type: Literal["text", "image", "document", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    source: Source | None = None
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Object = Field(default_factory=dict)
    tool_use_id: str = ""
    is_error: Flag = False
    content: Parts["Part"] = Field(default_factory=list)


class Message(Fields):
    role: Literal["user", "assistant", "system"]
    content: Parts[Part]


class Tool(Fields):
    type: str = "custom"
    name: str = ""
    description: str = ""
    input_schema: Any = None
    strict: Flag = False


class ToolChoice(Fields):
    type: Literal["auto", "any", "none", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: Flag = False


class Thinking(Fields):
    type: str = ""
    budget_tokens: int | None = None


class OutputConfig(Fields):
    effort: Any = None
    format: Object = Field(default_factory=dict)


class MessagesBody(Body):
    unobeyed: ClassVar[Json] = {"mcp_servers": []}

    messages: Items[Message]
    system: Parts[Part] = Field(default_factory=list)
    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    top_k: Any = None
    stop_sequences: Stops = None
    stream: Flag = False
    tools: Items[Tool] = Field(default_factory=list)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    output_format: Object = Field(default_factory=dict)  # the older place of output_config.format

    def effort(self) -> Any:
        kind, budget = self.thinking.type, self.thinking.budget_tokens
        if kind == "disabled":
            return "none"
        if self.output_config.effort or not kind:
            return self.output_config.effort
        return "medium" if budget is None else next((name for name, most in BUDGETS.items() if budget <= most), "high")

    def options(self) -> Json:
        options = self.given("max_tokens", "temperature", "top_p", "top_k")
        if self.stop_sequences is not None:
            options["stop"] = self.stop_sequences
        if wanted := self.output_config.format or self.output_format:
            options |= schema_options(wanted.get("type"), wanted, "output_config.format")
        options["tools"] = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema, "strict": tool.strict}
            for tool in self.tools
            if tool.type == "custom"
        ]
        choice = self.tool_choice
        return options | {"tool_choice": CHOICES.get(choice.type) or {"function": {"name": choice.name}}}


def _content(parts: list[Part]) -> list[Json]:
    content = []
    for part in parts:
        if part.type == "text" and not part.text.startswith(BILLING_HEADER):
            content.append(text_part(part.text))
        elif part.type in ("image", "document"):
            if not part.source or (part.source.type == "text") != (part.type == "document"):
                raise Refusal(400, "the source of an image must be of type base64, and that of a document text")
            data = part.source.data
            content.append(picture_part(f"data:;base64,{data}") if part.type == "image" else text_part(data))
    return content


def _in_chat_form(message: Message) -> list[Json]:
    """Results are messages of their own, and come first."""
    parts, messages = message.content, list[Json]()
    for result in (part for part in parts if part.type == "tool_result"):
        content = [text_part("Error:")] * result.is_error + _content(result.content)
        messages.append({"role": "tool", "tool_call_id": result.tool_use_id, "content": content})
    own: Json = {"role": message.role, "content": _content(parts)}
    if reasoning := "\n\n".join(part.thinking for part in parts if part.thinking):
        own["reasoning_content"] = reasoning
    if calls := [part for part in parts if part.type == "tool_use"]:
        own["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in calls
        ]
    return messages if messages and not own["content"] else [*messages, own]


def _block(block: Block, is_done: bool = True) -> Json:
    text = block.text if is_done else ""
    if block.kind == "call":
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": json.loads(text or "{}")}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    return text_part(text)


def _delta(block: Block, piece: str) -> Json:
    if block.kind == "call":
        return {"type": "input_json_delta", "partial_json": piece}
    if block.kind == "reasoning":
        return {"type": "thinking_delta", "thinking": piece}
    return {"type": "text_delta", "text": piece}


def _usage(n_prompt: int, n_cached: int = 0, n_new: int = 0) -> Json:
    cached = {"cache_read_input_tokens": n_cached, "cache_creation_input_tokens": 0}
    return {"input_tokens": n_prompt - n_cached, "output_tokens": n_new} | cached


def _final_usage(reply: Reply) -> Json:
    return _usage(reply.result.n_prompt_tokens, reply.result.n_cached_tokens, len(reply.result.tokens))


class Messages(Generating[MessagesBody]):
    body = MessagesBody
    pictures = re.compile(rb'"data"\s*:\s*"[^"]{1000,}')

    def make_job(self) -> Job:
        fields, options = self.fields, self.fields.options()
        self.service.passed_over.note("tool", (tool.type for tool in fields.tools if tool.type != "custom"))
        given = list(fields.messages)
        if given and given[-1].role == "assistant" and all(part.type == "text" for part in given[-1].content):
            options["prefill"] = "".join(part.text for part in given.pop().content)
        messages = [{"role": "system", "content": system}] if (system := _content(fields.system)) else []
        messages += [one for message in given for one in _in_chat_form(message)]
        self.head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": self.served.name}
        most_calls = 1 if fields.tool_choice.disable_parallel_tool_use else None
        return Job(
            options,
            messages,
            effort=fields.effort(),
            most_calls=most_calls,
            is_streamed=fields.stream,
            hides_prefill=True,
        )

    def _stop(self, reply: Reply) -> Json:
        reason = REASONS[reply.ending]
        if reason == "max_tokens" and len(reply.result.tokens) != self.fields.max_tokens:
            reason = "model_context_window_exceeded"
        elif reason == "stop_sequence" and reply.stop_string is None:  # one of the model's own
            reason = "end_turn"
        return {"stop_reason": reason, "stop_sequence": reply.stop_string if reason == "stop_sequence" else None}

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        return (
            self.head | {"content": list(map(_block, reply.blocks)), "usage": _final_usage(reply)} | self._stop(reply)
        )

    def opening(self) -> str:
        message: Json = self.head | {"content": [], "stop_reason": None, "stop_sequence": None}
        return named_event({"type": "message_start", "message": message | {"usage": _usage(self.n_prompt_tokens)}})

    def waiting(self) -> str:
        return named_event({"type": "ping"})

    def progress(self, progress: Progress) -> str:
        events = ""
        for block, step, piece in progress.changes:
            event: Json = {"type": "content_block_stop"}
            if step == "open":
                event = {"type": "content_block_start", "content_block": _block(block, is_done=False)}
            elif step == "grow":
                event = {"type": "content_block_delta", "delta": _delta(block, piece)}
            events += named_event(event | {"index": block.index})
        return events

    def ending(self, replies: list[Reply]) -> str:
        last = {"type": "message_delta", "delta": self._stop(replies[0]), "usage": _final_usage(replies[0])}
        return named_event(last) + named_event({"type": "message_stop"})

    def failure(self, refusal: Refusal) -> str:
        return named_event(refusal.body(self.request.scope))


class TokenCount(Messages):
    def _count(self, model: LanguageModel) -> int:
        options = chat_options(model, self.job)
        if options["tool_choice"] == "none":
            options["tools"] = None
        shown: Any = {name: options[name] for name in TEMPLATE_OPTIONS if name in options}
        return model.count_chat_tokens(self.job.messages, shown)

    async def answer(self) -> None:
        await self.prepare()
        count = await self.on_model(self.served, LanguageModel, self._count)
        await self.respond_with(lambda: {"input_tokens": count})
