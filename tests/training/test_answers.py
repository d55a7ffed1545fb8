"""The answers to learn, through the chat templates of published models."""

import re

import pytest
from test_conversations import (
    NAMES,
    SOURCES,
    TOKENIZER,
    TOOL,
    TRL,
    WORD,
    conversation,
    described,
    render_jinja_template,
)

import ggml_cy as gg
from ggml_cy.text.channels import ChannelParser
from ggml_cy.text.chat import ChatTemplate
from ggml_cy.text.end_tokens import END_OF_TURN
from ggml_cy.text.replies import ReplyParser
from ggml_cy.text.tools import checked_tools

FIRST = 100
FOR_PICTURES = re.compile("idefics|llava|smolvlm|diffusion")  # these take no plain text, or mark nothing
MARKED = [path for path in sorted(TRL.glob("chat_templates/*_training.jinja")) if not FOR_PICTURES.search(path.name)]
ONE_CALL_A_TURN = re.compile("llama.?3|gpt.?oss|muse|solar", re.IGNORECASE)


class Characters(ChatTemplate):
    """Each character is a token."""

    def _encode_text(self, text, breaker, n_before):
        return [FIRST + ord(character) for character in text.replace(breaker, "")]


def turn(source, messages, tools=()):
    tokens = ["<unk>", "<s>", "</s>", *sorted(name for name in END_OF_TURN - {"</s>"} if name in source)]
    vocabulary = {"model": "llama", "tokens": tokens, "token_type": [2] + [3] * (len(tokens) - 1)}
    template = Characters(source, gg.Tokenizer({f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}))
    ids = template.turn(messages, checked_tools(tools), None)
    return template, *("".join(chr(i - FIRST) for i in part if i >= FIRST) for part in ids)


@pytest.mark.parametrize("name", NAMES)
def test_an_answer_follows_its_prompt_and_reads_back(name):
    for outline, tools in [("ua", ()), ("suaua", ()), ("uC", [TOOL]), ("uauP", [TOOL]), ("uCa", [TOOL])]:
        messages = conversation(outline)
        while messages[-1]["role"] == "tool":
            messages.pop()
        try:
            Characters(SOURCES[name], TOKENIZER).prompt(conversation(outline + "u"), checked_tools(tools), None, "")
        except gg.Error:  # it takes no such conversation
            continue
        try:
            template, prompt, answer = turn(SOURCES[name], messages, tools)
        except gg.UnsupportedError:
            assert outline == "uauP" and ONE_CALL_A_TURN.search(name)
            continue
        assert prompt == template._text({"messages": template._messages(messages[:-1]), "tools": described(tools)})
        assert set(WORD.findall(answer)) <= set(WORD.findall(str(messages[-1]))), outline
        assert set(WORD.findall(str(messages[-1].get("tool_calls", messages[-1])))) <= set(WORD.findall(answer)), (
            outline
        )

        # Our reader of replies, which is tested on what real models write, finds each part in its place.
        markup, last = template.markup, messages[-1]
        said = re.sub(f"({'|'.join(map(re.escape, END_OF_TURN))})$", "", answer)
        kind = ChannelParser if markup.call_headers else ReplyParser
        reply = kind(markup, checked_tools(tools), markup.mode_after(prompt)).after(said, is_last=True)
        if "tool_calls" in last and name.startswith("olmo3_think"):  # which writes past calls without their markers
            continue
        if "tool_calls" in last:
            assert [call.arguments for call in reply.calls] == [
                call["function"]["arguments"] for call in last["tool_calls"]
            ], answer
        else:
            assert WORD.findall(reply.text) == [last["content"]], answer


@pytest.mark.parametrize("path", MARKED, ids=lambda path: path.stem)
def test_against_the_marks_of_trls_templates(path):
    """They say which text is the assistant's, and transformers finds it."""
    source, messages = path.read_text("utf-8"), conversation("uaua")
    variables = {"bos_token": "<s>", "eos_token": "</s>", "return_assistant_tokens_mask": True}
    (text,), (spans,) = render_jinja_template([messages], chat_template=source, **variables)
    answer, marked = (
        turn(source, messages)[2],
        next(text[start:end] for start, end in reversed(spans) if "word" in text[start:end]),
    )
    assert answer[answer.index("word") :].strip() == marked[marked.index("word") :].strip()
