"""How each family of models writes its calls."""

from dataclasses import dataclass, replace

from ggml_cy.text.calls.literals import GEMMA_QUOTE
from ggml_cy.text.calls.syntaxes import GemmaSyntax, JsonSyntax, PythonSyntax, Syntax
from ggml_cy.text.calls.tagged import TaggedSyntax

JSON = JsonSyntax(('{"name": "{name}", "arguments": ',), "}")


@dataclass(frozen=True)
class CallFormat:
    """A block of calls. It may be one of several."""

    opening: str
    closing: str
    syntax: Syntax  # the usual one
    others: tuple[Syntax, ...] = ()  # that the family also falls into; any may fall into JSON
    # Where one block holds all the calls, what stands before the first, between two, and after the last.
    listing: tuple[str, str, str] | None = None

    @property
    def syntaxes(self) -> tuple[Syntax, ...]:
        return self.syntax, *self.others, JSON

    def markers(self) -> list[str]:
        found = [self.opening, self.closing]
        for syntax in self.syntaxes:
            found += [*syntax.heads, syntax.tail, syntax.key, syntax.value_end, syntax.quote]
        return found


IN_BRACKETS, ON_LINES = ("[", ", ", "]"), ("", "\n", "")

FUNCTION_TAG = Syntax(("<function={name}>",), "</function>")
QWEN = TaggedSyntax(("<function={name}>",), "\n</function>", "\n<parameter={key}>\n", "\n</parameter>")
SEED = replace(QWEN, key="\n<parameter={key}>", value_end="</parameter>")
GLM = TaggedSyntax(
    ("{name}",), "", "\n<arg_key>{key}</arg_key>\n<arg_value>", "</arg_value>", after_name="<arg_key>|</tool_call>"
)
ATEM = TaggedSyntax(
    ('<atem:invoke name="{name}">',), "\n</atem:invoke>", '\n<atem:parameter name="{key}">', "</atem:parameter>"
)
GEMMA = GemmaSyntax(("call:{name}{",), "}", "{key}:", separator=",", quote=GEMMA_QUOTE)
PYTHON = PythonSyntax(("{name}(",), ")", "{key}=", separator=", ", quote="'")
MISTRAL = Syntax(("{name}[ARGS]", "{name}[CALL_ID]{id}[ARGS]"))
DEEPSEEK = Syntax(("<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",), "<｜tool▁call▁end｜>")
DEEPSEEK_FENCED = Syntax(
    ("<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n",), "\n```\n<｜tool▁call▁end｜>"
)
KIMI = Syntax(("<|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>",), "<|tool_call_end|>")
SOLAR = Syntax(("<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>",), "<|tool_call:end|>")

LFM_CALLS = CallFormat("<|tool_call_start|>", "<|tool_call_end|>", PYTHON, listing=IN_BRACKETS)
DEEPSEEK_CALLS = CallFormat("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", DEEPSEEK, (DEEPSEEK_FENCED,), ON_LINES)
MUSE_CALLS = CallFormat("<atem:function_calls>", "</atem:function_calls>", ATEM)
LLAMA_JSON = replace(JSON, heads=('{"name": "{name}", "parameters": ',))
NEMO_JSON = replace(JSON, label=', "id": "{id}"')
COHERE_JSON = replace(JSON, heads=('{"tool_call_id": "{id}", "tool_name": "{name}", "parameters": ',))

# By the texts that such a template has. The first that fits counts, and None is a form that is not read.
CALL_FORMATS: dict[tuple[str, ...], CallFormat | None] = {
    ("]<]minimax[>[",): None,
    ("<function name=",): None,
    ("<atem:invoke",): MUSE_CALLS,
    ("<|tool_call>",): CallFormat("<|tool_call>", "<tool_call|>", GEMMA),
    ("<seed:tool_call>",): CallFormat("<seed:tool_call>", "</seed:tool_call>", SEED),
    ("<function=", "<parameter="): CallFormat("<tool_call>", "</tool_call>", QWEN, (FUNCTION_TAG,)),
    ("<function=",): CallFormat("", "", FUNCTION_TAG, listing=ON_LINES),
    ("<arg_key>",): CallFormat("<tool_call>", "</tool_call>", GLM),
    ("<tool_calls>", "[BEGIN FINAL RESPONSE]"): CallFormat("<tool_calls>", "</tool_calls>", JSON, listing=IN_BRACKETS),
    ("<tool_call>",): CallFormat("<tool_call>", "</tool_call>", JSON, (QWEN,)),
    ("<|tool_call_start|>",): LFM_CALLS,
    ("<|tool_list_start|>",): LFM_CALLS,
    ("<function_calls>",): CallFormat("<function_calls>", "</function_calls>", PYTHON, listing=ON_LINES),
    ("[ARGS]",): CallFormat("[TOOL_CALLS]", "", MISTRAL),
    ("[TOOL_CALLS]",): CallFormat("[TOOL_CALLS]", "", NEMO_JSON, listing=IN_BRACKETS),
    ("<|tool_call|>",): CallFormat("<|tool_call|>", "", JSON, listing=IN_BRACKETS),
    ("<|function_call|>",): CallFormat("<|function_call|>", "", JSON),
    ("<tool_calls>",): CallFormat("<tool_calls>", "</tool_calls>", JSON, listing=ON_LINES),
    ("<TOOLCALL>",): CallFormat("<TOOLCALL>", "</TOOLCALL>", JSON, listing=IN_BRACKETS),
    ("<|START_ACTION|>",): CallFormat("<|START_ACTION|>", "<|END_ACTION|>", COHERE_JSON, listing=("[\n", ",\n", "\n]")),
    ("<|tool_calls_section_begin|>",): CallFormat(
        "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", KIMI, listing=ON_LINES
    ),
    ("<|tool_call:begin|>",): CallFormat("<|tool_calls|>", "", SOLAR, listing=ON_LINES),
    ("<｜tool▁call▁begin｜>", "```json"): replace(DEEPSEEK_CALLS, syntax=DEEPSEEK_FENCED, others=(DEEPSEEK,)),
    ("<｜tool▁call▁begin｜>",): DEEPSEEK_CALLS,
    ("Environment: ipython",): CallFormat("", "", LLAMA_JSON, (FUNCTION_TAG,), ON_LINES),
}


def call_format_in(text: str) -> CallFormat | None:
    return next((form for signs, form in CALL_FORMATS.items() if all(sign in text for sign in signs)), None)
