"""Each family of language models, on small random weights, against transformers and llama.cpp."""

import json
import runpy

import numpy as np
import pytest
import tokenizers
from oracles import need, program, prose, their_logits, their_perplexity
from support import AWKWARD_TEXTS, EXAMPLES, nmse, our_perplexity, python
from tiny_models import VOCAB, write_tokenizer

import ggml_cy as gg
from ggml_cy.models import architectures

SIZES = {"hidden_size": 96, "num_attention_heads": 6, "num_hidden_layers": 2, "max_position_embeddings": 256}
NEOX = SIZES | {"intermediate_size": 160}
LLAMA = NEOX | {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 64, "rope_theta": 1000.0}
MPT = {"d_model": 96, "n_layers": 2, "max_seq_len": 256}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.3, "logits_scaling": 2.0}
GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 64}
GRANITE_4 |= {"position_embedding_type": "rope", "mamba_n_heads": 8}
GEMMA = LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20}
ODD_GEMMA = {"layer_types": ["full_attention", "sliding_attention"], "query_pre_attn_scalar": 9}
GEMMA_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
}
OLMO_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1000.0},
    "full_attention": {"rope_type": "yarn", "factor": 8.0, "attention_factor": 1.2079441541679836} | TRAINED,
}
BEYOND_LLAMA_CPP = ("gptj", "mistral with a window", "gemma 3 with its own pattern and scale")
VARIANTS = {
    "llama with biases": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama 3": ("llama", LLAMA | {"rope_parameters": LLAMA3 | TRAINED}),
    "yarn": ("llama", LLAMA | {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | TRAINED}),
    "linear": ("llama", LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}}),
    "qwen2": ("qwen2", LLAMA | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 32}),
    "mistral": ("mistral", LLAMA | {"sliding_window": None}),
    "mistral with a window": ("mistral", LLAMA | {"sliding_window": 20}),
    "smollm3": ("smollm3", LLAMA | {"num_hidden_layers": 5, "pad_token_id": 0}),
    "granite": ("granite", LLAMA | GRANITE),
    "granite 4": ("granitemoehybrid", LLAMA | GRANITE | GRANITE_4),
    "gemma 2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma 3": ("gemma3_text", GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA_ROPE}),
    "gemma 3 with its own pattern and scale": ("gemma3_text", GEMMA | ODD_GEMMA),
    "olmo 2": ("olmo2", LLAMA),
    "olmo 3": ("olmo3", LLAMA | {"num_hidden_layers": 5, "sliding_window": 20, "rope_parameters": OLMO_ROPE}),
    "glm 4": ("glm4", LLAMA | {"head_dim": 32, "pad_token_id": 0}),
    "gptj": ("gptj", SIZES | {"rotary_dim": 6}),
    "parallel neox": ("gpt_neox", NEOX),
    "serial neox": ("gpt_neox", NEOX | {"use_parallel_residual": False, "rotary_pct": 1.0, "rotary_emb_base": 500}),
    "mpt": ("mpt", MPT | {"n_heads": 4}),
    "mpt with 6 heads and a clamp": ("mpt", MPT | {"n_heads": 6, "attn_config": {"clip_qkv": 1.5}}),
    "starcoder": ("gpt_bigcode", SIZES),
    "starcoder with all heads": ("gpt_bigcode", SIZES | {"multi_query": False}),
}
IDS = list(range(3, 200))


def write_random(folder, kind, options):
    torch, transformers = need("torch"), need("transformers")
    config = transformers.AutoConfig.for_model(kind, vocab_size=VOCAB, bos_token_id=1, eos_token_id=2, **options)
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        parameter.data = (torch.randn_like(parameter) * 0.25).bfloat16()
    theirs.save_pretrained(folder, max_shard_size="100KB")
    write_tokenizer(folder)
    return theirs


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits(variant, tmp_path):
    expected = their_logits(write_random(tmp_path, *VARIANTS[variant]), IDS)
    model = gg.load(tmp_path, quantize="f32", kv_type="f32")
    print(variant, "NMSE", nmse(model.logits(IDS), expected))
    assert nmse(model.logits(IDS), expected) < 1e-9
    model.reset()
    assert nmse(np.stack([model.next_logits(IDS[:n]) for n in range(60, 70)]), expected[59:69]) < 1e-9
    prompts, options = [IDS[:5], IDS[9:40], IDS[50:52]], {"max_tokens": 6, "temperature": 0, "ignore_eos": True}
    assert model.generate(prompts, **options) == [model.generate(prompt, **options) for prompt in prompts]
    assert nmse(gg.load(tmp_path, quantize="q8_0").logits(IDS), expected) < 0.01


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in BEYOND_LLAMA_CPP])
def test_llama_cpp_runs_the_file(variant, tmp_path):
    program("llama-perplexity")
    write_random(tmp_path, *VARIANTS[variant])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    text = prose()[:2000]
    assert our_perplexity(path, text) == pytest.approx(their_perplexity(path, text, tmp_path), rel=0.002)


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
