"""A setting or tensor that would change the result is obeyed, or refused by name."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from oracles import need, prose, their_logits
from support import nmse, normal
from tiny_models import VOCAB, WIDTH, llama_weights

import ggml_cy as gg

IDS = list(range(5, 90))


@pytest.fixture
def changed(checkpoint, tmp_path):
    def change(settings=None, weights=None):
        folder = shutil.copytree(checkpoint, tmp_path / "changed", dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text()) | {"vocab_size": VOCAB}
        (folder / "config.json").write_text(json.dumps(config | (settings or {})))
        safetensors.numpy.save_file(llama_weights() | (weights or {}), folder / "model.safetensors", {"format": "pt"})
        return folder

    return change


def with_metadata(path, folder, changes):
    file = gg.GGUF(path)
    gg.write_gguf(folder / "changed.gguf", file.tensors, {**file.metadata, **changes})
    return folder / "changed.gguf"


def test_the_older_key_for_linear_scaling(tiny_gguf, changed, tmp_path):
    expected = gg.load(changed({"rope_scaling": {"type": "linear", "factor": 4}}), quantize="f32").logits(IDS)
    older = gg.load(with_metadata(tiny_gguf, tmp_path, {"llama.rope.scale_linear": 4.0}))
    np.testing.assert_array_equal(older.logits(IDS), expected)
    assert nmse(gg.load(tiny_gguf).logits(IDS), expected) > 1e-3


def test_attention_that_is_not_causal(tiny_gguf, tmp_path):
    with pytest.raises(gg.UnsupportedError, match=r"attention\.causal"):
        gg.load(with_metadata(tiny_gguf, tmp_path, {"llama.attention.causal": False}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"rope_parameters": {"rope_type": "default"}, "rope_scaling": {"rope_type": "linear", "factor": 2}},
            "disagree",
        ),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2, "truncate": False}}, "truncate"),
        ({"tie_word_embeddings": False}, "no output matrix"),
    ],
)
def test_refusals(changed, settings, message):
    with pytest.raises(gg.Error, match=message):
        gg.load(changed(settings))


def test_a_tied_model_keeps_an_output_matrix_only_if_it_differs(changed):
    copied = gg.load(changed(weights={"lm_head.weight": llama_weights()["model.embed_tokens.weight"]}))
    assert "output.weight" not in gg.GGUF(copied.path).tensors
    folder = changed(weights={"lm_head.weight": normal(VOCAB, WIDTH)})
    expected = their_logits(need("transformers").AutoModelForCausalLM.from_pretrained(folder), IDS)
    assert nmse(gg.load(folder, quantize="f32", kv_type="f32").logits(IDS), expected) < 1e-9


def test_a_control_token_past_the_embedding_is_left_out(changed):
    folder = changed()
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<marker{i}>" for i in range(6)])
    tokenizer.save(str(folder / "tokenizer.json"))
    special = gg.load(folder).tokenizer.special_tokens
    assert special["<marker4>"] == VOCAB - 1 and "<marker5>" not in special


@pytest.mark.parametrize("is_described", [False, True])
def test_tokens_added_to_a_sentencepiece_model(changed, is_described):
    folder = changed()
    (folder / "tokenizer.json").unlink()
    with (folder / "tokenizer.model").open("wb") as file:
        need("sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=iter(prose()[:20000].splitlines()), model_writer=file, vocab_size=300, model_type="bpe"
        )
    if is_described:
        added = {"300": {"content": "<|turn|>", "special": True}, "301": {"content": "[note]", "special": False}}
        options = {"added_tokens_decoder": added}
    else:
        (folder / "added_tokens.json").write_text(json.dumps({"<|turn|>": 300, "[note]": 301}))
        options = {"additional_special_tokens": ["<|turn|>"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    tokenizer = gg.load(folder).tokenizer
    assert tokenizer.encode("<|turn|>[note]", add_special=False) == [300, 301]
    assert tokenizer.decode([300, 301], skip_special=True) == "[note]"
