"""The chat templates of published models, as TRL collects them, give what transformers renders."""

import importlib.util
import re
from pathlib import Path

import pytest
from jinja2 import TemplateError
from oracles import missing, need, prose

import ggml_cy as gg
from ggml_cy.text import meter
from ggml_cy.text.chat import render

render_jinja_template = need("transformers.utils.chat_template_utils").render_jinja_template
TRL = importlib.util.find_spec("trl") or missing("the trl package")
LEFT_OUT = re.compile("training|idefics|llava|smolvlm")  # TRL's own variants, and those that take no plain text
TEMPLATES = [
    path for path in sorted(Path(TRL.origin).parent.glob("chat_templates/*.jinja")) if not LEFT_OUT.search(path.name)
]
VARIABLES = {"add_generation_prompt": True, "tools": None, "documents": None, "bos_token": "<s>", "eos_token": "</s>"}


def conversation(n_turns, length):
    text = (prose() * 4)[:length]
    roles = ["user", "assistant"] * n_turns
    return [{"role": role, "content": f"{i}. {text}"} for i, role in enumerate(roles[:-1])]


CONVERSATIONS = [
    conversation(2, 17_000),
    conversation(2, 400_000),  # which fills a context of 256K tokens
    conversation(100, 2000),
    [{"role": "system", "content": prose()[:100_000]}, *conversation(1, 100_000)],
]


def test_there_are_many():
    assert len(TEMPLATES) > 80


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_long_turns(path, monkeypatch):
    monkeypatch.setattr(meter, "MAX_SECONDS", 60)  # speed is not what this tests
    template = path.read_text("utf-8")
    for messages in CONVERSATIONS:
        try:
            expected = render_jinja_template([messages], chat_template=template, **VARIABLES)[0][0]
        except TemplateError:  # some want no system message
            assert messages[0]["role"] == "system"
            with pytest.raises(gg.ArgumentError):
                render(template, messages=messages, **VARIABLES)
        else:
            is_same = render(template, messages=messages, **VARIABLES) == expected  # too long for pytest to compare
            assert is_same
