"""The grammar of a whole reply: its reasoning, and then a constrained answer or calls."""

from collections.abc import Mapping

from ggml_cy.text.calls.formats import CallFormat
from ggml_cy.text.calls.grammar import arguments_as_object, named_calls, one_call
from ggml_cy.text.grammars import Constraint
from ggml_cy.text.lark import Lark, either
from ggml_cy.text.markup import Markup, Mode
from ggml_cy.text.tools import ToolChoice

COMMENTARY = "<|channel|>commentary<|message|>"  # in which gpt-oss tells the user what it is about to call


def _thinking(lark: Lark, markup: Markup, mode: Mode) -> str:
    if not markup.thinking or mode == "text":
        return ""
    gap = "" if markup.next_message else "GAP?"
    after = f"{lark.literal(markup.next_message)} {gap}"
    if mode == "reasoning":
        return f"{either(lark.text_through(closing) for _, closing in markup.thinking)} {after}"
    thoughts = either(f"{lark.literal(opening)} {lark.text_through(closing)}" for opening, closing in markup.thinking)
    return f"{gap} ({thoughts} {after})?"


def _block(lark: Lark, form: CallFormat, call: str, is_single: bool) -> str:
    """All but its opening marker."""
    before, between, after = map(lark.layout, form.listing or ("", "", ""))
    more = f"({between} {call})*" if form.listing and not is_single else ""
    first_gap, last_gap = ("SPACE?" if marker else "" for marker in (form.opening, form.closing))
    return lark.rule(f"{first_gap} {before} {call} {more} {after} {last_gap} {lark.literal(form.closing)}")


def _call_messages(lark: Lark, markup: Markup, form: CallFormat, choice: ToolChoice) -> str:
    """Where each call is a message, whose header names the tool."""
    bodies = {}
    for name, tool in choice.tools.items():
        if form.opening:
            call = one_call(lark, form.syntax, {name: tool})
            bodies[name] = f"{lark.literal(form.opening)} {_block(lark, form, call, is_single=True)}"
        else:
            bodies[name] = arguments_as_object(lark, tool)
    message = lark.rule(either(named_calls(lark, markup.call_headers, bodies)))
    between = lark.literal(markup.thinking[0][1] + markup.next_message)
    return message if choice.is_single else f"{message} ({between} {message})*"


def _answer(lark: Lark, markup: Markup, mode: Mode, constraint: Constraint | None, choice: ToolChoice) -> str:
    header = lark.literal(markup.answer_header) if mode != "text" else ""
    end = lark.literal(markup.answer_end)
    free_text = f"TEXT ({end})?" if "<[" in end else "TEXT"
    text = f"{header} {lark.reference(constraint.grammar) if constraint and not choice.must_call else free_text}"
    form = markup.calls
    if not (form and choice.tools):
        return text

    if markup.call_headers:
        calls = _call_messages(lark, markup, form, choice)
        if not (choice.must_call or constraint):
            remark = COMMENTARY if "<|channel|>" in markup.answer_header else markup.answer_header
            closing = lark.text_through(markup.thinking[0][1])
            calls = f"({lark.literal(remark)} {closing} {lark.literal(markup.next_message)})? {calls}"
        return calls if choice.must_call else either([text, calls])

    block = _block(lark, form, one_call(lark, form.syntax, choice.tools), choice.is_single)
    calls = f"{lark.literal(form.opening)} {block}"
    if not (choice.is_single or form.listing):
        calls += f" (SPACE? {calls})*"
    if choice.must_call:
        return calls
    if constraint or header:
        return either([text, calls])
    if not form.opening:  # the first character of a call serves as one
        return either([f"/[^{form.syntax.heads[0][0]}\\s](.|\\n)*/", calls])
    return f"({lark.text_through(form.opening)} {block})* TEXT"


def whole_grammar(
    constraint: Constraint | None, markup: Markup, mode: Mode, choice: ToolChoice, control_tokens: Mapping[str, int]
) -> str | None:
    """None if the model is free. Calls are held to their schemas if one is forced, or the tool or answer is strict."""
    if not (constraint or choice.is_enforced):
        return None
    lark = Lark(control_tokens)
    return lark.whole(f"{_thinking(lark, markup, mode)} {_answer(lark, markup, mode, constraint, choice)}")
