"""Each family of language models, on small random weights, against transformers and llama.cpp."""

import json
import runpy

import numpy as np
import pytest
import tokenizers
from families import BEYOND_LLAMA_CPP, NEOX, SIBLINGS, VARIANTS, write_random
from oracles import llama_cpp_logits, need, prose, their_logits
from support import AWKWARD_TEXTS, EXAMPLES, nmse, normal, python
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.models import architectures

IDS = list(range(3, 200))


def has_experts(model):
    return any(key.endswith(".expert_count") for key in model.metadata)


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(variant, tmp_path):
    expected = their_logits(write_random(tmp_path, *VARIANTS[variant]), IDS)
    model = gg.load(tmp_path, quantize="f32", kv_type="f32")
    whole = model.logits(IDS)
    print(variant, "NMSE", nmse(whole, expected))
    assert nmse(whole, expected) < 1e-9

    model.reset()
    for length in [*range(60, 70), 150, 64, 9, 151]:  # token by token, past any window, and going back
        np.testing.assert_array_equal(model.next_logits(IDS[:length]), whole[length - 1])

    prompts, options = [IDS[:5], IDS[9:40], IDS[50:52]], {"max_tokens": 6, "temperature": 0, "ignore_eos": True}
    together = model.generate(prompts, **options)
    model.reset()
    assert together == [model.generate(prompt, **options) for prompt in prompts]
    # Rounding can tip a token to another expert, and gates on attention magnify it.
    limit = 0.1 if has_experts(model) else 0.03 if variant.startswith(("qwen3.5", "muse")) else 0.01
    assert nmse(gg.load(tmp_path, quantize="q8_0").logits(IDS), expected) < limit


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in BEYOND_LLAMA_CPP])
def test_llama_cpp_runs_the_file(variant, tmp_path):
    write_random(tmp_path, *VARIANTS[variant])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    error = nmse(llama_cpp_logits(path, IDS), gg.load(path, kv_type="f32").logits(IDS))
    print(variant, "NMSE", error)
    assert error < 1e-4


@pytest.mark.parametrize("kind", SIBLINGS)
def test_the_text_model_of_other_multimodal_checkpoints(kind, tmp_path):
    expected = their_logits(write_random(tmp_path, *SIBLINGS[kind]), IDS)
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), expected) < 1e-9


class Averaging(gg.models.Network):
    """It has no attention and no MLP. Each token's logits come from its embedding and the one before it."""

    name, renames = "averaging", {}

    @classmethod
    def import_checkpoint(cls, config, weights):
        return {}

    def layer_states(self):
        return [self.mixer().state]

    def mixer(self):
        def widened(x):
            return gg.concatenate([x * 0 + 1, x * 0 + 1, x], -1)

        return gg.nn.ShortConv(widened, lambda y: y, conv_weight=gg.asarray(np.full((self.width, 2), 0.5, np.float32)))

    def __call__(self, step, caches):
        return self.output(self.mixer()(gg.get_rows(self.embedding, step.tokens), step, caches[0], wanted_only=True))


@pytest.mark.parametrize("sizes", [{}, {"feed_forward_length": 0, "attention.head_count": 0}])
def test_a_network_with_no_attention_and_no_mlp(sizes, tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.setattr(architectures, "ARCHITECTURES", [Averaging])
    metadata = {key: value for key, value in gg.GGUF(tiny_gguf).typed_metadata().items() if key.startswith("tokenizer")}
    sizes = sizes | {"context_length": 64, "embedding_length": 32, "block_count": 1}
    metadata |= {"general.architecture": "averaging"} | {f"averaging.{key}": size for key, size in sizes.items()}
    table = normal(VOCAB, 32)
    gg.write_gguf(tmp_path / "model.gguf", {"token_embd.weight": table}, metadata)
    model, rows = gg.load(tmp_path / "model.gguf"), table[[5, 9, 7]]
    expected = (rows + np.vstack([np.zeros(32), rows[:-1]])) / 2 @ table.T
    assert nmse(model.logits([5, 9, 7]), expected) < 1e-9
    assert model.generate([5, 9, 7], max_tokens=3, temperature=0, ignore_eos=True).tokens[0] == expected[-1].argmax()

    monkeypatch.delattr(Averaging, "layer_states")
    with pytest.raises(gg.FormatError, match="must define layer_states"):
        gg.load(tmp_path / "model.gguf")


def test_the_example_of_a_new_architecture(tmp_path, monkeypatch):
    theirs, example = write_random(tmp_path, "phi", NEOX), EXAMPLES / "new_architecture.py"
    with pytest.raises(gg.UnsupportedError, match="unknown architecture 'phi'"):
        gg.load(tmp_path)
    assert python(example, tmp_path, check=True).stdout.strip()
    monkeypatch.setattr(architectures, "ARCHITECTURES", [])
    runpy.run_path(str(example))
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), their_logits(theirs, IDS)) < 1e-9


def test_dollys_prompt_format(tmp_path):
    write_random(tmp_path, *VARIANTS["parallel neox"])
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_special_tokens(["### End", "### Instruction:", "### Response:\n"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    model = gg.load(tmp_path)
    prompt = (
        "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n"
        "### Instruction:\nName a bird.\n\n### Response:\n"
    )
    assert model.chat_ids([{"role": "user", "content": "Name a bird."}]) == tokenizer.encode(prompt).ids
    assert tokenizer.token_to_id("### End") in model.tokenizer.end_ids


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize("options", [{}, {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}])
def test_a_checkpoint_with_only_a_sentencepiece_model_as_replit_has(kind, options, tmp_path):
    sentencepiece = need("sentencepiece")
    write_random(tmp_path, *VARIANTS["mpt"])
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", "add_bos_token": False}))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(prose()[:30000].splitlines()),
        model_prefix=str(tmp_path / "spiece"),
        model_type=kind,
        vocab_size=VOCAB - 3,
        byte_fallback=True,
        minloglevel=2,
        **options,
    )
    ours, theirs = gg.load(tmp_path).tokenizer, sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    for text in [*AWKWARD_TEXTS, prose()[40000:43000]]:
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(theirs.encode(text)) == theirs.decode(theirs.encode(text))
