"""How each family of models marks its reasoning and its tool calls. A chat template shows which way it is."""

from collections.abc import Callable
from dataclasses import dataclass

from ggml_cy.text import calls
from ggml_cy.text.tools import Tools


@dataclass(frozen=True)
class CallFormat:
    opening: str
    closing: str  # or none, if the calls go on to the end of the reply
    read: Callable[[str, Tools], calls.Calls]
    # Around the name and the JSON arguments of a forced call. The default serves families that do not write JSON, too.
    layout: tuple[str, str, str] = ('\n{"name": "', '", "arguments": ', "}\n")
    other_markers: str = ""
    is_whole_reply: bool = False


@dataclass(frozen=True)
class Markup:
    thinking: tuple[str, str] | None = None  # its opening and closing
    calls: CallFormat | None = None
    # In some families a reply is several messages. Each has a header, and ends as reasoning does.
    next_message: str = ""
    answer_header: str = ""

    def markers(self, with_calls: bool) -> str:
        """Text that has the name of every control token which the parser must see."""
        parts = [*(self.thinking or ()), self.next_message, self.answer_header]
        if self.calls and (with_calls or self.next_message):
            parts += [self.calls.opening, self.calls.closing, *self.calls.layout, self.calls.other_markers]
        return " ".join(parts)


JSON_LIST = ('[{"name": "', '", "arguments": ', "}]")
LFM = CallFormat("<|tool_call_start|>", "<|tool_call_end|>", calls.python_calls)
# By a text that only such a template has. The first that is found counts.
CALL_FORMATS = {
    "<|tool_call>": CallFormat("<|tool_call>", "<tool_call|>", calls.gemma_calls, other_markers=calls.GEMMA_QUOTE),
    "<function=": CallFormat("<tool_call>", "</tool_call>", calls.qwen_calls),
    "<arg_key>": CallFormat(
        "<tool_call>", "</tool_call>", calls.glm_calls, other_markers="<arg_key></arg_key><arg_value></arg_value>"
    ),
    "<tool_call>": CallFormat("<tool_call>", "</tool_call>", calls.json_calls),
    "<|tool_call_start|>": LFM,
    "<|tool_list_start|>": LFM,
    "<function_calls>": CallFormat("<function_calls>", "</function_calls>", calls.python_calls),
    "[ARGS]": CallFormat("[TOOL_CALLS]", "", calls.mistral_calls, ("", "[ARGS]", ""), "[CALL_ID]"),
    "[TOOL_CALLS]": CallFormat("[TOOL_CALLS]", "", calls.json_calls, JSON_LIST),
    "<|tool_call|>": CallFormat("<|tool_call|>", "", calls.json_calls, JSON_LIST),
    calls.DEEPSEEK_BEGIN: CallFormat(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
        calls.deepseek_calls,
        (calls.DEEPSEEK_BEGIN, calls.DEEPSEEK_SEPARATOR, calls.DEEPSEEK_END),
    ),
    "Environment: ipython": CallFormat(
        "{", "", calls.llama_calls, ('"name": "', '", "parameters": ', "}"), is_whole_reply=True
    ),
}
THINKING = [("<|channel>thought", "<channel|>"), ("[THINK]", "[/THINK]"), ("<think>", "</think>")]

GPT_OSS = Markup(
    ("<|channel|>analysis<|message|>", "<|end|>"),
    CallFormat(
        "", "", calls.json_calls, (" to=functions.", "<|channel|>commentary json<|message|>", ""), "<|constrain|>"
    ),
    "<|start|>assistant",
    "<|channel|>final<|message|>",
)
MUSE = Markup(
    (" to=self<|message|>", "<|eom|>"),
    CallFormat("", "", calls.atem_calls, (" to=", "<|message|>", "")),
    "<|start|>assistant",
    " to=user<|message|>",
)


def markup_of(template: str) -> Markup:
    if "<atem:invoke" in template:
        return MUSE
    if "<|channel|>analysis" in template:
        return GPT_OSS
    thinking = next((pair for pair in THINKING if pair[0] in template or pair[1] in template), None)
    return Markup(thinking, next((form for sign, form in CALL_FORMATS.items() if sign in template), None))
