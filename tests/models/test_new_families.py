"""Nemotron-H, LFM3 and Qwen4-Exp beyond the tables of `families`: options, selection, and llama.cpp's files."""

import json
import logging

import numpy as np
import pytest
from families import GROUPED, LFM_3, NEMOTRON, NEMOTRON_MOE, QWEN_4, QWEN_TOWER, VARIANTS, YARN, write_random
from oracles import llama_cpp_logits, need, their_logits
from support import nmse
from tiny_models import VOCAB

import ggml_cy as gg

EXACT = {"quantize": "f32", "kv_type": "f32"}
# Token 2 ends a text, and no n-gram reaches back beyond it.
IDS = [5, 2, *range(3, 40), 2, 7, 2, 2, *range(50, 110)]

LFM_ROPE = {"sliding_attention": {"rope_type": "default", "rope_theta": 300.0}, "full_attention": YARN}
LFM_PLAIN = {"use_sandwich_norm": False, "use_attention_gate": False, "tie_word_embeddings": False}
ODD_LAYERS = {"layers_block_type": ["moe", "linear_attention", "mlp", "moe", "full_attention"]}
ODD_LAYERS |= {"use_cache": False}  # transformers' cache fails unless the first layer has a state
QWEN_ODD = {"ngram_size": 4, "heads_per_ngram": 3, "ple_embed_dim": 45, "ple_conv_kernel_size": 2, "hc_count": 3}
QWEN_ODD |= {"indexer_compress_ratio": 8, "indexer_budget": 24, "output_gate_type": None, "norm_topk_prob": False}
QWEN_ODD |= {"layer_types": ["indexed_attention", "linear_attention"], "ple_layer_ids": [2], "attention_bias": True}
OPTIONS = {
    "nemotron with odd layers, biases and groups": (
        "nemotron_h",
        NEMOTRON_MOE | ODD_LAYERS | GROUPED | {"mlp_bias": True, "use_bias": True, "use_conv_bias": False},
    ),
    "nemotron with biased latents": (
        "nemotron_h",
        NEMOTRON_MOE | {"mlp_bias": True, "moe_latent_size": 32, "norm_topk_prob": False, "layer_norm_epsilon": 0.1},
    ),
    "lfm3 with biases, yarn and no gates": (
        "lfm3",
        LFM_3 | LFM_PLAIN | {"attention_bias": True, "conv_bias": True, "rope_parameters": LFM_ROPE},
    ),
    "qwen4-exp with odd sizes": ("qwen4_exp_text", QWEN_4 | QWEN_ODD),
    "qwen4-exp with vision and no n-grams": (
        "qwen4_exp",
        {"text_config": QWEN_4 | {"ple_layer_ids": []}, "vision_config": QWEN_TOWER},
    ),
}


def edit_config(folder, **changes):
    """None removes a key."""
    values = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in values.items() if value is not None}))


@pytest.mark.parametrize("name", OPTIONS)
def test_options(name, tmp_path):
    expected = their_logits(write_random(tmp_path, *OPTIONS[name]), IDS)
    model = gg.load(tmp_path, **EXACT)
    whole = model.logits(IDS)
    assert nmse(whole, expected) < 1e-9
    model.reset()
    for length in [1, 2, 3, 4, *range(38, 45), 100]:
        np.testing.assert_array_equal(model.next_logits(IDS[:length]), whole[length - 1])


def test_nemotrons_published_config_and_draft_layers(tmp_path):
    safetensors = need("safetensors.numpy")
    expected = their_logits(write_random(tmp_path, "nemotron_h", NEMOTRON), IDS)
    older = {"hybrid_override_pattern": "M-M*-", "layers_block_type": None, "mamba_n_groups": 2, "n_groups": None}
    edit_config(tmp_path, **older, num_nextn_predict_layers=1, time_step_limit=[0.0, float("inf")])
    safetensors.save_file({"mtp.layers.0.eh_proj.weight": np.ones((96, 192), np.float32)}, tmp_path / "mtp.safetensors")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    index["weight_map"]["mtp.layers.0.eh_proj.weight"] = "mtp.safetensors"
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert nmse(gg.load(tmp_path, **EXACT).logits(IDS), expected) < 1e-9


REFUSED = {
    "nemotron 3": {
        "mlp_hidden_act": "silu",
        "mamba_hidden_act": "gelu",
        "time_step_limit": [0.1, 0.5],
        "mamba_dt_limit": [0.1, 0.5],
        "sliding_window": 10,
        "layers_block_type": ["linear_attention", "conv"],
    },
    "lfm3": {"use_sandwich_norm": False, "use_attention_gate": False, "rope_scaling": {"rope_type": "linear"}},
    "qwen4-exp": {
        "ple_layer_ids": [1, 2],
        "indexer_compress_ratio": 3,
        "indexer_kv_heads": 2,
        "indexer_budget": 18,
        "output_gate_type": "gelu",
        "eos_token_id": None,
    },
}


@pytest.mark.parametrize("variant", REFUSED)
def test_settings_that_are_refused_by_name(variant, tmp_path):
    write_random(tmp_path, *VARIANTS[variant])
    original = (tmp_path / "config.json").read_text()
    for key, value in REFUSED[variant].items():
        (tmp_path / "config.json").write_text(original)
        edit_config(tmp_path, **{key: value})
        with pytest.raises(gg.Error, match=key):
            gg.convert(tmp_path, tmp_path / "model.gguf")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """A file in F32, and transformers' model."""
    folder = tmp_path_factory.mktemp("qwen4exp")
    theirs = write_random(folder, "qwen4_exp_text", QWEN_4 | {"max_position_embeddings": 1024})
    gg.convert(folder, folder / "model.gguf", quantize="f32")
    return folder / "model.gguf", theirs


def random_ids(length):
    return np.random.default_rng(length).integers(2, VOCAB, length).tolist()


def test_selection_in_a_prompt_of_several_steps(qwen):
    path, theirs = qwen
    ids = random_ids(532)  # on these, no choice is so close that rounding could tip it
    assert nmse(gg.load(path, kv_type="f32").logits(ids), their_logits(theirs, ids)) < 1e-9


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
def test_selection_does_not_depend_on_company(qwen, kv_type):
    """Some prompts are below the budget, where the mask hides nothing, and one spans two sections of the page table."""
    model = gg.load(qwen[0], kv_type=kv_type)
    prompts = [random_ids(length) for length in (3, 300, 17, 62, 12)]
    prompts.append([*prompts[1], 9, 8])

    def logits_of(batch):
        seen = {}

        def record(tokens, logits):
            seen[tuple(tokens)] = logits.copy()
            return logits

        model.reset()
        model.generate(batch, max_tokens=6, temperature=0, ignore_eos=True, logits_processors=[record])
        return seen

    together = logits_of(prompts)
    alone = {tokens: logits for prompt in prompts for tokens, logits in logits_of(prompt).items()}
    assert together.keys() == alone.keys() and len(alone) == 6 * len(prompts)
    for tokens, logits in alone.items():
        np.testing.assert_array_equal(together[tokens], logits)


def rewritten(path, new_path, settings, change=dict):
    """A copy of a file, with some settings changed or removed, and `change` applied to its arrays."""
    with gg.GGUF(path) as file:
        prefix = file.metadata["general.architecture"]
        metadata = file.typed_metadata() | {f"{prefix}.{key}": value for key, value in settings.items()}
        arrays = change({name: tensor.numpy() for name, tensor in file.tensors.items()})
        gg.write_gguf(new_path, arrays, {key: value for key, value in metadata.items() if value is not None})
    return new_path


def test_qwens_matrices_fused_as_by_llama_cpps_converter(qwen, tmp_path):
    def fused(arrays):
        for name in [name for name in arrays if name.endswith("_inject.weight")]:
            down = arrays.pop(name.replace("inject", "down"))
            arrays[name.replace("inject", "down_inject")] = np.vstack([down, arrays.pop(name)])
        return arrays

    path = rewritten(qwen[0], tmp_path / "fused.gguf", {"ple.image_token_id": 9}, fused)
    assert nmse(gg.load(path, kv_type="f32").logits(IDS), llama_cpp_logits(path, IDS)) < 1e-9


def test_a_qwen_file_without_its_block_size_stops_at_the_budget(qwen, tmp_path, caplog):
    path = rewritten(qwen[0], tmp_path / "dense.gguf", {"attention.compress_ratios": [0, 0]})
    with caplog.at_level(logging.WARNING):
        model = gg.load(path, kv_type="f32")
    assert model.context_length == 16 and "compress_ratios" in caplog.text
    assert nmse(model.logits(IDS[:16]), their_logits(qwen[1], IDS[:16])) < 1e-9
    with pytest.raises(gg.UnsupportedError, match="compress_ratios"):
        gg.load(path, context_length=17)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ple.head_offsets", [0, 101, 204, 500]),
        ("ple.head_vocab_sizes", [101, 0, 107, 109]),
        ("ple.layer_multipliers", np.array([1, 3, 2**63], np.uint64)),
        ("ple.ngram_size", 4),
        ("ple.eos_token_id", VOCAB),
        ("attention.compress_ratios", [0, 3]),
    ],
)
def test_a_damaged_qwen_file(key, value, qwen, tmp_path):
    with pytest.raises(gg.Error, match=key):
        gg.load(rewritten(qwen[0], tmp_path / "damaged.gguf", {key: value}))


def test_nemotrons_settings_as_by_llama_cpps_converter(tmp_path):
    """It has LayerNorm's epsilon alone, and no gating function."""
    expected = their_logits(write_random(tmp_path, "nemotron_h", NEMOTRON_MOE), IDS)
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    settings = dict.fromkeys(["attention.layer_norm_rms_epsilon", "expert_gating_func"])
    assert (
        nmse(gg.load(rewritten(path, tmp_path / "theirs.gguf", settings), kv_type="f32").logits(IDS), expected) < 1e-9
    )


@pytest.mark.parametrize("variant", ["nemotron 3", "lfm3", "qwen4-exp"])
def test_llama_cpp_runs_a_quantized_file(variant, tmp_path):
    """Selection would magnify the two programs' different rounding, so the prompt stays within the budget."""
    write_random(tmp_path, *VARIANTS[variant])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="q4_k_m")
    deciding = ("ffn_gate_inp", "conv1d", "shortconv.conv", "_inject", "indexer")
    assert {t.dtype for name, t in gg.GGUF(path).tensors.items() if any(part in name for part in deciding)} == {"f32"}
    error = nmse(gg.load(path, kv_type="f32").logits(IDS[:16]), llama_cpp_logits(path, IDS[:16]))
    print(variant, "NMSE", error)
    assert error < 0.02


@pytest.mark.parametrize(
    ("variant", "targets"),
    [
        ("nemotron-h", ["q_proj", "k_proj", "in_proj", "up_proj"]),
        ("lfm3", ["q_proj", "g_proj", "in_proj", "w1"]),
        ("qwen4-exp", ["index_qk_proj", "in_proj_z", "input_mix_weight_down", "key_proj"]),
    ],
)
def test_an_adapter(variant, targets, tmp_path):
    torch, peft = need("torch"), need("peft")
    base = write_random(tmp_path / "base", *VARIANTS[variant]).float()
    torch.manual_seed(1)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    model = gg.load(tmp_path / "base", adapter=tmp_path / "adapter", **EXACT)
    expected = their_logits(adapted, IDS)
    assert nmse(model.logits(IDS), expected) < 1e-8 < 1e-3 < nmse(model.logits(IDS, adapter=False), expected)
