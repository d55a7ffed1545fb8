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
        ({"rope_parameters": {"rope_type": "spiral"}}, "spiral"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"attention_bias": True}, r"no tensor blk\.0\.attn_\w+\.bias"),
        ({"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ({"tie_word_embeddings": False}, "no output matrix"),
    ],
)
def test_refusals(changed, settings, message):
    with pytest.raises(gg.Error, match=message):
        gg.load(changed(settings))


def test_a_bias_that_transformers_would_ignore(changed):
    biases = {f"model.layers.{i}.mlp.down_proj.bias": normal(WIDTH) for i in range(2)}
    with pytest.raises(gg.FormatError, match="gives that layer no bias"):
        gg.load(changed(weights=biases))


@pytest.mark.parametrize(
    "changes",
    [
        {"llama.expert_count": 8},
        {"llama.logit_scale": 0.5},
        {"prism.hadamard.version": 1},
        {"llama.attention.value_scale": 0.5},
        {"llama.attention.spin": 2},
        {"llama.rope.spin": 2},
        {"llama.num_loops": 2},
    ],
)
def test_keys_of_a_file_that_are_refused(tiny_gguf, tmp_path, changes):
    with pytest.raises(gg.UnsupportedError, match=next(iter(changes))):
        gg.load(with_metadata(tiny_gguf, tmp_path, changes))


def test_an_unknown_key_is_reported_unless_it_is_off(tiny_gguf, tmp_path, caplog):
    gg.load(with_metadata(tiny_gguf, tmp_path, {"llama.spin": 2, "llama.expert_count": 0, "llama.vocab_size": VOCAB}))
    assert [record.getMessage().split(" has ")[1] for record in caplog.records] == [
        "the setting llama.spin, which this architecture does not use"
    ]


def test_yarn_extends_the_context(changed):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 700}
    folder = changed({"rope_scaling": yarn})
    model, ids = gg.load(folder, quantize="f32", kv_type="f32"), IDS * 10
    assert model.context_length == 2800
    expected = their_logits(need("transformers").AutoModelForCausalLM.from_pretrained(folder), ids)
    assert nmse(model.logits(ids), expected) < 1e-8


@pytest.mark.parametrize(("setting", "value"), [("attention_factor", 1.4), ("attn_factor", 0.878)])
def test_llama_cpps_converter_puts_two_settings_of_yarn_under_one_key(setting, value, changed, tiny_gguf, tmp_path):
    folder = changed({"rope_scaling": {"rope_type": "yarn", "factor": 4.0, setting: value}})
    expected = their_logits(need("transformers").AutoModelForCausalLM.from_pretrained(folder), IDS)
    scaling = {"type": "yarn", "factor": 4.0, "yarn_attn_factor": value}
    path = with_metadata(tiny_gguf, tmp_path, {f"llama.rope.scaling.{key}": one for key, one in scaling.items()})
    assert nmse(gg.load(path, kv_type="f32").logits(IDS), expected) < 1e-9


def test_a_sentence_model_is_not_taken_for_a_language_model(changed):
    folder = changed()
    module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    (folder / "modules.json").write_text(json.dumps([module]))
    with pytest.raises(gg.UnsupportedError, match=r"modules\.json"):
        gg.load(folder)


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
