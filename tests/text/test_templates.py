"""A model's chat template runs no code, and cannot take our time or memory."""

import itertools
import math
import tracemalloc
from types import SimpleNamespace

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

import ggml_cy as gg
from ggml_cy.text import meter
from ggml_cy.text.abilities import form_of
from ggml_cy.text.chat import render

BIG = "{% set s = 'a' * 1000000 %}"
DOUBLED = "{{% set n = namespace(x={}) %}}{{% for i in range(200) %}}{{% set n.x = {} %}}{{% endfor %}}{{{{ n.x }}}}"
CHAIN = "{{% set n = namespace() %}}{{% for i in range(99999) %}}{{% set n.x = namespace(x=n.x, y={}) %}}{{% endfor %}}"
HOSTILE = [
    "{{ ''.__class__.__mro__ }}",
    "{{ raise_exception.__globals__.keys() }}",
    "{{ '{0.__class__.__mro__}'.format(1) }}",
    "{{ ('{0.__class__.__mro__}' | attr('format'))(1) }}",
    "{% include '/etc/passwd' %}",
    "{% if %}",
    "x" * 200_000,
    "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    BIG + "{% for a in s %}{% for b in s if b == 'b' %}{% endfor %}{% endfor %}",
    BIG + "{% for a in s %}{{ s }}{% endfor %}",
    BIG + "{% set kept %}{% for a in s %}{{ s }}{% endfor %}{% endset %}",
    BIG + "{{ " + " ~ ".join("s" * 1000) + " }}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% macro f() %}{{ f(varargs, varargs) }}{% endmacro %}{{ f() }}",
    "{% for a in 'ab' recursive %}{% if loop.depth < 60 %}{{ loop('ab') }}{% endif %}{% endfor %}",
    *[DOUBLED.format("'a'", step) for step in ("n.x + n.x", "n.x ~ n.x", "[n.x, n.x]", "{1: n.x, 2: n.x}")],
    *[DOUBLED.format("'a\\\\'", step) for step in ("n.x | tojson", "n.x.replace('a', 'aa')", "'%s%s' % (n.x, n.x)")],
    *[DOUBLED.format(3, step) for step in ("n.x * n.x", "n.x ** 60")],
    *[f"{{{{ {huge} }}}}" for huge in ("'a' * 10000000000", "10000000000 * [0]", "9 ** (9 ** 9)", "lipsum(9999999)")],
    *[f"{{{{ 'a'{step} }}}}" for step in (".center(9999999999)", " | indent(9999999999)", " | batch(9999999999, 0)")],
    *["{{ '%9999999999d' % 1 }}", "{{ '%*d' | format(9999999999, 1) }}", "{{ '{:{}}'.format(1, 9999999999) }}"],
    *["{{ '%(a)9999999999d' % {'a': 1} }}", "{{ '{:.999999999f}'.format(1) }}", "{{ 1 | round(999999999, 'ceil') }}"],
    *[BIG + f"{{{{ {step} }}}}" for step in ("s.replace('a', s)", "s | join(s)", "s.join(s | select)", "s.strip(s)")],
    BIG + "{{ ('{0}' * 40000).format(s) }}",
    BIG + "{{ s[:100000] | map('center', 1000000) | list }}",
    BIG + "{{ ([namespace(s=s)] * 99999) | map(attribute='s') | join }}",
    BIG + "{% set n = namespace(x=[]) %}{% for i in range(99999) %}{{ n.x.append(s) or '' }}{% endfor %}",
    "{% set n = namespace(x=[1]) %}{% for i in range(200) %}{{ n.x.append(n.x) }}{% endfor %}",
    "{% set d = {'x': []} %}{{ d.x.append(1) }}",
    "{{ namespace(x=1).held.x }}",
    "{{ namespace().__class__.__mro__ }}",
]


@pytest.mark.parametrize("template", HOSTILE, ids=lambda template: template[-50:])
def test_a_hostile_template_is_stopped(template, monkeypatch):
    monkeypatch.setattr(meter, "MAX_SECONDS", 0.2)
    tracemalloc.start()
    try:
        with pytest.raises(gg.FormatError, match="chat template failed") as failure:
            render(template)
        assert tracemalloc.get_traced_memory()[1] < 2 * meter.MAX_WORK
        assert not isinstance(failure.value.__cause__, MemoryError)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kept", ["s ~ i", "s[1:]", "(s ~ '_').split('_')[0]", "(i, s[:100000] | upper)"])
def test_memory_is_bounded_however_long_a_template_may_run(kept):
    with pytest.raises(gg.FormatError, match="holds over"):
        render(BIG + CHAIN.format(kept), meter.Clock(10**6))


def test_what_a_template_makes_and_drops_does_not_count():
    template = "{% set n = namespace(x='') %}{% for m in messages %}{% set n.x = n.x + m %}{% endfor %}{{ n.x }}"
    messages = ["a" * 400] * 2000
    assert meter.MAX_WORK < 400 * 2000**2 / 2
    assert len(render(template, meter.Clock(2000), messages=messages)) == 400 * 2000


def test_the_time_allowed_grows_with_the_conversation_up_to_a_limit():
    assert meter.Clock(2).seconds < 2.1 < meter.Clock(2000).seconds < meter.Clock(10**6).seconds == 60


def test_probing_a_slow_template_shares_one_limit(monkeypatch):
    """Each run of it is within the limit, on a clock that counts its steps."""
    steps = itertools.count()
    monkeypatch.setattr(
        meter, "time", SimpleNamespace(monotonic=lambda: math.inf, thread_time=lambda: next(steps) / 500)
    )
    template = "{% for i in range(300) %}{% endfor %}{% for m in messages %}{{ m.content }}{% endfor %}"
    assert render(template, messages=[{"content": "a"}]) == "a"
    with pytest.raises(gg.FormatError, match="runs for over"):
        form_of(template, False, "", "")


def test_what_real_templates_use_gives_the_text_of_plain_jinja():
    template = """
        {% set state = namespace(text='', last=-1) %}
        {% macro line(role, text='') %}<{{ role | upper }}>{{ caller() if caller else text | trim }}{% endmacro %}
        {% for i in range(messages | length - 1, -1, -1) if messages[i].role == 'user' %}
            {% set state.last = i %}{% break %}
        {% endfor %}
        {% for message in messages[1:] %}
            {% set first, _ = message['content'].split('</think>')[-1].lstrip('\\n'), 0 %}
            {% set state.text = state.text ~ first[:3] + '-' * 2 %}
            {{ line(message.role, first) }} {{ loop.index0 % 2 }} {{ '{}: {:>4}'.format(loop.last, loop.length) }}
            {% for key, value in message | items %}{{ '%s=%3d' % (key, value | length) }}{% endfor %}
            {{ messages | selectattr('role', 'in', ['system']) | map(attribute='content') | join(', ') }}
        {% endfor %}
        {% call line('end') %}{{ state.text.replace('-', '+') }} {{ state.last }} {{ tools is defined }}{% endcall %}
        {% filter upper %}on 2024-01-01{% endfilter %} {{ {'a': [1, 2 ** 3]} | string }} {{ x | default(7 // 2) }}
    """
    roles = ["system"] + ["user", "assistant"] * 50
    messages = [{"role": role, "content": f"a</think>\n {i} {{{{ 1 }}}} " * 100} for i, role in enumerate(roles)]
    plain = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    assert render(template, messages=messages) == plain.from_string(template).render(messages=messages)


def test_messages_past_the_limit_are_refused(model):
    endless = {"role": "user", "content": "Hi"}
    endless["self"] = endless
    for message in (endless, {"role": "user", "content": "a" * (meter.MAX_VALUE + 1)}):
        with pytest.raises(gg.ArgumentError, match="over the limit"):
            model.chat([message])


def test_the_training_tag_of_transformers_writes_nothing():
    assert render("a {%- generation -%} generation {% endgeneration %}b") == "ageneration b"
