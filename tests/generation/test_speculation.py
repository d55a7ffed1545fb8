"""Guesses change how many steps a text takes, and nothing else."""

import array
import pickle
import random

import numpy as np
import pytest
from hybrid import LAYOUTS, write_hybrid
from support import run
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation.drafters import LONGEST_MATCH, longest_repeat
from ggml_cy.generation.speculation import StepCosts

GREEDY = {"temperature": 0, "ignore_eos": True}
SAMPLED = {"seed": 3, "temperature": 0.3, "ignore_eos": True}
PROMPT = random.Random(0).choices(range(VOCAB), k=50)


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(StepCosts, "record", lambda *_: None)


def free_draft(path, **options):
    """The tests' drafts are as large as their models, so they would never be worth asking."""
    draft = gg.load(path, **options)
    draft._n_bytes = 0
    return draft


@pytest.fixture
def pair(request, tiny_gguf, tmp_path):
    """A model whose draft has the same weights in 4 bits, and so is often right."""
    layout = LAYOUTS[getattr(request, "param", "full")]
    draft = free_draft(write_hybrid(tmp_path / "draft.gguf", layout, tiny_gguf, "q4_0"))
    return gg.load(write_hybrid(tmp_path / "model.gguf", layout, tiny_gguf), draft=draft)


def test_the_longest_repeat():
    chance = random.Random(1)
    for _ in range(300):
        tokens = chance.choices([3, 70000, 9], k=chance.randrange(1, 60)) * chance.choice([1, 1, 2])
        repeats = [
            (length, end)
            for length in range(2, LONGEST_MATCH + 1)
            for end in range(length, len(tokens))
            if tokens[end - length : end] == tokens[-length:]
        ]
        assert longest_repeat(array.array("i", tokens)) == max(repeats, default=(0, len(tokens) - 1))


@pytest.mark.parametrize("pair", LAYOUTS, indirect=True)
@pytest.mark.parametrize("options", [GREEDY, SAMPLED, GREEDY | {"repetition_penalty": 1.3}])
def test_a_draft_leaves_the_text_unchanged(pair, options):
    result = pair.generate(PROMPT, max_tokens=150, **options)
    pair.reset()
    plain = pair.generate(PROMPT, max_tokens=150, speculate=False, **options)
    assert result == plain and len(plain.tokens) == 150
    assert 0 == plain.n_drafted_tokens < result.n_accepted_tokens < result.n_drafted_tokens


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_text_that_repeats_takes_fewer_steps_by_default(layout, tiny_gguf, tmp_path, monkeypatch):
    model = gg.load(write_hybrid(tmp_path / "model.gguf", LAYOUTS[layout], tiny_gguf))
    cycle = np.random.default_rng(0).permutation(VOCAB)[:30].tolist()
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    monkeypatch.setattr("ggml_cy.generation.sampling.Sampling.choose", lambda _, row, seen, draw: following[seen[-1]])
    steps, run_step = [], model._engine.run
    monkeypatch.setattr(model._engine, "run", lambda chunks: steps.append(chunks) or run_step(chunks))

    result = model.generate(cycle + cycle[:1], max_tokens=119, **GREEDY)
    assert result.tokens == (cycle * 4)[1:] and len(steps) < 20
    assert result.n_accepted_tokens == result.n_drafted_tokens > 100


def test_guesses_that_keep_failing_are_given_up(tiny_gguf, tmp_path):
    path = write_hybrid(tmp_path / "model.gguf", LAYOUTS["full"], tiny_gguf)
    stranger = free_draft(write_hybrid(tmp_path / "other.gguf", LAYOUTS["recurrent"], tiny_gguf))
    options = {"max_tokens": 400, "temperature": 3, "top_k": 0, "seed": 0, "ignore_eos": True}
    result = gg.load(path, draft=stranger).generate(PROMPT, **options)
    alone = gg.load(path).generate(PROMPT, **options)
    assert result == alone and alone.n_drafted_tokens < 5
    assert result.n_drafted_tokens < 300  # its first drafts, of 5 each, would make 2,000


def test_limits_fall_inside_a_draft(pair):
    whole = pair.generate(PROMPT, max_tokens=40, speculate=False, **GREEDY)
    for max_tokens in range(12):
        assert pair.generate(PROMPT, max_tokens=max_tokens, **GREEDY).tokens == whole.tokens[:max_tokens]
    for at in range(5, 40, 3):
        options = {"max_tokens": 40, "stop": whole.text[at : at + 2], **GREEDY}
        assert pair.generate(PROMPT, **options) == pair.generate(PROMPT, speculate=False, **options)


def test_the_ends_of_both_contexts(tiny_gguf, tmp_path):
    path = write_hybrid(tmp_path / "model.gguf", LAYOUTS["mixed"], tiny_gguf)
    model = gg.load(path, context_length=128, cache_tokens=128, draft=free_draft(path, context_length=90))
    result = model.generate(PROMPT, max_tokens=None, **GREEDY)
    assert result == model.generate(PROMPT, max_tokens=None, speculate=False, **GREEDY)
    assert len(result.tokens) == 79 and result.n_accepted_tokens > 25


def test_requests_speculate_together(pair):
    prompts = [PROMPT[:n] for n in (5, 20, 50)]
    results = pair.generate(prompts, max_tokens=60, **GREEDY)
    assert results == pair.generate(prompts, max_tokens=60, speculate=False, **GREEDY)
    assert all(result.n_accepted_tokens for result in results)


def test_slow_steps_are_learnt(monkeypatch):
    monkeypatch.undo()
    costs = StepCosts()
    for seconds in (0.01, 0.01, 5.0, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01):
        costs.record(1, seconds)
    for _ in range(30):
        costs.record(4, 0.035)
    assert costs.relative[4] == pytest.approx(3.5, rel=0.05)


def test_a_draft_by_its_path_pickles_and_serves_the_commands(tiny_gguf):
    model = pickle.loads(pickle.dumps(gg.load(tiny_gguf, draft=tiny_gguf)))
    assert model._scheduler.steps.speculator.draft_model is not None
    arguments = ["generate", tiny_gguf, "Hi", "-n", 20, "--temperature", 0]
    expected = run(*arguments, "--no-speculate", check=True).stdout
    assert run(*arguments, "--draft", tiny_gguf, "--speculate", check=True).stdout == expected


def test_what_cannot_draft_is_refused(tiny_gguf):
    draft = gg.load(tiny_gguf)
    draft.metadata = {"tokenizer.ggml.tokens": draft.metadata["tokenizer.ggml.tokens"][::-1]}
    with pytest.raises(gg.ArgumentError, match="vocabulary"):
        gg.load(tiny_gguf, draft=draft)
    with pytest.raises(gg.DTypeError, match="draft must be a language model"):
        gg.load(tiny_gguf, draft=3)
    with pytest.raises(gg.Error, match="speculate"):
        gg.load(tiny_gguf).generate("Hi", speculate="yes")


def test_a_draft_that_fails_fails_its_request_alone(pair, monkeypatch):
    def broken(chunks):
        raise gg.StateError("the draft broke")

    monkeypatch.setattr(pair.recipe.options.draft._engine, "run", broken)
    waiting = pair.stream(PROMPT, max_tokens=30, **GREEDY)
    next(waiting)
    assert len(pair.generate(PROMPT[:9], max_tokens=9, speculate=False, **GREEDY).tokens) == 9
    with pytest.raises(gg.StateError, match="the draft broke"):
        list(waiting)
