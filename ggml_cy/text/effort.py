"""From how much a model should reason to the switches that its chat template has for that."""

import re
from typing import TYPE_CHECKING, Any

from ggml_cy._base.errors import ArgumentError, Error, UnsupportedError

if TYPE_CHECKING:  # it imports Jinja
    from ggml_cy.text.chat import ChatPrompt, ChatTemplate

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
USUAL_LEVELS = ("low", "medium", "high")  # which a template may print without knowing them
LEVEL_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
# The values that turn reasoning off and on.
SWITCHES = {
    "enable_thinking": (False, True),
    "thinking": (False, True),
    "disable_reasoning": (True, False),
    "thinking_mode": ("disabled", "enabled"),
    "thinking_budget": (0, -1),
}


def _tried(template: "ChatTemplate", arguments: dict[str, Any]) -> "ChatPrompt[Any] | None":
    """None if the template lacks one of them, or refuses its value."""
    try:
        return template.prompt([{"role": "user", "content": "Hi"}], {}, arguments, "")
    except Error:
        return None


def _levels_like(effort: str, source: str) -> list[str]:
    """Those that the template may know, the nearest first."""
    named = re.findall(r"""['"](\w+)['"]""", source)
    known = [level for level in reversed(EFFORTS) if level in named or level in USUAL_LEVELS]
    nearest = sorted(known, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))
    if effort != "none":
        return [level for level in nearest if level != "none"]
    return ["no_think", *nearest] if "no_think" in named else nearest


def _arguments_for(template: "ChatTemplate", effort: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, (off, on) in SWITCHES.items():
        if name in template.source and _tried(template, {name: off}) != _tried(template, {name: on}):
            arguments[name] = off if effort == "none" else on
    if arguments and effort == "none":
        return arguments
    for name in LEVEL_VARIABLES:
        levels = _levels_like(effort, template.source) if name in template.source else []
        if level := next((one for one in levels if _tried(template, arguments | {name: one})), None):
            arguments[name] = level
    return arguments


def effort_arguments(template: "ChatTemplate", effort: object) -> dict[str, Any]:
    """The nearest setting that the template has. For a model that does not reason, there is nothing to set."""
    if not (isinstance(effort, str) and effort in EFFORTS):
        raise ArgumentError(f"the reasoning effort must be one of {', '.join(EFFORTS)}; got {effort!r:.40}")
    if effort not in template.efforts:
        template.efforts[effort] = _arguments_for(template, effort)
    arguments = template.efforts[effort]
    if effort == "none" and not arguments and (prompt := _tried(template, {})) and prompt.mode == "reasoning":
        raise UnsupportedError("the reasoning effort cannot be none, as this model's template always starts reasoning")
    return arguments


def can_reason(template: "ChatTemplate") -> bool:
    return bool(template.markup.thinking or effort_arguments(template, "high"))
