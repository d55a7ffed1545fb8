"""From a request of OpenAI's Responses API to messages and tools."""

import json
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from ggml_cy.serve.errors import Json, Refusal
from ggml_cy.serve.fields import Body, Fields, Flag, Items, Object, Parts, between
from ggml_cy.serve.protocols.generating import picture_part, text_part
from ggml_cy.serve.protocols.openai_bodies import MAX_LOGPROBS, Reasoning, schema_options

# A custom tool takes one text, which the model writes as this argument.
ONE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Part(Fields):
    type: Literal["text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal", "input_image"]
    text: str = ""
    refusal: str = ""
    image_url: Any = None

    def in_chat_form(self) -> Json:
        return picture_part(self.image_url) if self.type == "input_image" else text_part(self.text or self.refusal)


class Item(Fields):
    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
        "item_reference",
    ] = "message"
    id: str = ""
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: Parts[Part] = Field(default_factory=list)
    summary: Items[Part] = Field(default_factory=list)
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: str = ""
    input: str = ""
    output: Parts[Part] = Field(default_factory=list)

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or self.model_fields_set == {"id"}


class Tool(Fields):
    type: str
    name: str = ""
    description: str = ""
    parameters: Any = None
    strict: Flag = False
    format: Object = Field(default_factory=dict)
    tools: Items["Tool"] = Field(default_factory=list)


class TextOptions(Fields):
    format: Object = Field(default_factory=lambda: {"type": "text"})


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class ResponsesBody(Body):
    unobeyed: ClassVar[Json] = {"background": False, "conversation": None, "prompt": None}

    input: Annotated[Items[Item], BeforeValidator(_as_items)] = Field(default_factory=list)
    instructions: str | None = None
    previous_response_id: str | None = None
    store: Flag = True
    stream: Flag = False
    tools: Items[Tool] = Field(default_factory=list)
    tool_choice: Any = "auto"
    parallel_tool_calls: Flag = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    max_output_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    top_logprobs: Annotated[int, between(0, MAX_LOGPROBS)] = 0
    include: Items[str] = Field(default_factory=list)
    metadata: Any = None

    def options(self) -> Json:
        options = self.given("temperature", "top_p") | {"max_tokens": self.max_output_tokens}
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            options["logprobs"] = self.top_logprobs
        return options | schema_options(self.text.format.get("type"), self.text.format, "text.format")


class Offered(NamedTuple):
    tool: Tool
    namespace: str

    def in_chat_form(self, name: str) -> Json:
        tool = self.tool
        if tool.type == "function":
            return {"name": name, "description": tool.description, "parameters": tool.parameters, "strict": tool.strict}
        grammar = (
            f"\nThe input follows this grammar:\n{tool.format['definition']}" if "definition" in tool.format else ""
        )
        return {"name": name, "description": tool.description + grammar, "parameters": ONE_TEXT}


class Toolbox:
    """The tools by the names that the model sees. One in a group gets its group's name only if another has its own."""

    def __init__(self, tools: list[Tool]) -> None:
        self.offered: dict[str, Offered] = {}
        self.hosted: list[str] = []  # the types of those that OpenAI itself would run
        grouped = [Offered(tool, group.name) for group in tools if group.type == "namespace" for tool in group.tools]
        for one in [Offered(tool, "") for tool in tools if tool.type != "namespace"] + grouped:
            if one.tool.type not in ("function", "custom"):
                self.hosted.append(one.tool.type)
                continue
            name = f"{one.namespace}.{one.tool.name}" if one.tool.name in self.offered else one.tool.name
            if name in self.offered or name.startswith("."):
                raise Refusal(400, f"there is a second tool named {one.tool.name!r:.60}", "tools")
            self.offered[name] = one

    def name_of(self, name: str, namespace: str) -> str:
        return f"{namespace}.{name}" if f"{namespace}.{name}" in self.offered else name

    def options(self, choice: Any) -> Json:
        tools = [one.in_chat_form(name) for name, one in self.offered.items()]
        if isinstance(choice, dict) and choice.get("type") in ("function", "custom"):
            choice = {"function": {"name": choice.get("name")}}
        elif (
            isinstance(choice, dict) and choice.get("type") == "allowed_tools" and isinstance(choice.get("tools"), list)
        ):
            allowed = {str(one.get("name")) for one in choice["tools"] if isinstance(one, dict)}
            tools, choice = [tool for tool in tools if tool["name"] in allowed], choice.get("mode")
        return {"tools": tools, "tool_choice": choice}


def _add_to_turn(turn: Json, item: Item, toolbox: Toolbox) -> None:
    if item.type == "message":
        turn["content"] += [part.in_chat_form() for part in item.content]
    elif item.type == "reasoning":
        turn["reasoning_content"] += "\n\n".join(part.text for part in item.content or item.summary)
    else:
        arguments = item.arguments if item.type == "function_call" else json.dumps({"input": item.input})
        function = {"name": toolbox.name_of(item.name, item.namespace), "arguments": arguments}
        turn["tool_calls"].append({"id": item.call_id, "function": function})


def messages_of(items: list[Item], instructions: str | None, toolbox: Toolbox) -> list[Json]:
    """The reasoning, answer and calls that stand together are one turn."""
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    for item in items:
        if item.type == "message" and item.role is None:
            raise Refusal(400, "a message in input has no role", "input")
        if item.type.endswith("_output"):
            content = [part.in_chat_form() for part in item.output]
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
        elif item.type == "message" and item.role != "assistant":
            messages.append({"role": item.role, "content": [part.in_chat_form() for part in item.content]})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": [], "reasoning_content": "", "tool_calls": []})
            _add_to_turn(messages[-1], item, toolbox)
    if not messages:
        raise Refusal(400, "input is missing", "input")
    return [{key: value for key, value in message.items() if value or key == "content"} for message in messages]
