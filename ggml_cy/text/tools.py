"""The tools that a model is offered, and its calls of them."""

import dataclasses
import inspect
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy.text.schemas import parameters_of, plain_json

NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)

Tools = dict[str, dict[str, Any]]  # OpenAI's description of each function, by its name


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """A model's request to call the tool `name` with the dict `arguments`. The tool's result names it by `id`."""

    name: str
    arguments: dict[str, Any]
    id: str = dataclasses.field(default="", compare=False)


class CallPiece(NamedTuple):
    """More of a call that the model is still writing."""

    name: str
    arguments: str  # the next part of their JSON


def in_openai_form(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def _described(tool: Any, place: str) -> dict[str, Any]:
    if inspect.isfunction(tool) or inspect.ismethod(tool):
        tool = {"name": tool.__name__, "description": inspect.getdoc(tool), "parameters": parameters_of(tool)}
    elif isinstance(tool, Mapping) and tool.get("type", "function") != "function":
        raise ArgumentError(f'{place}.type must be "function", got {tool["type"]!r:.40}')
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping):
        raise DTypeError(f'{place} must be a function, or a dict like {{"type": "function", "function": {{...}}}}')

    name, description = function.get("name"), function.get("description") or ""
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ArgumentError(f"{place} needs a name of up to 128 letters, digits, _, . and -; got {name!r:.60}")
    if not isinstance(description, str):
        raise DTypeError(f"{place}.description must be text, got {type(description).__name__}")
    if not (isinstance(parameters, dict) and isinstance(parameters.get("properties", {}), dict)):
        raise DTypeError(f"{place}.parameters must be the JSON Schema of an object")
    described = {"name": name, "description": description, "parameters": parameters}
    return plain_json(described | ({"strict": True} if function.get("strict") else {}), place)


def checked_tools(tools: object) -> Tools:
    if not isinstance(tools, list | tuple | None):
        raise DTypeError(f"tools must be a list of functions or dicts, got {type(tools).__name__}")
    found: Tools = {}
    for i, tool in enumerate(tools or ()):
        function = _described(tool, f"tools[{i}]")
        if found.setdefault(function["name"], function) is not function:
            raise ArgumentError(f"tools[{i}] is a second tool named {function['name']}")
    return found


class ToolChoice(NamedTuple):
    tools: Tools  # that the model may call
    must_call: bool = False
    is_single: bool = False  # it makes just one call

    @property
    def is_enforced(self) -> bool:
        return self.must_call or any(tool.get("strict") for tool in self.tools.values())


NO_TOOLS = ToolChoice({})


def chosen_tools(tools: Tools, choice: Any) -> ToolChoice:
    if choice is None or (isinstance(choice, str) and choice in ("auto", "none")):
        return ToolChoice({} if choice == "none" else tools)
    if isinstance(choice, str) and choice == "required" and tools:
        return ToolChoice(tools, must_call=True)
    if isinstance(choice, Mapping) and isinstance(choice.get("function"), Mapping):
        choice = choice["function"].get("name")
    name = choice.__name__ if inspect.isroutine(choice) else choice
    if not (isinstance(name, str) and name in tools):
        raise ArgumentError(
            f'tool_choice must be "auto", "none" or, given tools, "required" or one of them; got {name!r:.60}'
        )
    return ToolChoice({name: tools[name]}, must_call=True, is_single=True)
