import collections

import numpy as np
import pytest
from tiny_models import llama_logits

import ggml_cy as gg

GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


@pytest.fixture
def model(tiny_gguf):
    return gg.load(tiny_gguf, kv_type="f32")


def log_probabilities(ids):
    logits = llama_logits(ids)
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def test_logprobs_are_the_models_own(model):
    result = model.generate([5, 6], logprobs=3, max_tokens=8, seed=0, temperature=2, logit_bias={9: 3}, ignore_eos=True)
    expected = log_probabilities([5, 6, *result.tokens])[1:]
    assert [entry.token for entry in result.logprobs] == result.tokens
    for entry, row in zip(result.logprobs, expected, strict=False):
        assert entry.logprob == pytest.approx(row[entry.token], abs=1e-3)
        assert list(entry.top) == row.argsort()[::-1][:3].tolist()
        assert list(entry.top.values()) == pytest.approx(np.sort(row)[::-1][:3], abs=1e-3)
    deltas = model.stream([5, 6], logprobs=0, **GREEDY).deltas()
    assert [entry.top for delta in deltas for entry in delta.logprobs] == [{}] * 12


def test_score(model):
    texts = ["e", " the value of a name", "日本語" * 20, " the value of it"] * 3
    for prompt in ("Names refer to", [{"role": "user", "content": "Hello"}]):
        ids = model.tokenizer.encode(prompt) if isinstance(prompt, str) else model.chat_ids(prompt)
        scores = model.score(prompt, texts)
        assert scores[:4] == scores[8:]
        for text, score in zip(texts[:4], scores, strict=False):
            ending = model.tokenizer.encode(text, add_special=False)
            rows = log_probabilities(ids + ending)[len(ids) - 1 : -1]
            assert score == pytest.approx(rows[np.arange(len(ending)), ending].sum(), rel=1e-4)
    assert model.score("a", []) == []


def test_penalties_and_bias(model):
    ids, bias = [5, 6, 7], {11: 2.5, 12: -np.inf}
    result = model.generate(ids, presence_penalty=0.7, frequency_penalty=-0.9, logit_bias=bias, **GREEDY)
    for i, token in enumerate(result.tokens):
        logits = llama_logits(ids + result.tokens[:i])[-1]
        logits[list(bias)] += list(bias.values())
        for seen, count in collections.Counter(result.tokens[:i]).items():
            logits[seen] -= 0.7 - 0.9 * count
        assert token == logits.argmax()
    assert len(set(model.generate(ids, presence_penalty=1000, **GREEDY).tokens)) == 12


def test_processors_run_in_order(model):
    def count_on(tokens, logits):
        return np.where(np.arange(len(logits)) == tokens[-1] + 1, 0.0, -np.inf)

    processors = [count_on, lambda tokens, logits: np.roll(logits, 1)]
    assert model.generate([50], logits_processors=processors, max_tokens=3).tokens == [52, 54, 56]


def test_a_processors_error_is_for_its_own_request(model):
    broken, sound = model.stream("a", logits_processors=[lambda *_: 1 / 0]), model.stream("b", **GREEDY)
    model._scheduler.submit([broken._request])  # so that the other's steps run it
    assert "".join(sound) == model.generate("b", **GREEDY).text
    with pytest.raises(ZeroDivisionError):
        next(broken)
    for processor, message in [(lambda _, x: None, "must return"), (lambda _, x: x - np.inf, "no token")]:
        with pytest.raises(gg.Error, match=message):
            model.generate("a", logits_processors=[processor])
