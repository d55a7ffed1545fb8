"""An effort of reasoning reaches the switch of each published template."""

import pytest
from replies import template_of

import ggml_cy as gg
from ggml_cy.text.chat import ChatTemplate
from ggml_cy.text.effort import can_reason, effort_arguments


@pytest.fixture
def template(model, name):
    return ChatTemplate(template_of(name), model.tokenizer)


@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        ("qwen3", "none", {"enable_thinking": False}),
        ("qwen3", "max", {"enable_thinking": True}),
        ("gptoss", "none", {"reasoning_effort": "low"}),
        ("gptoss", "medium", {"reasoning_effort": "medium"}),
        ("gptoss", "xhigh", {"reasoning_effort": "high"}),
        ("ByteDance-Seed-OSS", "none", {"thinking_budget": 0}),
        ("MiniMax-M3", "none", {"thinking_mode": "disabled"}),
        ("Cohere2MoE", "none", {"reasoning_effort": "none"}),
        ("tencent-Hy3", "none", {"reasoning_effort": "no_think"}),
        ("tencent-Hy3", "medium", {"reasoning_effort": "high"}),
        ("Kimi-K3", "xhigh", {"thinking": True, "thinking_effort": "max"}),
        ("ibm-granite-granite-3.3-2B-Instruct", "low", {"thinking": True}),
        ("llama3_1", "high", {}),
        ("llama3_1", "none", {}),
    ],
)
def test_the_nearest_setting(template, name, effort, expected):
    assert effort_arguments(template, effort) == expected
    assert can_reason(template) == (name != "llama3_1")


@pytest.mark.parametrize("name", ["MiniMax-M2"])
def test_what_cannot_be_obeyed(template):
    with pytest.raises(gg.UnsupportedError, match="always starts reasoning"):
        effort_arguments(template, "none")
    with pytest.raises(gg.ArgumentError, match="must be one of"):
        effort_arguments(template, "some")
