import pickle
import shutil

import numpy as np
import pytest
from families import SIBLINGS, VARIANTS, write_random
from oracles import need, their_logits
from support import nmse
from tiny_models import WIDTH, write_lora

import ggml_cy as gg

IDS = list(range(3, 60))
SAMPLE = {"max_tokens": 20, "seed": 1, "ignore_eos": True}
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
# One of each way in which checkpoints name or order their weights.
TARGETS = dict.fromkeys(
    [
        "llama 3",
        "granite 4",
        "qwen3",
        "gemma 3",
        "phi 3",
        "granite hybrid",
        "lfm2",
        "glm 4",
        "qwen3.5",
        "gptj",
        "parallel neox",
    ],
    "all-linear",
)
TARGETS |= dict.fromkeys(["mpt", "starcoder with all heads", "olmo 2", "gemma 4", "smollm3"], "all-linear")
TARGETS |= dict.fromkeys(
    ["mixtral", "gpt-oss", "muse glimmer", "gemma 3 with vision", "smolvlm", "qwen2_5_vl"], ATTENTION
)
TARGETS |= {"qwen3-next": ["in_proj_qkvz", "in_proj_ba", "out_proj"], "deepseek v3": ["q_b_proj", "o_proj"]}


def with_peft(base, folder, targets, **options):
    peft = need("peft")
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "init_lora_weights": False} | options, target_modules=targets)
    adapted = peft.get_peft_model(base.float(), config)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("variant", TARGETS)
def test_logits_match_peft(variant, tmp_path):
    base = write_random(tmp_path / "base", *(VARIANTS | SIBLINGS)[variant])
    plain = their_logits(base, IDS)
    expected = their_logits(with_peft(base, tmp_path / "lora", TARGETS[variant]), IDS)
    model = gg.load(tmp_path / "base", quantize="f32", kv_type="f32", adapter=tmp_path / "lora")
    assert nmse(model.logits(IDS), expected) < 1e-8 < 1e-4 < nmse(plain, expected)
    assert nmse(model.logits(IDS, adapter=False), plain) < 1e-9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_tied", [False, True])
def test_embeddings_and_scales_in_a_folder_with_its_base(tmp_path, is_tied):
    kind, options = VARIANTS["llama 3"]
    base = write_random(tmp_path, kind, options | {"tie_word_embeddings": is_tied})
    scales = {"use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"layers.1.self_attn.q_proj": 20}}
    expected = their_logits(with_peft(base, tmp_path, [*ATTENTION, "embed_tokens", "lm_head"], **scales), IDS)
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), expected) < 1e-8
    assert nmse(gg.load(tmp_path, quantize="q8_0").logits(IDS), expected) < 0.05
    gg.convert(tmp_path, tmp_path / "merged.gguf", quantize="f32")
    assert nmse(gg.load(tmp_path / "merged.gguf", kv_type="f32").logits(IDS), expected) < 1e-8


def test_a_gguf_adapter_matches_llama_cpp(tiny_gguf, tmp_path):
    lora = write_lora(tmp_path / "lora.gguf", changes={f"token_embd.weight.lora_{half}": None for half in "ab"})
    options = {"logits_all": True, "type_k": 0, "type_v": 0, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    theirs = need("llama_cpp").Llama(str(tiny_gguf), n_ctx=256, lora_path=str(lora), **options)
    theirs.eval(IDS)
    model = gg.load(tiny_gguf, kv_type="f32", adapter=lora)
    assert (
        nmse(model.logits(IDS), theirs.scores[: len(IDS)])
        < 1e-6
        < nmse(model.logits(IDS, adapter=False), model.logits(IDS))
    )


@pytest.mark.parametrize("cache_tokens", [None, 128])
def test_requests_with_different_adapters_run_together(tiny_gguf, tmp_path, cache_tokens):
    paths = {name: write_lora(tmp_path / f"{name}.gguf", seed) for seed, name in [(0, "a"), (9, "b")]}
    model = gg.load(tiny_gguf, adapter=paths, context_length=128, cache_tokens=cache_tokens)
    expected = {
        name: gg.load(tiny_gguf, adapter=paths.get(name)).generate(IDS, **SAMPLE).text for name in (None, *paths)
    }
    assert model.adapters == ("a", "b") and len(set(expected.values())) == 3
    streams = [(name, model.stream(IDS, adapter=name, **SAMPLE)) for name in [*expected] * 2]
    for _, stream in streams:
        model._scheduler.submit([stream._request])
    assert all("".join(stream) == expected[name] for name, stream in reversed(streams))
    with pytest.raises(gg.ArgumentError, match="a, b"):
        model.generate("Hi", adapter="c")


def test_a_pickle_keeps_its_adapter(tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = gg.load(shutil.copy(tiny_gguf, "model.gguf"), adapter=write_lora("lora.gguf"))
    monkeypatch.chdir("..")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).logits(IDS), model.logits(IDS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"general.architecture": "gemma3"}, "adapter for 'gemma3'"),
        ({"general.type": "model"}, "not an adapter"),
        ({"changes": {"blk.0.attn_q.weight.lora_b": None}}, "only one"),
        ({"changes": {"blk.0.attn_q.weight.lora_b": (WIDTH, 4)}}, "do not fit"),
        ({"changes": {"blk.7.attn_q.weight.lora_a": (1, 1), "blk.7.attn_q.weight.lora_b": (1, 1)}}, "no such matrix"),
        ({"changes": {"output_norm.weight": (WIDTH,)}}, "no LoRA factor"),
    ],
)
def test_an_adapter_that_does_not_fit(tiny_gguf, tmp_path, options, message):
    with pytest.raises(gg.Error, match=message):
        gg.load(tiny_gguf, adapter=write_lora(tmp_path / "lora.gguf", **options))


def test_a_vision_model_takes_an_adapter_of_its_text_model(tiny_gguf, tmp_path):
    with gg.GGUF(tiny_gguf) as file:
        for name in "qwen2", "qwen2vl":
            metadata = {key.replace("llama.", f"{name}."): value for key, value in file.typed_metadata().items()}
            biases = {
                weight.replace("weight", "bias"): np.ones(len(tensor), np.float32)
                for weight, tensor in file.tensors.items()
                if weight.endswith(("attn_q.weight", "attn_k.weight", "attn_v.weight"))
            }
            gg.write_gguf(tmp_path / name, dict(file.tensors) | biases, metadata | {"general.architecture": name})
    lora = write_lora(tmp_path / "lora.gguf", **{"general.architecture": "qwen2"})
    text, vision = (gg.load(tmp_path / name, adapter=lora).logits(IDS) for name in ("qwen2", "qwen2vl"))
    np.testing.assert_array_equal(vision, text)
