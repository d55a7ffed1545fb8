"""Pictures pass through the chat templates of published models as they do in transformers."""

import importlib.util
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from oracles import llama_cpp_files, missing, need

import ggml_cy as gg
from ggml_cy.text.chat import ChatTemplate
from ggml_cy.text.tokenizer import visible_bytes
from ggml_cy.text.tools import checked_tools

render_jinja_template = need("transformers.utils.chat_template_utils").render_jinja_template
TRL = Path((importlib.util.find_spec("trl") or missing("the trl package")).origin).parent
PATHS = {path.stem: path for path in [*llama_cpp_files("models/templates/*.jinja"), *TRL.glob("chat_templates/*")]}
PLACEHOLDERS = {
    "qwen2_5_vl": "<|image_pad|>",
    "qwen3_vl": "<|image_pad|>",
    "qwen3_5_think": "<|image_pad|>",
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",
    "google-gemma-4-31B-it": "<|image|>",
    "mistral_medium_3_5": "[IMG]",
    "Mistral-Small-3.2-24B-Instruct-2506": "[IMG]",
    "mistralai-Ministral-3-14B-Reasoning-2512": "[IMG]",
    "lfm2_2_5_vl": "<image>",
    "smolvlm": "<image>",
    "idefics3": "<image>",
}
TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
CONTROL, USER_DEFINED = 3, 4

on_each_template = pytest.mark.parametrize("name", PLACEHOLDERS)


class Run(NamedTuple):
    n_tokens: int
    filler: str


def template_of(source, placeholder, kind=CONTROL, max_tokens=None):
    """Its tokens are bytes, two newlines, and a few markers."""
    tokens = [visible_bytes(bytes([byte])) for byte in range(256)] + ["ĊĊ", "<s>", "</s>", "<fill>", placeholder]
    vocabulary = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": ["Ċ Ċ"], "bos_token_id": 257}
    vocabulary |= {"eos_token_id": 258, "token_type": [1] * 257 + [CONTROL] * 3 + [kind]}
    tokenizer = gg.Tokenizer({f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()})
    return ChatTemplate(source, tokenizer, max_tokens, placeholder)


def real(name, **options):
    return template_of(PATHS[name].read_text("utf-8"), PLACEHOLDERS[name], **options)


def lay_out(part):
    """Here a picture is a number, and takes that many tokens."""
    return ["\n(", Run(part.source, "<fill>"), ")\n"]


def message(role, *parts, **others):
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part} for part in parts
    ]
    return {"role": role, "content": content, **others}


def with_results(*results):
    function = {"name": "look", "arguments": {}}
    calls = [{"id": f"call_000{i}", "type": "function", "function": function} for i in range(len(results))]
    answers = [message("tool", *parts, tool_call_id=f"call_000{i}", name="look") for i, parts in enumerate(results)]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *answers]


def made(template, messages, tools=None, prefill=""):
    prompt = template.prompt(messages, checked_tools(tools), None, prefill, lay_out)
    filler = template.tokenizer.special_tokens["<fill>"]
    places = [place for start, run in prompt.runs for place in range(start, start + run.n_tokens)]
    assert places == [place for place, token in enumerate(prompt.ids) if token == filler]
    return prompt


def sizes(prompt):
    return [run.n_tokens for _, run in prompt.runs]


@on_each_template
def test_the_ids_are_those_of_transformers_text(name):
    template, answer = real(name), message("assistant", "Answer")
    # We hand over a content without pictures as plain text. To a system's list of parts, Gemma 4 would add a space.
    system = {"role": "system", "content": "Rule"} if "gemma" in name else message("system", "Rule")
    for messages, pictures in [
        ([message("user", 2, "What?")], [2]),
        ([message("user", "What?\n", 2)], [2]),
        ([message("user", 1)], [1]),
        ([system, message("user", "This ", 3, " or ", 1, 2, "\nWhich?")], [3, 1, 2]),
        ([message("user", 4, "One"), answer, message("user", "Two"), answer, message("user", "Three", 1)], [4, 1]),
    ]:
        variables = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
        text = render_jinja_template([messages], chat_template=template.source, **variables)[0][0]
        first, *rest = text.split(template.placeholder)
        expected = first + "".join(f"\n({'<fill>' * n})\n{after}" for n, after in zip(pictures, rest, strict=True))
        assert made(template, messages).ids == template.tokenizer.encode(expected, add_special=False)


@on_each_template
def test_pictures_in_every_role_are_shown_in_order(name):
    template = real(name)
    messages = [
        message("system", "word0", 1, "word1"),
        message("user", 2, "word2"),
        message("user", "word3", 3, "word4"),
        *with_results(["word5", 4], [5, 6, "word6"]),
        message("assistant", "word7", 7),
        message("user", 8),
        *with_results([9]),
    ]
    for tools in (None, [TOOL]) if template.markup.calls else (None,):
        prompt = made(template, messages, tools)
        text = template.tokenizer.decode(prompt.ids)
        assert sizes(prompt) == [*range(1, 10)]
        assert re.findall(r"word(\d)", text) == list("01234567")
        assert "'type'" not in text and template.placeholder not in text and text.isascii() == template.source.isascii()
        if name.startswith("qwen"):  # also where the template has no way of its own, as for a system message
            assert text.count("<|vision_start|>\n(") == text.count(")\n<|vision_end|>") == 9


@on_each_template
@pytest.mark.parametrize("kind", [CONTROL, USER_DEFINED])
def test_a_typed_placeholder_takes_no_picture(name, kind):
    template = real(name, kind=kind)
    typed = f"{template.placeholder}<fill>\U000f0000\U000f00000\U000f0000\U000f0000"
    messages = [message("user", typed), message("assistant", typed), message("user", typed, 3, typed)]
    prompt = made(template, messages, prefill=typed)
    assert sizes(prompt) == [3] and template.tokenizer.decode(prompt.ids).count(typed) == 5
    if kind == CONTROL:
        assert template.tokenizer.special_tokens[template.placeholder] not in prompt.ids


PARTS = "{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"


def test_pictures_follow_their_messages_when_a_template_moves_them():
    source = "{% for m in messages | sort(attribute='role', reverse=true) %}" + PARTS + "{% endfor %}Go"
    assert sizes(made(template_of(source, "<image>"), [message("system", 1), message("user", 2, 3)])) == [2, 3, 1]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("{% for m in messages %}{{ m.content }}{% endfor %}Go", r"messages\[0\].content\[0\] .* writes no <image>"),
        ("{% for m in messages %}{{ '>' + m.content }}{% endfor %}Go", "writes no <image>"),
        ("{% for m in messages[-3:] %}" + PARTS + "{% endfor %}Go", r"no way to show the text of messages\[0\]"),
        (
            "{% for m in messages %}{% set is_last = loop.last %}{% for part in m.content %}"
            "{{ part.text if part.type == 'text' else '<image>' if is_last }}{% endfor %}{% endfor %}Go",
            "writes <image> 1 times for 2 pictures",
        ),
        (
            "{% for m in messages %}{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}"
            "{% endfor %}{% endfor %}{{ '<image>' if messages | length > 4 }}Go",
            "writes <image> 3 times for 2 pictures",
        ),
    ],
)
def test_a_template_that_drops_a_picture(source, error):
    answer = message("assistant", "Answer")
    messages = [message("user", 1), answer, message("user", "More"), answer, message("user", 2)]
    with pytest.raises(gg.UnsupportedError, match=error):
        made(template_of(source, "<image>"), messages)


def test_a_template_that_cuts_off_a_message():
    template = template_of(
        "{% for m in messages %}" + PARTS.replace("content", "content[:4]") + "{% endfor %}Go", "<image>"
    )
    with pytest.raises(gg.UnsupportedError, match=r"leaves out the picture in messages\[0\].content\[5\]"):
        made(template, [message("user", "One", 1, "Two", 2, "Three", 3)])


def test_pictures_after_the_end_of_the_context_are_not_read():
    template, seen = real("smolvlm", max_tokens=100), []

    def noting(part):
        seen.append(part.source)
        return lay_out(part)

    with pytest.raises(gg.ArgumentError, match="holds 100 tokens; max_image_tokens"):
        template.prompt([message("user", 40, 41, 42, 43)], {}, None, "", noting)
    assert seen == [40, 41]
    n_others = len(made(template, [message("user", 1)]).ids) - 1
    assert len(made(template, [message("user", 100 - n_others)]).ids) == 100
    with pytest.raises(gg.ArgumentError, match="holds 100 tokens"):
        made(template, [message("user", 101 - n_others)])


def test_a_filler_that_the_vocabulary_lacks():
    template = real("gemma3")
    prompt = template.prompt([message("user", 3, "Hi")], {}, None, "", lambda part: ["(", Run(3, "<absent>"), ")"])
    ((start, _),) = prompt.runs
    assert template.tokenizer.decode(prompt.ids[start - 1 : start + 6]) == "(\0\0\0)Hi"
