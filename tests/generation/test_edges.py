"""Control tokens, the start of a text, and overflow, on a model whose every next token is known."""

import numpy as np
import pytest

import ggml_cy as gg

TOKENS = ["<unk>", "<s>", "</s>", "▁a", "<|next|>", "▁b", "▁", "a"]
UNKNOWN, BOS, EOS, A, NEXT, B = range(6)
FOLLOWS = {BOS: A, A: NEXT, NEXT: B, B: A}


def write_parrot(path, value_gain=0.0, changes=None):
    """A Llama with a SentencePiece vocabulary, whose layer adds nothing."""
    names = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    weights = {f"blk.0.{name}": np.zeros((32, 32), "f") for name in names}
    weights |= {name: np.ones(32, "f") for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    weights |= {"token_embd": np.eye(len(TOKENS), 32, dtype="f"), "output": np.zeros((len(TOKENS), 32), "f")}
    weights["output"][list(FOLLOWS.values()), list(FOLLOWS)] = 1
    weights["blk.0.attn_v"] += value_gain
    sizes = {"context_length": 64, "embedding_length": 32, "feed_forward_length": 32, "block_count": 1}
    sizes |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}
    metadata = {"general.architecture": "llama", **{f"llama.{key}": value for key, value in sizes.items()}}
    metadata |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": TOKENS}
    metadata |= {"tokenizer.ggml.token_type": [2, 3, 3, 1, 3, 1, 1, 1]}
    gg.write_gguf(path, {f"{name}.weight": values for name, values in weights.items()}, metadata | (changes or {}))
    return path


@pytest.fixture
def parrot(tmp_path):
    return gg.load(write_parrot(tmp_path / "parrot.gguf"))


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        (None, " a b a b", "length"),
        ("<|next|>", " a", "stop"),
        ("a<|next|> b", " ", "stop"),
        ("<|next|> a", " a b a b", "length"),
        (["</s>", "b a"], " a ", "stop"),
        ("next", " a b a b", "length"),
    ],
)
def test_a_stop_string_may_name_a_control_token(parrot, stop, text, reason):
    result = parrot.generate([B], max_tokens=6, temperature=0, stop=stop)
    assert (result.text, result.finish_reason) == (text, reason)
    assert "".join(parrot.stream([B], max_tokens=6, temperature=0, stop=stop)) == text


def test_a_prompt_that_starts_with_bos_gets_no_second(parrot):
    assert [parrot.generate(prompt, max_tokens=1).n_prompt_tokens for prompt in ("a", "<s>a", "<s>", "")] == [
        2,
        2,
        1,
        1,
    ]
    np.testing.assert_array_equal(parrot.logits("<s>a"), parrot.logits([BOS, A]))


@pytest.mark.parametrize("prompt", ["", "<s>", [BOS]])
def test_a_text_from_nothing_starts_without_a_space(parrot, prompt):
    assert parrot.generate(prompt, max_tokens=3, temperature=0).text == "a b"
    assert "".join(parrot.stream(prompt, max_tokens=3, temperature=0)) == "a b"


def test_an_end_token_stops_whatever_its_type(tmp_path):
    tokens = [token.replace("<|next|>", "<|im_end|>") for token in TOKENS]
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 1, 1]}
    result = gg.load(write_parrot(tmp_path / "parrot.gguf", changes=changes)).generate([B], temperature=0)
    assert (result.text, result.finish_reason) == (" a", "eos")


@pytest.mark.parametrize("text", ["", " \n"])
def test_a_bos_token_alone_is_no_calibration_text(parrot, text):
    with pytest.raises(gg.ArgumentError, match="empty"):
        parrot.importance(text)


def test_an_overflow_of_the_cache_names_the_remedy(tmp_path):
    path = write_parrot(tmp_path / "parrot.gguf", value_gain=1e5)
    model = gg.load(path)
    for call in (
        model.logits,
        model.next_logits,
        model.generate,
        model.importance,
        lambda ids: list(model.stream(ids)),
    ):
        with pytest.raises(gg.StateError, match='kv_type="f32"'):
            call([BOS, A])
    assert gg.load(path, kv_type="f32").logits([BOS, A]).argmax(-1).tolist() == [A, NEXT]
