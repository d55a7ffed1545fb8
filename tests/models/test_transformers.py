"""Real language models, against transformers."""

import numpy as np
import pytest
from oracles import GPT2, GRANITE, PYTHIA, SMOLLM, hub_model, need, prose, their_logits
from support import AWKWARD_TEXTS, nmse, python

import ggml_cy as gg


@pytest.mark.parametrize("name", [GPT2, SMOLLM, PYTHIA])
def test_real_models(name):
    need("torch")
    transformers, model = need("transformers"), gg.load(hub_model(name), quantize="f32")
    # This class follows the model's tokenizer.json. In transformers 5, AutoTokenizer drops SmolLM2's split on digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    for text in [*AWKWARD_TEXTS, prose()[:30000]]:
        assert model.tokenizer.encode(text) == tokenizer.encode(text)
        assert model.tokenizer.decode(tokenizer.encode(text)) == tokenizer.decode(tokenizer.encode(text))
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": " Hi\n"}]
        assert model.chat_ids(messages) == tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )

    ids = tokenizer.encode(prose()[:1000])[:150]
    expected, full = their_logits(transformers.AutoModelForCausalLM.from_pretrained(name), ids), model.logits(ids)
    model.reset()
    stepped = np.stack([model.next_logits(ids[:length]) for length in range(130, 151)])
    print(name, "NMSE", nmse(full, expected), "cached", nmse(stepped, full[129:]))
    assert nmse(full, expected) < 1e-4
    assert nmse(stepped, full[129:]) < 1e-6


def test_the_readmes_command_and_then_offline():
    need("transformers")
    hub_model(SMOLLM)
    command = "-m", "ggml_cy", "generate", SMOLLM, "The capital of France is", "--max-tokens", 32, "--temperature", 0
    first = python(*command, check=True).stdout
    assert first.startswith(" Paris")
    assert python(*command, env={"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent"}, check=True).stdout == first


def test_granites_greedy_chat():
    torch, transformers, name = need("torch"), need("transformers"), hub_model(GRANITE)
    model, messages = gg.load(name, quantize="f32"), [{"role": "user", "content": "Why is the sky blue?"}]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    assert model.metadata["tokenizer.ggml.pre"] == "dbrx"
    assert all(model.tokenizer.encode(text) == tokenizer.encode(text) for text in [*AWKWARD_TEXTS, prose()[:9000]])
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name).float()
    expected = theirs.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0, len(ids) :]
    assert model.chat(messages, max_tokens=16, temperature=0).tokens == expected.tolist()


def test_pythias_greedy_text():
    torch, transformers, name = need("torch"), need("transformers"), hub_model(PYTHIA)
    model, theirs = gg.load(name, quantize="f32"), transformers.AutoModelForCausalLM.from_pretrained(name).float()
    for prompt in ("The capital of France is", "def fibonacci(n):"):
        ids = model.tokenizer.encode(prompt)
        expected = theirs.generate(torch.tensor([ids]), max_new_tokens=48, do_sample=False)[0, len(ids) :]
        assert model.generate(prompt, max_tokens=48, temperature=0).tokens == expected.tolist()


@pytest.mark.parametrize(("name", "is_lossy"), [(PYTHIA, True), (SMOLLM, False), (GPT2, False)])
def test_a_q8_0_cache_warns_where_it_changes_the_predictions(name, is_lossy, caplog):
    need("transformers")  # without the oracles, nothing is downloaded
    exact, rounded = (gg.load(hub_model(name), quantize="f32", kv_type=kv_type) for kv_type in ("f32", "q8_0"))
    ids = exact.tokenizer.encode(prose()[:1000])
    agreement = np.mean(exact.logits(ids).argmax(-1) == rounded.logits(ids).argmax(-1))
    assert (agreement < 0.9) == is_lossy == ('use kv_type="f16"' in caplog.text)
