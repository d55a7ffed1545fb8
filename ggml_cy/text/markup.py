"""How each family of models marks its reasoning, its answer and its calls. A chat template shows which way it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ggml_cy.text.calls.formats import MUSE_CALLS, CallFormat, call_format_in
from ggml_cy.text.calls.syntaxes import Syntax

# What a reply is in the middle of. At its "start", reasoning may still come first.
Mode = Literal["start", "reasoning", "text", "call"]


@dataclass(frozen=True)
class Markup:
    thinking: tuple[tuple[str, str], ...] = ()  # openings and closings; the usual pair is the first
    calls: CallFormat | None = None
    # These are no part of the answer.
    next_message: str = ""  # after the reasoning
    answer_header: str = ""
    answer_end: str = ""
    # Where a reply is several messages, and a header says what each is: the headers of a call to the tool {name}.
    call_headers: tuple[str, ...] = ()

    def markers(self, with_calls: bool) -> str:
        """Text that has the name of every control token which the parser must see."""
        parts = [marker for pair in self.thinking for marker in pair]
        parts += [self.next_message, self.answer_header, self.answer_end, *self.call_headers]
        if self.calls and with_calls:
            parts += self.calls.markers()
        return " ".join(parts)

    def closing_after(self, prompt: str) -> str:
        """Of the reasoning that a prompt leaves open, if it does."""
        return next((closing for opening, closing in self.thinking if prompt.rstrip().endswith(opening)), "")

    def mode_after(self, prompt: str) -> Mode:
        if self.closing_after(prompt):
            return "reasoning"
        is_closed = any(prompt.rstrip().endswith(closing) for _, closing in self.thinking) and not self.next_message
        return "text" if is_closed or not self.thinking else "start"


def _gpt_oss_call_headers() -> tuple[str, ...]:
    """Its template names the tool before the channel, and the model usually after it."""
    headers = []
    for channel in "<|channel|>commentary", "<|channel|>analysis":
        for kind in "", " json", " <|constrain|>json", "<|constrain|>json", " <|constrain|> json":
            headers.append(f"{channel} to=functions.{{name}}{kind}<|message|>")
            headers.append(f" to=functions.{{name}}{channel}{kind}<|message|>")
    return tuple(headers)


GPT_OSS = Markup(
    (("<|channel|>analysis<|message|>", "<|end|>"),),
    CallFormat("", "", Syntax(("",))),  # the header names the tool, so only the arguments follow
    "<|start|>assistant",
    "<|channel|>final<|message|>",
    call_headers=_gpt_oss_call_headers(),
)
MUSE = Markup(
    ((" to=self<|message|>", "<|eom|>"),),
    MUSE_CALLS,
    "<|start|>assistant",
    " to=user<|message|>",
    call_headers=(" to={name}<|message|>",),
)
THINK = Markup((("<think>", "</think>"),))
COHERE = Markup((("<|START_THINKING|>", "<|END_THINKING|>"),))
APRIEL = Markup(
    (("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"), ("<thinking>", "</thinking>")),
    answer_end="[END FINAL RESPONSE]",
)

# By the texts that such a template has. The first that fits counts.
MARKUPS = {
    ("<atem:invoke",): MUSE,
    ("<|channel|>analysis",): GPT_OSS,
    ("<|channel>thought",): Markup((("<|channel>thought", "<channel|>"),)),
    ("<channel|>",): Markup((("<|channel>thought", "<channel|>"),)),
    ("THINK]",): Markup((("[THINK]", "[/THINK]"),)),
    ("seed:think>",): Markup((("<seed:think>", "</seed:think>"),)),
    ("mm:think>",): Markup((("<mm:think>", "</mm:think>"),)),
    ("ifm|think",): Markup(tuple((f"<ifm|think{end}>", f"</ifm|think{end}>") for end in ("", "_fast", "_faster"))),
    ("<think{}>", ":opensource"): Markup((("<think:opensource>", "</think:opensource>"),)),
    ("<|inner_prefix|>",): Markup((("<|inner_prefix|>", "<|inner_suffix|>"),)),
    ("[BEGIN FINAL RESPONSE]",): APRIEL,
    ("<|START_THINKING|>", "<|START_TEXT|>"): replace(
        COHERE, answer_header="<|START_TEXT|>", answer_end="<|END_TEXT|>"
    ),
    ("<|START_THINKING|>",): replace(COHERE, answer_header="<|START_RESPONSE|>", answer_end="<|END_RESPONSE|>"),
    ("<|think|>", "<|begin|>"): Markup(
        (("<|think|>", "<|end|>"),), None, "<|begin|>assistant", "<|content|>", "<|end|>"
    ),
    ("<|content_thinking|>",): Markup(
        (("<|content_thinking|>", "<|end_message|>"),), None, "<|message_model|>", "<|content_text|>", "<|end_message|>"
    ),
    ("<|open|>", "<|sep|>"): Markup(
        (("<|open|>think<|sep|>", "<|close|>think<|sep|>"),),
        answer_header="<|open|>response<|sep|>",
        answer_end="<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    ("<think>", "<response></response>"): replace(THINK, answer_header="<response>", answer_end="</response>"),
    ("<think>",): THINK,
    ("</think>",): THINK,
}


def markup_of(template: str, added_tokens: Iterable[str] = ()) -> Markup:
    """A template that lists tools need not write calls. Then the markers are found in the model's vocabulary."""
    markup = next((one for signs, one in MARKUPS.items() if all(sign in template for sign in signs)), Markup())
    calls = markup.calls or call_format_in(template)
    if not calls and "tools" in template and "tool_calls" not in template:
        calls = call_format_in(" ".join(added_tokens))
    return replace(markup, calls=calls)
