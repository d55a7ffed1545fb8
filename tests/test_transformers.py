"""Real and randomly initialised models, against transformers."""

import numpy as np
import pytest
from oracles import GPT2, SMOLLM, need, prose
from support import AWKWARD_TEXTS, nmse, python
from tiny_models import VOCAB, write_tokenizer

import ggml_cy as gg


def their_logits(model, ids):
    torch = need("torch")
    with torch.no_grad():
        return model.float().eval()(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("name", [GPT2, SMOLLM])
def test_real_models(name):
    need("torch")
    transformers, model = need("transformers"), gg.load(name, quantize="f32")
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
    command = "-m", "ggml_cy", "generate", SMOLLM, "The capital of France is", "--max-tokens", 32, "--temperature", 0
    first = python(*command, check=True).stdout
    assert first.startswith(" Paris")
    assert python(*command, env={"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent"}, check=True).stdout == first


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 64, "rope_theta": 1000.0}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
        ("llama", {"rope_parameters": LLAMA3 | TRAINED}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | TRAINED}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}}),
        ("qwen2", {"tie_word_embeddings": True}),
    ],
)
def test_variants(kind, options, tmp_path):
    torch, transformers = need("torch"), need("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCAB, num_hidden_layers=2, max_position_embeddings=256, **sizes, **options
    )
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        parameter.data = (torch.randn_like(parameter) * 0.3).bfloat16()
    theirs.save_pretrained(tmp_path, max_shard_size="50KB")
    write_tokenizer(tmp_path)
    ids = list(range(3, 200))
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(ids), their_logits(theirs, ids)) < 1e-9
