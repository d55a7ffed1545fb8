"""For training: the text with which a model should write one of a conversation's answers."""

from collections.abc import Callable, Iterable

from ggml_cy._base.errors import UnsupportedError
from ggml_cy.text.markup import Markup
from ggml_cy.text.messages import Message

LABEL = "Zq0answerx"


def written_after(
    prompt: str, answer: Message, render: Callable[[Message], str], markup: Markup, ends: Iterable[str]
) -> str:
    """What follows the prompt, up to the first of the `ends` of a turn. `render` gives the chat with an answer.

    Many templates write a past turn otherwise than they open a new one, such as with or without an empty thought. The
    model then has to go on from its prompt, so the answer is cut out of the conversation and joined to that.
    """
    closing, whole = markup.closing_after(prompt), render(answer)
    if whole.startswith(prompt) and closing in whole[len(prompt) :]:
        rest = whole[len(prompt) :]
    else:
        reasoning, content = answer.get("reasoning_content", ""), answer["content"]
        if closing and closing in content:
            reasoning, _, content = content.partition(closing)
            reasoning = reasoning.strip().removeprefix(next(pair[0] for pair in markup.thinking if pair[1] == closing))
        rest = _cut_out(answer | {"content": content.lstrip()}, render, prompt, markup)
        if closing:
            rest = f"{reasoning.strip()}\n{closing}\n\n".lstrip() + rest
    rest = rest[: min((rest.index(end) + len(end) for end in ends if end in rest), default=len(rest))]
    names = [call["function"]["name"] for call in answer.get("tool_calls", ())]
    if any(rest.count(name) < names.count(name) for name in names):
        raise UnsupportedError("this model's chat template cannot write all that in one turn; give each call its own")
    return rest


def _cut_out(answer: Message, render: Callable[[Message], str], prompt: str, markup: Markup) -> str:
    """From where its text or its calls start, whichever come first."""
    plain = render({"role": "assistant", "content": LABEL})
    labelled = render(answer | {"content": LABEL + answer["content"]}) if answer["content"] else render(answer)
    text_start = labelled.rfind(LABEL)
    calls_start = -1
    if "tool_calls" in answer and markup.calls and (opening := markup.calls.opening):
        n_shared = next(
            (i for i, pair in enumerate(zip(plain, labelled, strict=False)) if pair[0] != pair[1]), len(plain)
        )
        calls_start = labelled.find(opening, max(0, min(n_shared, plain.rfind(LABEL)) - len(opening)))
    if calls_start >= 0 and not 0 <= text_start < calls_start:
        return labelled[calls_start:].replace(LABEL, "")
    if text_start < 0:
        if LABEL in plain and labelled.startswith(header := plain[: plain.rfind(LABEL)]):
            return labelled[len(header) :]
        raise UnsupportedError("this model's chat template has no way to show the assistant's turn")
    has_space = labelled[:text_start].endswith(prompt[-4:] + " ")  # as after "[/INST]"
    header = "" if prompt.endswith(markup.answer_header) else markup.answer_header
    return (" " if has_space else header) + labelled[text_start + len(LABEL) :]
