"""Each family of language models, on small random weights, against transformers and llama.cpp."""

import importlib
import json
import runpy

import numpy as np
import plain_phi
import pytest
import tokenizers
from encoders import ENCODERS, write_encoder
from families import BEYOND_LLAMA_CPP, NEOX, SIBLINGS, VARIANTS, hidden_from, write_random
from oracles import llama_cpp_logits, need, prose, their_logits
from support import AWKWARD_TEXTS, EXAMPLES, nmse, normal, python
from tiny_models import VOCAB, write_lora

import ggml_cy as gg
from ggml_cy.formats.checkpoint import read_weights
from ggml_cy.models import Settings, Weights, architectures
from ggml_cy.models.architectures.embedders import encoder_named
from ggml_cy.models.weights import placeholders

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


def test_a_network_of_plain_classes_runs_and_takes_an_adapter(tmp_path, monkeypatch):
    torch, theirs = need("torch"), write_random(tmp_path, "phi", NEOX).float()
    monkeypatch.setattr(architectures, "ARCHITECTURES", [plain_phi.Phi])
    shapes = {"blk.1.ffn_up.weight.lora_a": (2, 96), "blk.1.ffn_up.weight.lora_b": (160, 2)}
    factors = {name: normal(*shape) / 8 for name, shape in shapes.items()}
    keys = {"general.architecture": "phi2", "general.type": "adapter", "adapter.type": "lora"}
    gg.write_gguf(adapter := tmp_path / "lora.gguf", factors, keys)

    model = gg.load(tmp_path, quantize="f32", kv_type="f32", adapter=adapter)
    assert nmse(model.logits(IDS, adapter=False), their_logits(theirs, IDS)) < 1e-9
    down, up = factors.values()
    theirs.model.layers[1].mlp.fc1.weight.data += torch.tensor(up @ down)
    assert nmse(model.logits(IDS), their_logits(theirs, IDS)) < 1e-9


def test_an_adapter_of_a_layer_inside_a_closure_is_refused(tiny_gguf, tmp_path, monkeypatch):
    class Hiding(architectures.Llama):
        def build(self, parts):
            decoder = super().build(parts)
            self.kept = q = decoder.modules()["blocks.0.mixer.projections.0"]  # in the tree, but not used from there
            return decoder.replaced({"blocks.0.mixer.projections.0": lambda x: q(x)})

    monkeypatch.setattr(architectures, "ARCHITECTURES", [Hiding])
    with pytest.raises(gg.UnsupportedError, match=r"adapts blk\.0\.attn_q\.weight, .* among its modules"):
        gg.load(tiny_gguf, adapter=write_lora(tmp_path / "lora.gguf"))


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_encoder_lists_every_tensor(kind, tmp_path):
    write_encoder(tmp_path, kind)
    encoder, config = encoder_named(kind), Settings.read(tmp_path / "config.json")
    _, settings, weights = encoder.convert(config, read_weights(tmp_path))
    tensors = {name: tensor for name, tensor in placeholders(weights).items() if not name.startswith("cls.")}
    assert not hidden_from(encoder(Settings(settings, kind), Weights(tensors, kind)), tensors)


# A pickled model names the class that ran its file, as the releases had it.
PICKLED_CLASSES = {
    "deepseek": "DeepSeek2 DeepSeek3 GLM4MoELite",
    "gemma": "Gemma2 Gemma3",
    "gemma4": "Gemma4 Gemma4Unified",
    "glm4": "GLM4 GLM4MoE",
    "gpt2": "GPT2",
    "gpt_oss": "GPTOSS",
    "gptj": "GPTJ",
    "gptneox": "GPTNeoX",
    "granite": "Granite GraniteMoE GraniteMoEShared GraniteHybrid",
    "lfm2": "LFM2 LFM2MoE",
    "llama": "Llama Qwen2 Qwen2VL Qwen25VL",
    "mistral": "Mistral Ministral Mixtral Mistral3",
    "mpt": "MPT",
    "muse": "MuseGlimmer",
    "olmo2": "OLMo2 OLMo3",
    "phi3": "Phi3",
    "qwen3": "Qwen3 Qwen3VL Qwen3VLFile Qwen3MoE Qwen3VLMoE Qwen2MoE",
    "qwen35": "Qwen35 Qwen35MoE Qwen3Next",
    "smollm3": "SmolLM3",
    "starcoder": "StarCoder",
}


def test_the_classes_that_pickles_name_are_there():
    for file, names in PICKLED_CLASSES.items():
        module = importlib.import_module(f"{architectures.__name__}.{file}")
        assert all(getattr(module, name) in architectures.ARCHITECTURES for name in names.split())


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
