"""A prompt that is too long is refused before most of it is tokenized."""

import pytest
import tokenizers
from tiny_models import write_llama

import ggml_cy as gg
from ggml_cy._base.errors import ContextOverflow
from ggml_cy.text.tokenizer import COUNTED_PIECE

MARKER = "<|a marker with a long name|>"


@pytest.fixture(scope="module")
def tokenizer():
    runs = ["a" * 2**i for i in range(1, 7)]
    tokens = [MARKER, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *runs]
    values = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "token_type": [3] + [1] * (len(tokens) - 1)}
    values |= {"merges": [f"{run} {run}" for run in ["a", *runs[:-1]]], "bos_token_id": 0, "add_bos_token": True}
    return gg.Tokenizer({f"tokenizer.ggml.{key}": value for key, value in values.items()})


@pytest.fixture
def n_read(monkeypatch):
    """The lengths of the texts that reach the tokenizers library."""
    lengths, original = [], gg.Tokenizer._ids

    def counting(self, text, parse_special):
        lengths.append(len(text))
        return original(self, text, parse_special)

    monkeypatch.setattr(gg.Tokenizer, "_ids", counting)
    return lengths


@pytest.mark.parametrize(("unit", "count"), [("", 0), ("b c", 9), (MARKER, 4000), ("a", 100_001), ("é🙂 ", 12_000)])
@pytest.mark.parametrize("is_special", [False, True])
def test_the_limit_is_exact(tokenizer, unit, count, is_special):
    text, options = "b" + unit * count, {"add_special": is_special, "parse_special": is_special}
    ids = tokenizer.encode(text, **options)
    assert tokenizer.encode_within(text, len(ids), **options) == ids
    with pytest.raises(ContextOverflow, match=f"has {len(ids)} tokens"):
        tokenizer.encode_within(text, len(ids) - 1, **options)


@pytest.mark.parametrize("unit", ["some words ", "b", " ", "中"])
def test_little_of_a_huge_text_is_read(tokenizer, unit, n_read):
    with pytest.raises(ContextOverflow, match="holds 20000"):
        tokenizer.encode_within(unit * (4_000_000 // len(unit)), 20_000)
    assert sum(n_read) == COUNTED_PIECE


def test_bad_input(tokenizer):
    with pytest.raises(gg.ArgumentError, match="not valid Unicode at character 40000"):
        tokenizer.encode_within("a" * 40_000 + "\ud800", 5000)
    with pytest.raises(gg.DTypeError, match="expected text"):
        tokenizer.encode_within(b"a", 5)
    with pytest.raises(gg.ArgumentError, match="limit"):
        tokenizer.encode_within("a", -1)


HUGE = "some words " * 100_000
CALLS = {
    "generate": lambda model: model.generate(["a", HUGE]),
    "stream": lambda model: model.stream(HUGE),
    "logits": lambda model: model.logits(HUGE),
    "next_logits": lambda model: model.next_logits(HUGE),
    "score": lambda model: model.score(HUGE, ["a"]),
    "score's text": lambda model: model.score("a", [HUGE]),
    "score's messages": lambda model: model.score([{"role": "user", "content": HUGE}], ["a"]),
    "chat": lambda model: model.chat([{"role": "user", "content": HUGE}]),
    "chat's markers": lambda model: model.chat([{"role": "user", "content": ("word " * 200 + "<|im_end|>") * 1000}]),
    "chat's prefill": lambda model: model.chat([{"role": "user", "content": "a"}], prefill=HUGE),
    "chat_ids": lambda model: model.chat_ids([{"role": "user", "content": "word " * 200}] * 1000),
}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """By its number of characters alone, the huge text might fit."""
    return gg.load(write_llama(tmp_path_factory.mktemp("models") / "roomy", context_length=8000), n_threads=1)


@pytest.mark.parametrize("call", CALLS)
def test_on_every_path(call, roomy, n_read):
    with pytest.raises(ContextOverflow, match="8000"):
        CALLS[call](roomy)
    assert 0 < sum(n_read) < 3 * COUNTED_PIECE
